"""Tensor-parallel programs under a fake process group, against what PyTorch runs for them."""

import inspect

import pytest
import torch
import torch.nn.functional as F
from msgspec.structs import replace
from torch import nn
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard
from torch.distributed.tensor.debug import CommDebugMode
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, loss_parallel
from torch.utils._python_dispatch import TorchDispatchMode

import fxlens
from benchmarks.fake_mesh import fake_mesh, sharded
from fxlens.model import Node, Ref
from fxlens.model.sizes import format_bytes
from fxlens.ops.table import schemas
from fxlens.settings.sharding import with_sharding
from planners.analysis import run_pass
from planners.memory import memory_profile
from planners.sharding.undone_redistribution import is_elementwise
from tests.planners.sharding.blocks import Block


class RingTraffic(TorchDispatchMode):
    """The bytes that each of four ranks sends, for each collective that runs."""

    def __init__(self):
        super().__init__()
        self.sent = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if DTensor in types:
            return NotImplemented
        if share := {"all_reduce": 1.5, "all_gather_into_tensor": 3}.get(op.overloadpacket.__name__):
            self.sent.append(args[0].nbytes * share)
        return op(*args, **(kwargs or {}))


def analysed(path, function, *inputs, backend="eager"):
    with fxlens.capture(path / "run.fxl"):
        result = torch.compile(function, backend=backend, fullgraph=True)(*inputs)
        if backend != "eager":
            result.sum().backward()
    return run_pass("sharding", fxlens.load(path)).graphs


def undone(result):
    return [finding for finding in result.findings if finding.rule == "undone-redistribution"]


def test_the_gathers_that_are_reported_are_those_that_a_better_plan_saves(tmp_path):
    with fake_mesh(tp=4) as mesh:
        x, counts = torch.ones(4, 8), []
        lean = Block(mesh, torch.relu, ColwiseParallel(), RowwiseParallel())
        styles = ColwiseParallel(output_layouts=Replicate()), RowwiseParallel(input_layouts=Replicate())
        wasteful = Block(mesh, torch.relu, *styles)
        for model in (lean, wasteful):
            with CommDebugMode() as probe:
                model(x).wait()
            counts.append(probe.get_total_counts())
        results = analysed(tmp_path, lambda x: lean(x) + wasteful(x), x)
    assert len(undone(results[0])) == counts[1] - counts[0] == 1


BETWEEN = {
    "fan-out": lambda a, b: a * torch.sigmoid(1.702 * a),
    "gate": lambda a, b: F.silu(a) * b,
    "casts": lambda a, b: F.gelu(a.double()).to(torch.float32),
    "in place": lambda a, b: F.relu(a + 1, inplace=True).mul_(2),
    "dropout at inference": lambda a, b: F.dropout(a, 0.5, training=False),
    "dropout": lambda a, b: F.dropout(a, 0.5),
    "noise": lambda a, b: a + torch.rand_like(a),
    "softmax": lambda a, b: a.softmax(-1),
    "a mean on the side": lambda a, b: a - a.mean(),
    "flip": lambda a, b: a.flip(-1),
    "a plain operand": lambda a, b: a + torch.arange(a.shape[-1]),
}


@pytest.mark.parametrize("between", BETWEEN.values(), ids=BETWEEN)
def test_a_gather_is_needless_only_if_the_shards_give_the_same(tmp_path, between):
    torch.manual_seed(0)
    a, b = torch.randn(2, 8, 8)
    on_shards = torch.cat([between(*parts) for parts in zip(a.chunk(4, 1), b.chunk(4, 1), strict=True)], 1)
    torch.manual_seed(0)
    is_same = torch.allclose(on_shards, between(a, b), atol=1e-6)
    with fake_mesh(tp=4) as mesh:

        def program(a, b):
            whole = between(a.full_tensor(), b.full_tensor())
            return DTensor.from_local(whole, mesh, [Replicate()]).redistribute(mesh, [Shard(1)])

        (result,) = analysed(tmp_path, program, *(sharded(mesh, (8, 8), Shard(1)) for _ in "ab"))
    assert bool(undone(result)) == is_same


@pytest.mark.parametrize(
    ("start", "middle", "returns_both", "is_needless"),
    [
        pytest.param(Shard(0), Replicate(), False, True, id="a gather"),
        pytest.param(Shard(0), Replicate(), True, False, id="the whole is used too"),
        pytest.param(Partial(), Replicate(), False, False, id="a relu needs the sum"),
        pytest.param(Replicate(), Shard(0), False, False, id="the ranks share the work"),
    ],
)
def test_elementwise_ops_on_dtensors(tmp_path, start, middle, returns_both, is_needless):
    with fake_mesh(tp=4) as mesh:

        def program(x, bias):
            y = (x.redistribute(mesh, [middle]) + bias).relu()
            return y.redistribute(mesh, [Shard(0) if start.is_partial() else start]), y if returns_both else None

        x, bias = DTensor.from_local(torch.ones(8, 8), mesh, [start]), sharded(mesh, (8,), Replicate())
        (result,) = analysed(tmp_path, program, x, bias)
    assert bool(undone(result)) == is_needless


def test_no_op_that_pytorch_calls_random_is_elementwise():
    packets = [getattr(torch.ops.aten, name[5:], None) for name in schemas() if name.startswith("aten.")]
    overloads = [getattr(packet, name) for packet in packets if packet for name in packet.overloads()]
    random = [str(op) for op in overloads if torch.Tag.nondeterministic_seeded in op.tags]
    assert len(random) > 50
    assert [op for op in random if is_elementwise(Node("y", "call_function", op, [Ref("x"), 0.5, True]))] == []


@pytest.mark.parametrize("gathers", [True, False])
def test_the_two_halves_add_up_to_the_step(tmp_path, gathers):
    with fake_mesh(tp=4) as mesh:
        activation = nn.Softmax(-1) if gathers else nn.ReLU()
        model = Block(mesh, activation, ColwiseParallel(use_local_output=False), RowwiseParallel())
        x = torch.ones(4, 8, requires_grad=True)
        with RingTraffic() as forward_truth:
            loss = model(x).sum()
        with RingTraffic() as backward_truth:
            loss.backward()
        details = [result.details for result in analysed(tmp_path, model, x, backend="aot_eager")]
    dynamo, forward, backward = details
    assert [(one.phase, one.other_phase, one.placed_graph) for one in details] == [
        ("forward", 2, None),
        ("forward", 2, 0),
        ("backward", 1, 0),
    ]
    for half, truth in ((dynamo, forward_truth), (forward, forward_truth), (backward, backward_truth)):
        assert sorted(transfer.sent_bytes for transfer in half.transfers) == sorted(truth.sent) != []
    assert [transfer.cause for transfer in dynamo.transfers] == ["implicit"] * gathers + ["written"]
    assert {transfer.cause for transfer in forward.transfers + backward.transfers} == {"unknown"}


def test_a_prediction_that_the_aot_graph_refutes_is_no_warning(tmp_path):
    def program(logits, labels, scores):
        return F.cross_entropy(logits, labels), scores.softmax(-1)

    with fake_mesh(tp=4) as mesh, loss_parallel():
        inputs = sharded(mesh, (8, 16), Shard(1)), torch.zeros(8, dtype=torch.long), sharded(mesh, (4, 8), Shard(1))
        with RingTraffic() as truth:
            program(*inputs)
        with fxlens.capture(tmp_path / "run.fxl"):
            torch.compile(program, backend="aot_eager", fullgraph=True)(*inputs)
    bundle = fxlens.load(tmp_path)
    dynamo = run_pass("sharding", bundle).graphs[0]
    assert [finding.nodes for finding in dynamo.findings] == [["softmax"]]
    assert sorted(transfer.sent_bytes for transfer in dynamo.details.transfers) == sorted(truth.sent)
    (alone,) = run_pass("sharding", replace(bundle, graphs=bundle.graphs[:1])).graphs
    assert "loss_parallel" in alone.findings[0].evidence[-1]


def test_groups_are_named_and_priced_by_mesh_dimension_in_the_cast_dtype(tmp_path):
    with fake_mesh(dp=4, tp=4) as mesh:

        def program(x):
            return x.redistribute(mesh, [Replicate(), Replicate()], forward_dtype=torch.bfloat16).to_local()

        x = DTensor.from_local(torch.ones(8, 8), mesh, [Shard(0), Partial()]).requires_grad_()
        with RingTraffic() as truth:
            program(x)
        dynamo, forward, _ = analysed(tmp_path, program, x, backend="aot_eager")
    bundle = fxlens.load(tmp_path)
    aot_alone = with_sharding(replace(bundle, graphs=bundle.graphs[1:2]), "dp=4,tp=4", {})
    for result, is_inferred in ((dynamo, False), (forward, False), (*run_pass("sharding", aot_alone).graphs, True)):
        transfers = result.details.transfers
        assert {one.collective: one.over for one in transfers} == {"all-gather": "dp", "all-reduce": "tp"}
        assert [one.sent_bytes for one in transfers] == truth.sent
        assert {one.is_inferred for one in transfers} == {is_inferred}


def test_text_gives_the_user_s_line_and_prices_a_lost_reduction(tmp_path):
    def backend(module, _):
        text = module.print_readable(print_output=False)
        (tmp_path / "sound.py").write_text(text)
        (tmp_path / "wrong.py").write_text(text.replace("P(sum))", "R)"))
        return module

    with fake_mesh(tp=4) as mesh:
        model = Block(mesh, nn.ReLU(), ColwiseParallel(), RowwiseParallel())
        with RingTraffic() as truth:
            model(torch.ones(4, 8)).wait()
        torch.compile(model, backend=backend, fullgraph=True)(torch.ones(4, 8))
    sound, wrong = (with_sharding(fxlens.load(tmp_path / name), "tp=4", {}) for name in ("sound.py", "wrong.py"))
    (transfer,) = run_pass("sharding", sound).graphs[0].details.transfers
    assert "style.py" in sound.graphs[0].index.node(transfer.node).source.file
    assert transfer.source.file == inspect.getfile(Block)
    (mismatch,) = run_pass("sharding", wrong).graphs[0].findings
    assert "lacks the all-reduce" in mismatch.evidence[-1] and format_bytes(int(*truth.sent)) in mismatch.evidence[-1]
    without_mesh, with_mesh = (memory_profile(one.graphs[0]) for one in (fxlens.load(tmp_path / "sound.py"), sound))
    assert without_mesh.resident_bytes > with_mesh.resident_bytes
    assert [any("global" in note for note in one.notes) for one in (without_mesh, with_mesh)] == [True, False]
