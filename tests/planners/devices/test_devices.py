import pytest
import torch

from planners.analysis import analyse
from tests.planners.streams.programs import aten, found, printed, tensor, traced

RANK_1 = 'rank = 1\n[ranks.1]\nowns = "cuda:1"\n'


@pytest.mark.parametrize("device", ["cpu", "cuda:1"])
@pytest.mark.parametrize(
    ("op", "shape", "dtype"),
    [
        (aten.add, (4, 4), torch.float32),
        (aten.mul, (), torch.float32),
        (aten.mm, (4, 4), torch.float32),
        (lambda x, other: aten.cat([x, other]), (4, 4), torch.float32),
        (lambda x, other: aten.index_select(x, 0, other), (2,), torch.int64),
        (lambda x, other: aten.copy_(x, other), (4, 4), torch.float32),
    ],
)
def test_devices_may_mix_where_fake_tensors_let_them(op, shape, dtype, device):
    moved = tensor(*shape, device=device, dtype=dtype)
    module = traced(lambda x, other: op(x, other), tensor(4, 4), tensor(*shape, dtype=dtype))
    _, other, call, _ = module.graph.nodes
    other.meta["val"] = moved
    try:
        traced(lambda x, other: op(x, other), tensor(4, 4), moved)
        expected = []
    except RuntimeError:
        expected = [("device-mismatch", call.name)]
    assert found(module) == expected


def test_indices_may_be_on_the_host():
    assert (
        found(traced(lambda x, rows: aten.index(x, [rows]), tensor(4, 4), tensor(2, device="cpu", dtype=torch.long)))
        == []
    )


def test_a_whole_model_on_another_ranks_device_is_one_finding():
    module = traced(lambda x, w: sum((x @ w.t()).relu() for _ in range(4)), tensor(4, 4), tensor(4, 4))
    assert found(module, RANK_1) == [("device-mismatch", "mm")]
    assert found(module, "rank = 1") == []
    assert "owns" in str(analyse(printed(module, "rank = 1")).graphs[0].not_checked)


def test_the_current_device_follows_its_guard():
    module = traced(lambda x: x.sin().cos(), tensor(4, device="cuda:1"))
    _, guarded, *_ = module.graph.nodes
    with module.graph.inserting_before(guarded):
        entered = module.graph.call_function(torch.cuda._exchange_device, (1,))
    with module.graph.inserting_after(guarded):
        module.graph.call_function(torch.cuda._maybe_exchange_device, (entered,))
    ops = "".join(f'[ops."aten.{op}"]\nuses_current_device = true\n' for op in ("sin", "cos"))
    assert found(module, f'{RANK_1}current = "cuda:0"\n{ops}') == [("device-mismatch", "cos")]
    assert found(module, RANK_1 + ops) == []


def test_transfers_and_memory_by_device():
    host = tensor(16, 8, device="cpu", dtype=torch.float16)
    module = traced(lambda x: x.to("cuda:0", non_blocking=True).float().sum(0).to("cpu"), host)
    analysis = analyse(printed(module)).graphs[0]
    transfers = [(one.source, one.target, one.size, one.non_blocking) for one in analysis.details["devices"].transfers]
    assert transfers == [("cpu", "cuda:0", host.nbytes, True), ("cuda:0", "cpu", 8 * 4, False)]
    assert analysis.memory.resident_by_device == {"cpu": host.nbytes}
