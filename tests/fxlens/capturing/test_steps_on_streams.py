"""The stream and device passes on eager code. Fake tensors and a stand-in for CUDA's state take a GPU's place."""

from collections import defaultdict
from types import SimpleNamespace

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

from fxlens.capturing.steps import ledger, tracker, tracking
from fxlens.model.graph import RankDeclaration
from planners.analysis import analyse

aten = torch.ops.aten
GPU, HOST = torch.device("cuda:0"), torch.device("cpu")


class Stream:
    device_index = 0

    def __init__(self, stream_id):
        self.stream_id = stream_id

    def wait_stream(self, stream):
        self.wait_event(stream.record_event())

    def wait_event(self, event):
        event.wait(self)

    def record_event(self):
        (event := Event()).record(self)
        return event

    def synchronize(self):
        pass

    def __enter__(self):
        torch._C._cuda_setStream(stream_id=self.stream_id)

    def __exit__(self, *_):
        torch._C._cuda_setStream(stream_id=0)


class Event:
    def record(self, stream=None):
        pass

    def wait(self, stream=None):
        pass

    def synchronize(self):
        pass


MAIN, SIDE = Stream(0), Stream(3)
STATE = SimpleNamespace(stream_id=0)


@pytest.fixture
def record(capturing, monkeypatch):
    stand_ins = {
        "_cuda_getDevice": lambda: 0,
        "_cuda_getCurrentStream": lambda device: (STATE.stream_id, device, 1),
        "_cuda_setStream": vars(STATE).update,
        "_cuda_synchronize": lambda: None,
        "_cuda_memoryStats": lambda _: defaultdict(lambda: {"all": {"current": 512, "peak": 1024}}),
        "_cuda_attach_out_of_memory_observer": lambda _: None,
    }
    for name, stand_in in stand_ins.items():
        monkeypatch.setattr(torch._C, name, stand_in, raising=False)
    for name, stand_in in {"_initialized": True, "Stream": Stream, "Event": Event}.items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    # The recorder passes over fake tensors, which here must count as real ones.
    monkeypatch.setattr(tracker, "_FAKE", torch._C._TorchDispatchModeKey.PROXY)
    monkeypatch.setattr(ledger, "_FAKE", None)
    monkeypatch.setattr(tracking.Tracking, "complete", lambda _: None)  # It searches the whole process, which is slow.
    monkeypatch.setattr(tracking, "instances", lambda _: [])
    monkeypatch.setattr(ledger, "instances", lambda _: [])

    def run(program):
        STATE.stream_id = 0
        with capturing(steps=1) as captured, FakeTensorMode():
            program()
        return captured.bundle

    return run


def findings(bundle):
    return [(finding.rule, *finding.nodes) for finding in analyse(bundle).all_findings()]


def on_gpu(device=GPU):
    return aten.ones([8], device=device)


def fetched():
    return aten._to_copy(on_gpu(), device=HOST, non_blocking=True)


def by_event():
    (event := Event()).record()
    event.synchronize()


@pytest.mark.parametrize(
    ("sync", "is_enough"),
    [
        (lambda: None, False),
        (lambda: SIDE.synchronize(), False),
        (lambda: SIDE.wait_stream(MAIN), False),
        (lambda: MAIN.synchronize(), True),
        (lambda: torch._C._cuda_synchronize(), True),
        (by_event, True),
        (lambda: aten._to_copy(on_gpu(), device=HOST), True),
    ],
)
def test_a_host_read_needs_a_sync_of_the_copys_stream(record, sync, is_enough):
    def program():
        host = fetched()
        sync()
        host[:4].sum()

    assert findings(record(program)) == ([] if is_enough else [("host-read-before-sync", "_to_copy_0", "sum_0")])


@pytest.mark.parametrize("waits", [False, True])
def test_a_prefetched_batch_needs_a_wait(record, waits):
    def program():
        for _ in range(2):
            host = torch.ones(8)
            with SIDE:
                batch = aten._to_copy(host, device=GPU, non_blocking=True)
            if waits:
                MAIN.wait_stream(SIDE)
                MAIN.wait_stream(SIDE)
            aten.sum(batch)

    bundle = record(program)
    assert findings(bundle) == ([] if waits else [("stream-race", f"_to_copy_{at}", f"sum_{at}") for at in (0, 1)])
    assert {reading.reserved for reading in bundle.runs[0].run.allocator} == {512}


def test_a_change_of_stream_that_python_did_not_make_is_ordered(record):
    def program():
        made = on_gpu()
        STATE.stream_id = SIDE.stream_id  # As autograd does, after it has made the one stream wait for the other.
        made = aten.neg(made)
        STATE.stream_id = 0
        with SIDE:
            pass
        aten.neg(made)

    assert findings(record(program)) == []


def test_no_verdict_where_syncs_cannot_be_seen(record):
    bundle = record(lambda: fetched().sum())
    bundle.runs[0].run.has_unseen_syncs = True
    analysis = analyse(bundle)
    assert not analysis.all_findings()
    assert any(gap.hides_fault and gap.pass_name == "streams" for gap in analysis.graphs[0].not_checked)


def test_an_op_on_another_ranks_device(record):
    def program():
        aten.mul(on_gpu(torch.device("cuda:1")), torch.ones(()))
        on_gpu()

    bundle = record(program)
    assert findings(bundle) == []
    bundle = record(program)
    bundle.runs[0].rank, bundle.runs[0].declarations.ranks = 1, {1: RankDeclaration(owns="cuda:1")}
    assert findings(bundle) == [("device-mismatch", "ones_2")]


def test_the_op_that_fails_on_mixed_devices(record):
    def program():
        with pytest.raises(RuntimeError, match="device"):
            aten.add(on_gpu(), torch.ones(8))

    assert findings(record(program)) == [("device-mismatch", "add_0")]
