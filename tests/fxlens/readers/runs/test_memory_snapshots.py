"""Snapshots that a model of the caching allocator wrote, held against that model's own counters."""

import collections
import os
import pickle
import random

import pytest

from benchmarks.snapshot_files import Allocator, stack, training
from fxlens import Unreadable, load
from fxlens.readers.runs import plain_pickle
from tests.corpus import SCHEDULER, output_code
from viewer.api import check, diff
from viewer.report.json_report import report_json
from viewer.report.markdown import as_markdown
from viewer.report.sarif import as_sarif
from viewer.report.terminal import as_text

MIB = 1 << 20


@pytest.fixture
def save(tmp_path):
    def saved(snapshot, name="snapshot.pickle", protocol=4):
        content = snapshot.snapshot() if isinstance(snapshot, Allocator) else snapshot
        (tmp_path / name).write_bytes(pickle.dumps(content, protocol))
        return tmp_path / name

    return saved


def reported(paths):
    outcome = check(paths)
    return report_json(outcome.document.bundle, outcome.analysis)


def churn(allocator, alive, chance, count):
    for _ in range(count):
        if alive and chance.random() < 0.45:
            allocator.free(alive.pop(chance.randrange(len(alive))))
        else:
            alive.append(allocator.allocate(chance.randrange(1, 30 * MIB), stack(chance.randrange(1, 5))))
        if chance.random() < 0.05:
            allocator.empty_cache()


@pytest.mark.parametrize("start", ["whole", "late", "cut"])
@pytest.mark.parametrize("seed", range(4))
def test_the_peaks_are_the_allocators_wherever_the_history_starts(save, start, seed):
    allocator, alive, chance = Allocator(expandable=seed % 2), [], random.Random(seed)
    allocator.is_recording = start != "late"
    allocator.allocate(MIB, stack(9))
    churn(allocator, alive, chance, 100)
    if start != "whole":
        allocator.trace.clear()
        allocator.is_recording = True
        allocator.peak_requested, allocator.peak_reserved = allocator.requested, allocator.reserved
    churn(allocator, alive, chance, 100)
    found = reported(save(allocator, protocol=2 + seed))
    [run] = found["runs"]
    assert run["peak_bytes"] == sum(row["bytes"] for row in run["by_line"]) == allocator.peak_requested
    assert run["devices"]["cuda:0"]["reserved_bytes"] == allocator.peak_reserved
    assert {row["line"] for row in run["by_line"]} <= {None, *(f"train.py:{line}" for line in range(10))}
    assert (found["findings"], found["complete"]) == ([], start != "cut")


def test_without_history_the_final_state_is_a_lower_bound(save):
    allocator = training(100)
    for snapshot in (allocator.snapshot() | {"device_traces": [[]]}, allocator.snapshot()["segments"]):
        path = save(snapshot)
        assert reported(path)["runs"][0]["peak_bytes"] == allocator.requested < allocator.peak_requested
        outcome = check(path, max_peak="1GiB")
        assert outcome.budget.status == "unknown"
        for text in (as_text(outcome), as_markdown(outcome), str(as_sarif(outcome, [path]))):
            assert "peak at least 128 MiB" in text and "only the moment of the snapshot" in text


def test_the_peak_is_that_of_the_fullest_device(save):
    small, large = training(100), Allocator(device=1)
    large.free(large.allocate(900 * MIB, stack(1)))
    both = {"segments": small.snapshot()["segments"] + large.snapshot()["segments"]}
    [run] = reported(save(both | {"device_traces": [small.trace, large.trace]}))["runs"]
    assert (run["device"], run["peak_bytes"]) == ("cuda:1", 900 * MIB)
    assert run["devices"]["cuda:0"]["peak_bytes"] == small.peak_requested


@pytest.mark.parametrize(("freed", "verdict"), [(0, "Fragmentation did not cause it"), (25, "Fragmentation caused it")])
def test_a_refused_request_is_explained(save, freed, verdict):
    allocator = Allocator(capacity=205 * MIB)
    blocks = [allocator.allocate(4 * MIB, stack(5)) for _ in range(50)]
    for address in blocks[: 2 * freed : 2]:
        allocator.free(address)
    assert allocator.allocate(40 * MIB, stack(8)) is None
    for address in blocks[1::2]:  # The exception unwinds before the snapshot is taken.
        allocator.free(address)
    path = save(allocator)
    found = reported(path)
    [finding] = found["findings"]
    assert (finding["rule"], finding["severity"]) == ("out-of-memory", "error")
    assert verdict in finding["message"] and f"40 MiB failed with {200 - 4 * freed} MiB in use" in finding["message"]
    assert "train.py:5" in finding["evidence"][-1]
    assert found["runs"][0]["failed_request"]["largest_free_block_bytes"] == (4 * MIB if freed else 0)
    assert check(path, max_peak="1GiB").budget.status == "unknown"


def test_a_refusal_that_the_program_survived_is_only_noted(save):
    allocator = Allocator(capacity=40 * MIB)
    assert allocator.allocate(90 * MIB, stack(1)) is None
    for _ in range(20):
        allocator.free(allocator.allocate(MIB, stack(2)))
    found = reported(save(allocator))
    assert found["findings"] == [] and "went on" in found["runs"][0]["notes"][0]


def test_the_rank_that_differs_and_the_diff_name_the_line(save):
    paths = []
    for rank in range(4):
        allocator = Allocator()
        allocator.allocate(100 * MIB + rank, stack(1))
        if rank == 2:
            allocator.allocate(30 * MIB, stack(77))
        paths.append(save(allocator, f"rank{rank}.pickle"))
    found = reported(paths)
    [finding] = found["findings"]
    assert [run["rank"] for run in found["runs"]] == [0, 1, 2, 3]
    assert (finding["ranks"], finding["evidence"][0]) == ([2], "30 MiB more from train.py:77")
    assert reported([paths[0], paths[1], paths[3]])["findings"] == []
    [changes] = diff(paths[0], paths[2]).diffs.values()
    assert changes.peak.by_line == [("train.py:77", 0, 30 * MIB), ("train.py:1", 100 * MIB, 100 * MIB + 2)]
    assert not diff(paths[2], paths[2]).changed


def test_a_long_stack_before_the_first_block_does_not_hide_the_format(save):
    frames = [{"filename": "??", "line": 0, "name": f"at::native::{depth}" * 50} for depth in range(20)]
    block = {"size": 512, "requested_size": 4, "state": "active_allocated"}
    segment = {"address": 0, "total_size": 512, "segment_type": "small", "frames": frames, "blocks": [block]}
    assert reported(save({"segments": [segment], "device_traces": [[]]}))["runs"][0]["peak_bytes"] == 4


@pytest.mark.parametrize("extra_bytes", [0, 4])
def test_allocations_in_generated_code_lead_to_their_buffers(save, extra_bytes):
    dump, code = SCHEDULER / "mlp", output_code("mlp").splitlines()
    allocator = Allocator()
    for buffer, size in (("buf0", 128 * 256 * 4), ("buf2", 128 * 512 * 4 + extra_bytes)):
        line = next(number for number, text in enumerate(code, 1) if f"{buffer} = empty_strided" in text)
        allocator.allocate(size, [{"filename": f"/cache/aa/c{'a' * 51}.py", "line": line, "name": "call"}, *stack(3)])
    [run] = load(dump, save(allocator)).runs
    assert [made.inner for made in run.run.allocations] == ([None, None] if extra_bytes else ["buf0", "buf2"])
    assert any("matches none of the graphs" in note for note in run.notes) == bool(extra_bytes)
    assert {str(node.source) for node in run.nodes if node.source} == {"train.py:3"}


def test_nothing_in_a_snapshot_is_run(save, tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    allocator = training(50)
    extras = {"own": MakesFolder(), "more": collections.OrderedDict(key=((1, 2), 3))}
    assert reported(save(allocator.snapshot() | extras))["runs"][0]["peak_bytes"] == allocator.peak_requested
    assert not (tmp_path / "made").exists()


def test_what_pytorch_writes_takes_the_quick_way():
    snapshot = training(5000).snapshot() | {"settings": {"threshold": 0.0, "on": False, "name": "x" * 300}}
    assert all(plain_pickle._as_plain(pickle.dumps(snapshot, protocol)) for protocol in (2, 4, 5))
    assert plain_pickle._as_plain(pickle.dumps({((1, 2), (1, 2), 3): 0})) is None


def test_a_damaged_snapshot_is_refused_with_its_cause(save):
    allocator = training(50)
    path = save(allocator)
    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(Unreadable, match="cut off"):
        check(path)
    allocator.trace[1]["size"] = "large"
    with pytest.raises(Unreadable, match="wrong type"):
        check(save(allocator))
    del allocator.trace[1]["size"]
    with pytest.raises(Unreadable, match="lacks its 'size'"):
        check(save(allocator))
