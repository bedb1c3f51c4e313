"""Recorded steps. Sizes are held against the profiler, and counts against PyTorch's own counters."""

import gc
import signal
import subprocess
import sys
import textwrap
from collections import Counter

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch._dynamo.testing import CompileCounterWithBackend
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import fxlens
from fxlens.model import EdgeKind, NoteKind
from fxlens.model.calls import called_graph
from planners.analysis import analyse
from planners.memory.runs.profile import run_memory
from planners.memory.runs.usage import totals
from tests.meters import profiled

WIDTH = 64


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x):
        return x + self.down(self.up(x).relu())


class Model(nn.Module):
    def __init__(self, reentrant=None):
        super().__init__()
        self.reentrant = reentrant
        self.embed = nn.Embedding(32, WIDTH)
        self.layers = nn.ModuleList(Block() for _ in range(2))

    def forward(self, tokens):
        x = self.embed(tokens)
        for layer in self.layers:
            x = layer(x) if self.reentrant is None else checkpoint(layer, x, use_reentrant=self.reentrant)
        return x


def train(prepare=lambda model: model, steps=2, **options):
    torch.manual_seed(0)
    model = prepare(Model(**options))
    optimizer = torch.optim.AdamW(model.parameters())
    losses = []
    for _ in range(steps):
        loss = model(torch.randint(32, (2048,))).square().mean()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses


def by_block(backend):
    def prepare(model):
        for layer in model.layers:
            layer.compile(backend=backend)
        return model

    return prepare


def peak_of(graph):
    """Of what the recorded program made: other tests have left tensors in this process."""
    older = sum(made.bytes for made in graph.run.allocations if made.node is None and made.device == "cpu")
    return max(totals(graph.run.allocations)) - older


@pytest.fixture
def record(capturing):
    def run(program, steps=2):
        gc.collect()
        with capturing(steps=steps) as captured:
            result = program()
        return captured.bundle.runs[0], captured.bundle, result

    return run


def nodes_in(graph, phase, step):
    spans = (span for span in graph.run.spans if (span.phase, span.step) == (phase, step))
    return [node for span in spans for node in graph.nodes[span.start : span.stop]]


def findings(bundle):
    return [finding.rule for finding in analyse(bundle).all_findings()]


def made(graph, category):
    return [one for one in graph.run.allocations if one.category == category and one.node is not None]


def train_convolutions():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(128, 64, 3), nn.BatchNorm2d(64), nn.Dropout(0.1), nn.Conv2d(64, 8, 3))
    optimizer = torch.optim.SGD(model.parameters())
    for _ in range(2):
        model(torch.randn(2, 128, 12, 12)).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    return [tensor.sum().item() for tensor in model.state_dict().values()]


def test_the_scratch_memory_of_kernels_counts_and_changes_no_result(record):
    graph, _, state = record(train_convolutions)
    peak, _, unrecorded = profiled(train_convolutions)
    assert state == unrecorded
    assert peak_of(graph) == pytest.approx(peak, rel=0.002)
    assert "and the main kernels' scratch" in run_memory(graph).method
    for one in graph.run.allocations:
        one.bytes *= not one.is_scratch
    assert peak_of(graph) < 0.95 * peak


def test_the_scratch_memory_of_an_lstm_counts_and_changes_no_gradient(record):
    def step():
        torch.manual_seed(0)
        model = nn.LSTM(128, 256)
        model(torch.randn(32, 16, 128))[0].square().mean().backward()
        return [weight.grad.sum().item() for weight in model.parameters()]

    graph, _, gradients = record(step)
    peak, _, unrecorded = profiled(step)
    assert gradients == unrecorded
    assert peak_of(graph) == pytest.approx(peak, rel=0.002)


def test_a_program_that_profiles_itself_keeps_its_profile_and_is_told_what_is_missing(record):
    graph, _, (_, ops, _) = record(lambda: profiled(train_convolutions))
    assert ops["aten::_convolution"] == 4
    assert "without kernel scratch" in run_memory(graph).method


def test_a_model_that_torchscript_traces_during_the_record_computes_the_same(record):
    model, x = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(144, 2)), torch.randn(2, 3, 8, 8)
    graph, _, (traced, _) = record(lambda: (torch.jit.trace(model, x), train()))
    assert torch.equal(traced(x + 1), model(x + 1))
    assert run_memory(graph).covers == "the start and 2 whole steps"


def test_an_eager_step(record):
    graph, bundle, losses = record(train)
    peak, ops, unrecorded = profiled(train)
    assert losses == unrecorded
    assert peak_of(graph) == pytest.approx(peak, rel=0.002)
    targets = Counter(node.target for node in graph.nodes)
    assert (targets["aten.mm.default"], targets["aten.addmm.default"]) == (ops["aten::mm"], ops["aten::addmm"])
    phases = ("forward", "backward", "optimizer")
    assert [(span.phase, span.step) for span in graph.run.spans] == [
        ("setup", None),
        *((phase, step) for step in (1, 2) for phase in phases),
    ]
    assert any("norm" in node.target for node in nodes_in(graph, "optimizer", 1))
    assert [one.type for one in graph.run.optimizers] == ["torch.optim.adamw.AdamW"]

    sizes = Counter()
    for name, parameter in Model().named_parameters():
        sizes[name.rpartition(".")[0]] += parameter.nbytes
    for category, copies in (("parameters", 1), ("gradients", 2), ("optimizer", 2)):
        held = Counter()
        for one in made(graph, category):
            held[one.module] += one.bytes * (one.bytes > 4)  # Adam's count of steps
        assert held == {name: size * copies for name, size in sizes.items()}

    calls = [call.module for call in graph.run.module_calls]
    assert calls == ["", "embed", *(f"layers.{at}{part}" for at in (0, 1) for part in ("", ".up", ".down"))] * 2
    for node in nodes_in(graph, "backward", 2):
        if node.target == "aten.mm.default":
            forward = graph.nodes[node.execution.forward]
            assert (forward.target, forward.module) == ("aten.addmm.default", node.module)
            assert node.source.code == "return x + self.down(self.up(x).relu())"
    with FlopCounterMode(display=False) as counter:
        train()
    assert sum(node.execution.flops or 0 for node in graph.nodes) == counter.get_total_flops()

    position = graph.index.position
    assert all(position[edge.value] < at for at, node in enumerate(graph.nodes) for edge in node.reads)
    assert not any(node.op == "placeholder" for node in graph.nodes)
    assert not findings(bundle)


@pytest.mark.parametrize("reentrant", [False, True])
def test_recomputation_is_marked(record, reentrant):
    graph, _, _ = record(lambda: train(reentrant=reentrant))
    assert peak_of(graph) == pytest.approx(profiled(lambda: train(reentrant=reentrant)).peak, rel=0.005)
    backward = nodes_in(graph, "backward", 2)
    again = [node.module for node in backward if node.execution.recomputed and "addmm" in node.target]
    assert [name for name in again if name.endswith("up")] == ["layers.1.up", "layers.0.up"]
    products = [node for node in backward if node.target == "aten.mm.default"]
    assert [node.module for node in products[::2]] == [
        f"layers.{at}.{part}" for at in (1, 0) for part in ("down", "up")
    ]
    assert not any(node.execution.recomputed for node in products)


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_a_compiled_call_is_one_node(record, backend):
    def program():
        return train(by_block(backend))

    def twice():
        return program(), profiled(program)  # The second comes after the record, and compiles nothing.

    graph, bundle, (losses, (peak, _, unrecorded)) = record(twice)
    assert losses == unrecorded
    assert peak_of(graph) == pytest.approx(peak, rel=0.005)
    calls = [node for node in graph.nodes if node.execution.compiled]
    ran = [(node.module, bundle.graphs[called_graph(bundle.graphs, graph, node)]) for node in calls]
    assert [(module, one.phase) for module, one in ran] == 2 * [
        *(("layers.0", "forward"), ("layers.1", "forward"), ("layers.1", "backward"), ("layers.0", "backward"))
    ]
    assert {one.stage for _, one in ran} == {"post_fusion" if backend == "inductor" else "aot"}
    assert {one.compile_id for one in bundle.compiled_graphs} == {"0/0"}
    assert graph.nodes[calls[2].execution.forward] is calls[1]
    assert not any("mm" in node.target for node in graph.nodes)
    saved = [one for one in made(graph, "activations") if one.inner and one.bytes == 2048 * 4 * WIDTH * 4]
    assert {one.source.code for one in saved} == {"return x + self.down(self.up(x).relu())"}
    assert {(one.module or graph.nodes[one.node].module)[:8] for one in saved} == {"layers.0", "layers.1"}


def test_compiles_are_the_same_and_the_program_goes_on_unwatched(record):
    def program():
        counter, model = CompileCounterWithBackend("eager"), Model()
        optimizer = torch.optim.SGD(model.parameters(), momentum=0.9)

        @torch.compile(backend=counter)
        def step(tokens):
            loss = model(tokens).sum() * len(tokens[:2].tolist()) + tokens.numpy().ndim
            loss.backward()
            optimizer.step()

        for _ in range(4):
            step(torch.arange(8))
        frames = torch._dynamo.convert_frame.FRAME_COUNTER
        return counter.frame_count, counter.op_count, frames, torch._C._len_torch_dispatch_stack(), torch.Tensor.tolist

    graph, _, recorded = record(program)
    torch.compiler.reset()
    assert recorded == program()
    assert graph.run.spans[-1].step == 2
    assert {"embed", "layers.1.down"} <= {one.module for one in made(graph, "parameters")}


def test_writes_order_later_reads_of_other_views(record):
    def program():
        whole = torch.zeros(4)
        whole[:2].add_(1)
        whole.sort()[1].tolist()

    nodes = record(program)[0].nodes
    assert [(node.name, [(edge.value, edge.kind) for edge in node.reads]) for node in nodes[3:]] == [
        ("sort_0", [("zeros_0", EdgeKind.DATA), ("add__0", EdgeKind.MUTATION)]),
        ("getitem_0", [("sort_0", EdgeKind.DATA)]),
        ("getitem_1", [("sort_0", EdgeKind.DATA)]),
        ("tolist_0", [("getitem_1", EdgeKind.DATA)]),
    ]


def test_inference_is_recorded_to_its_end_or_the_limit(record, monkeypatch):
    @torch.inference_mode()
    def program():
        Model().forward(torch.randint(32, (2048,)))

    graph, _, _ = record(program)
    assert peak_of(graph) == pytest.approx(profiled(program).peak, rel=0.002)
    assert [node.module for node in graph.nodes if node.execution.flops][-1] == "layers.1.down"
    monkeypatch.setenv("FXLENS_MAX_RECORDED_NODES", "20")
    for cut in (program, program.__wrapped__):
        graph, _, modes = record(lambda cut=cut: (cut(), torch.ones(1), torch._C._len_torch_dispatch_stack())[2])
        assert (len(graph.nodes), [note.kind for note in graph.notes], modes) == (20, [NoteKind.CUT_OFF], 0)


def test_a_step_ends_when_each_optimizer_has_stepped(record):
    class Subclass(torch.optim.SGD):
        def step(self):
            super().step()

    def program():
        model = Model()
        optimizers = [torch.optim.SGD(model.embed.parameters()), Subclass(model.layers.parameters())]
        for _ in range(3):
            nn.MSELoss()(model(torch.arange(4)), torch.zeros(4, WIDTH)).backward()
            for optimizer in optimizers:
                optimizer.step()

    graph, _, _ = record(program)
    assert [len(nodes_in(graph, "optimizer", step)) for step in (1, 2, 3)] == [9, 9, 0]
    assert {call.module for call in graph.run.module_calls if call.parent is None} == {"", "MSELoss"}


@pytest.mark.parametrize("every", [1, 3, 99])
def test_a_step_waits_for_an_optimizer_that_steps_less_often(record, every):
    def program():
        generator, critic = Model(), Block()
        rare, frequent = torch.optim.Adam(generator.parameters()), torch.optim.SGD(critic.parameters())
        for turn in range(1, 13):
            critic(generator(torch.arange(4)).detach()).sum().backward()
            frequent.step()
            if turn % every == 0:
                critic(generator(torch.arange(4))).sum().backward()
                rare.step()

    graph, _, _ = record(program)
    steps = [span.step for span in graph.run.spans if span.phase == "optimizer"]
    if every == 99:
        assert steps == [1] * 10 + [2]
        assert any("yet to step: Adam" in note for note in graph.notes)
    else:
        assert steps == [1] * (every + 1) + [2] * (every + 1)


def test_the_state_of_optimizers_inside_another_is_found(record):
    class Container(torch.optim.Optimizer):
        def __init__(self, model):
            super().__init__(model.parameters(), {})
            self.inner = [torch.optim.AdamW(part.parameters()) for part in model.children()]

        def step(self):
            for optimizer in self.inner:
                optimizer.step()

    def program():
        model = Model()
        container = Container(model)
        for _ in range(2):
            model(torch.arange(4)).sum().backward()
            container.step()
        return sum(one.nbytes for inner in container.inner for state in inner.state.values() for one in state.values())

    graph, _, state = record(program)
    assert sum(made.bytes for made in graph.run.allocations if made.category == "optimizer") == state
    assert [one.type for one in graph.run.optimizers] == ["torch.optim.adamw.AdamW"]
    assert [span.step for span in graph.run.spans if span.phase == "optimizer"] == [1, 2]


def test_optimizers_that_step_in_backward_end_a_step(record):
    def program():
        model = Model()
        optimizers = {parameter: torch.optim.Adam([parameter]) for parameter in model.parameters()}
        for parameter in optimizers:
            parameter.register_post_accumulate_grad_hook(lambda parameter: optimizers[parameter].step())
        for _ in range(3):
            model(torch.arange(4)).sum().backward()

    spans = record(program)[0].run.spans
    assert [span.phase for span in spans] == ["setup", *["forward", "backward", "optimizer"] * 2]


def test_a_closure_is_not_the_optimizer(record):
    def program():
        model = Model()
        optimizer = torch.optim.SGD(model.parameters())
        for _ in range(3):
            optimizer.step(lambda: model(torch.arange(4)).sum().backward())

    spans = record(program)[0].run.spans
    assert [span.phase for span in spans] == ["setup", *["forward", "backward", "optimizer"] * 2]


def test_fsdp_and_tensor_parallelism(record, fake_ranks):
    from torch.distributed.fsdp import fully_shard
    from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

    def shard(model):
        mesh = dist.device_mesh.init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
        for layer in model.layers:
            styles = {"up": ColwiseParallel(), "down": RowwiseParallel()}
            fully_shard(parallelize_module(layer, mesh["tp"], styles, src_data_rank=None), mesh=mesh["dp"])
        return fully_shard(model, mesh=mesh["dp"])

    def program():
        model = shard(Model())
        optimizer = torch.optim.AdamW(model.parameters(), foreach=False)
        for _ in range(2):
            model(torch.randint(32, (256,))).sum().backward()
            optimizer.step()
            optimizer.zero_grad()

    graph, bundle, _ = record(program)
    peak, ops, _ = profiled(program)
    assert peak_of(graph) == pytest.approx(peak, rel=0.005)
    issued = [(node, node.execution.communication) for node in graph.nodes if node.execution.communication]
    assert Counter((node.target.split(".")[1], facts.mesh_dim) for node, facts in issued) == {
        ("_allgather_base_", "dp"): ops["c10d::_allgather_base_"],
        ("_reduce_scatter_base_", "dp"): ops["c10d::_reduce_scatter_base_"],
        ("all_reduce", "tp"): ops["c10d::allreduce_"],
    }
    assert {facts.bytes for _, facts in issued if facts.mesh_dim == "tp"} == {256 * WIDTH * 4}
    scattered = [node.module for node, _ in issued if "reduce_scatter" in node.target]
    assert [module and module[:8] for module in scattered[:3]] == ["layers.1", "layers.0", None]
    assert (graph.rank, graph.run.world_size) == (1, 4)
    assert not findings(bundle)


def test_the_backward_ops_of_a_parallel_loss_have_its_line(record, fake_ranks):
    from torch.distributed.tensor import DTensor, Shard
    from torch.distributed.tensor.parallel import loss_parallel

    def program():
        mesh = dist.device_mesh.init_device_mesh("cpu", (4,))
        logits = DTensor.from_local(torch.randn(8, 4, requires_grad=True), mesh, [Shard(1)])
        with loss_parallel():
            nn.functional.cross_entropy(logits, torch.arange(8), reduction="sum").backward()

    (node,) = [node for node in nodes_in(record(program)[0], "backward", 1) if node.target == "aten.exp.default"]
    assert "cross_entropy" in node.source.code


def test_sharded_parameters_are_found_before_any_module_has_run(record, fake_ranks):
    from torch.distributed.fsdp import fully_shard

    graph, _, model = record(lambda: fully_shard(Block(), mesh=dist.device_mesh.init_device_mesh("cpu", (4,))))
    shards = sum(one.bytes for one in made(graph, "parameters") if one.last_node is None)
    assert shards == sum(one.to_local().nbytes for one in model.parameters())


def test_ddp_and_asynchronous_work(record, monkeypatch):
    def program():
        train(nn.parallel.DistributedDataParallel, steps=1)
        total = torch.ones(4)
        work = dist.all_reduce(total, async_op=True)
        torch.ones(4).sum()
        work.wait()
        total.sum()

    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        graph, bundle, _ = record(program)
    finally:
        dist.destroy_process_group()
    weights = sum(parameter.nbytes for parameter in Model().parameters())
    reduced = [node.execution.communication for node in nodes_in(graph, "backward", 1) if "allreduce" in node.target]
    assert sum(facts.bytes for facts in reduced) == weights
    assert weights in [one.bytes for one in made(graph, "communication")]
    assert not findings(bundle)


def test_a_refused_allocation_ends_the_record(capturing):
    with pytest.raises(RuntimeError, match="allocate"), capturing(steps=2) as captured:
        Model()(torch.arange(8)).new_empty(1 << 58)
    (graph,) = captured.bundle.runs
    failed = graph.run.failed_request
    assert (failed.node, failed.device, failed.bytes) == (len(graph.nodes) - 1, "cpu", 1 << 60)
    assert sum(one.bytes for one in made(graph, "parameters")) == sum(one.nbytes for one in Model().parameters())


def test_the_peak_of_a_program_that_raised_is_a_lower_bound(capturing):
    with pytest.raises(ZeroDivisionError), capturing(steps=2) as captured:
        Model()(torch.arange(8)).sum().item() / 0
    assert run_memory(captured.bundle.runs[0]).caveat


def test_a_killed_program_leaves_its_run(tmp_path):
    script = """
        import os, signal, torch

        layer = torch.nn.Linear(8, 8)
        torch.library.define("test::die", "(Tensor x) -> Tensor")
        torch.library.impl("test::die", "CPU", lambda x: os.kill(os.getpid(), signal.SIGKILL))
        torch.ops.test.die(layer(torch.ones(8, 8)).detach())
    """
    (tmp_path / "killed.py").write_text(textwrap.dedent(script))
    command = [sys.executable, "-m", "viewer.cli", "run", "--steps", "2", "-o", tmp_path / "out.fxl"]
    # The output stays open until the run has been saved.
    done = subprocess.run([*command, tmp_path / "killed.py"], capture_output=True, text=True, timeout=120)
    assert done.returncode == -signal.SIGKILL, done.stderr
    (graph,) = fxlens.load(tmp_path / "out.fxl").runs
    assert [node.target for node in graph.nodes[-2:]] == ["aten.addmm.default", "test.die.default"]
    assert [note.kind for note in graph.notes] == [NoteKind.CUT_OFF]
    assert sum(one.bytes for one in made(graph, "parameters")) == 72 * 4


@pytest.mark.parametrize("steps", [0, -1, 1.5, "2", True])
def test_steps_must_be_a_count(tmp_path, steps):
    with pytest.raises(ValueError, match="whole number above 0"), fxlens.capture(tmp_path / "out.fxl", steps=steps):
        pass


@pytest.mark.parametrize(
    "loss",
    [
        lambda weight: (weight * 2).sum() + (weight * 3).sum() + (weight * 4).sum(),
        lambda weight: nn.functional.linear(nn.functional.embedding(torch.arange(4), weight), weight).sum(),
    ],
    ids=["in place", "to a view, so out of place"],
)
def test_gradients_are_summed_as_without_the_recorder(record, loss):
    def program():
        loss(torch.ones(4096, WIDTH, requires_grad=True)).backward()

    assert peak_of(record(program)[0]) == pytest.approx(profiled(program).peak, rel=0.002)
