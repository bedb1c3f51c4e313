"""Capture under Inductor, held against what Inductor itself prints and estimates."""

import contextlib
from unittest import mock

import pytest
import torch
from torch import nn
from torch._dynamo.utils import counters
from torch._inductor import config, debug, memory
from torch._inductor.graph import GraphLowering
from torch._inductor.scheduler import Scheduler

from fxlens.capturing.live import bundle_of
from fxlens.readers.inductor import scheduler_ir
from fxlens.readers.source import Source
from planners.analysis import analyse
from planners.memory.inductor import inductor_estimate
from samples.scripts import fusion_cycle, pass_cycle, self_loop


class Scorer(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([nn.Linear(16, 16), nn.Linear(16, 16)])

    def forward(self, x, seen):
        for layer in self.layers:
            x = layer(x).tanh()
        seen.add_(x.detach().sum(0))
        return torch.cat([x.detach().cummax(0).values, x.softmax(-1)]).square().sum()


class Generated(Exception):
    pass


@contextlib.contextmanager
def up_to_the_cpp_compiler():
    with (
        mock.patch.object(GraphLowering, "_compile_to_module_lines", side_effect=Generated),
        pytest.raises(Exception, match="Generated"),
    ):
        yield


def training_step():
    torch.manual_seed(0)
    model, x, seen = Scorer(), torch.randn(12, 16), torch.zeros(16)
    torch._dynamo.mark_dynamic(x, 0)
    loss = torch.compile(model, fullgraph=True)(x, seen)
    loss.backward()
    return [loss, seen, *(parameter.grad for parameter in model.parameters())]


@pytest.fixture(scope="module")
def step(capturing):
    """The step runs once without capture, which fills PyTorch's caches."""
    torch.compiler.reset()
    plain = training_step()
    dumps, estimates, reorder = [], [], memory.reorder_for_peak_memory

    def estimating(nodes, *rest):
        freeable = memory.prepare_planning_info(nodes, *rest)[1]
        order = reorder(nodes, *rest)
        estimates.append(memory.estimate_peak_memory(order, freeable, rest[-1])[0])
        return order

    def dumping(nodes):
        dumps.append(debug.DebugFormatter._write_ir(nodes))

    with (
        mock.patch.multiple(debug, log_ir_pre_fusion=dumping, log_ir_post_fusion=dumping),
        mock.patch.object(memory, "reorder_for_peak_memory", estimating),
        capturing() as captured,
    ):
        results = training_step()
    captured.plain, captured.results, captured.dumps, captured.estimates = plain, results, dumps, estimates
    return captured


def test_every_stage_is_recorded_although_the_caches_are_warm(step):
    compiled = [
        (stage, phase) for phase in ("forward", "backward") for stage in ("post_grad", "pre_fusion", "post_fusion")
    ]
    assert step.stages() == [("dynamo", None), ("aot", "forward"), ("aot", "backward"), *compiled]
    assert {(graph.compile_id, graph.from_inductor) for graph in step.graphs} == {("0/0", True)}
    assert analyse(step.bundle).all_findings() == []


def test_results_are_the_same_to_the_bit(step):
    assert all(map(torch.equal, step.plain, step.results))


def test_the_caches_work_again_afterwards(step):
    torch.compiler.reset()
    counters.clear()
    training_step()
    assert counters["aot_autograd"]["autograd_cache_hit"] == 1


def test_scheduler_graphs_say_what_inductors_dumps_say(step):
    def essentials(node):
        edges = {(edge.value, edge.kind, edge.met, edge.keeps_alive) for edge in node.reads}
        values = [
            (v.name, v.kind, v.dtype, v.shape, v.stride, v.buffer.aliases, v.buffer.mutates) for v in node.outputs
        ]
        loops = [(v.buffer.reduction, set(v.buffer.overwritable)) for v in node.outputs if not v.buffer.mutates]
        return node.name, node.op, node.target, edges, values, loops, [essentials(member) for member in node.members]

    graphs = [graph for graph in step.graphs if graph.kind == "scheduler"]
    for live, text in zip(graphs, step.dumps, strict=True):
        (dumped,) = scheduler_ir.read(Source.from_text("ir.txt", text))
        for ours, theirs in zip(live.nodes, dumped.nodes, strict=True):
            assert essentials(ours) == essentials(theirs)


def test_inductors_estimate_follows_from_the_capture(step):
    graphs = [step.only("post_fusion", phase) for phase in ("forward", "backward")]
    assert [inductor_estimate(graph).peak_bytes for graph in graphs] == step.estimates


def test_what_no_dump_holds(step):
    forward, backward = step.only("post_fusion", "forward"), step.only("post_fusion", "backward")
    assert set(forward.dims.values()) == {12}
    assert forward.wrapper[-1].action == backward.wrapper[-1].action == "return"
    assert all(value.shape is not None for value in backward.inputs)
    (cummax,) = [node for node in forward.nodes if node.target == "aten.cummax.default"]
    assert [item.dtype for item in cummax.outputs[0].items] == ["f32", "i64"]  # Nothing reads the indices.
    for graph in (forward, backward):
        post_grad = step.only("post_grad", graph.phase)
        products = [node for node in graph.nodes if node.target.endswith("mm")]
        assert {node.module for node in products} == {"layers.0", "layers.1"}
        assert {(node.source.file, node.source.code) for node in products} == {(__file__, "x = layer(x).tanh()")}
        assert all(node.origins and set(node.origins) <= post_grad.index.position.keys() for node in products)


def test_saved_tensors_live_in_the_forward_graphs_buffers(step):
    saved = [value for value in step.only("post_fusion", "backward").inputs if value.name.startswith("tanh")]
    buffers = {f"forward.{name}" for name in step.only("post_fusion", "forward").outputs}
    assert saved
    assert {value.storage for value in saved} <= buffers


def rules_by_graph(captured):
    analyses = analyse(captured.bundle).graphs
    return [
        (graph.stage, graph.after_pass, *{finding.rule for finding in analysis.findings})
        for graph, analysis in zip(captured.graphs, analyses, strict=True)
    ]


@pytest.mark.parametrize("tracing", [False, True])
def test_an_fx_pass_that_makes_a_cycle(capturing, tracing):
    with (
        config.patch(post_grad_custom_post_pass=pass_cycle.quantise_activations),
        torch.no_grad(),
        capturing(trace_passes=tracing) as captured,
        pytest.raises(torch._inductor.exc.InductorError),
    ):
        torch.compile(pass_cycle.Classifier())(torch.randn(4, 64))
    around = [("before_post_grad", None), ("post_grad", "post_grad_custom_post_pass (quantise_activations)", "cycle")]
    assert rules_by_graph(captured)[2:] == [*(around if tracing else []), ("post_grad", None, "cycle")]
    assert "failed on this graph" in captured.graphs[-1].notes[0]


@pytest.mark.parametrize(
    ("setting", "stage"), [("pre_grad_custom_pass", "pre_grad"), ("joint_custom_pre_pass", "aot_joint")]
)
def test_a_cycle_from_an_earlier_pass(capturing, setting, stage):
    def tangle(graph):
        first, second, *_ = (node for node in graph.nodes if node.op.startswith("call"))
        first.args = (second,)

    with (
        config.patch({setting: tangle}),
        capturing(trace_passes=True) as captured,
        pytest.raises(torch._dynamo.exc.TorchDynamoException),
    ):
        torch.compile(lambda x: x.sin().cos())(torch.randn(4, requires_grad=True))
    assert (stage, f"{setting} (tangle)", "cycle") in rules_by_graph(captured)


def test_a_fusion_pass_that_makes_a_cycle(capturing):
    with (
        config.patch(_post_fusion_custom_pass=fusion_cycle.merge_equal_loops),
        torch.no_grad(),
        capturing(trace_passes=True) as captured,
        pytest.raises(Exception, match="Cycle detected"),
    ):
        torch.compile(fusion_cycle.Autoencoder())(torch.randn(4, 256))
    assert rules_by_graph(captured)[3:] == [
        ("pre_fusion", None),
        ("post_fusion", "_post_fusion_custom_pass (merge_equal_loops)", "cycle"),
        ("post_fusion", None, "cycle"),
    ]


@pytest.mark.parametrize("last_round", [False, True])
def test_a_self_loop_is_a_finding_only_if_it_lasts(capturing, last_round):
    with (
        config.patch(loop_ordering_after_fusion=last_round, loop_index_inversion_in_fusion=False),
        capturing(trace_passes=True) as captured,
        up_to_the_cpp_compiler(),
    ):
        torch.compile(self_loop.clipped_step)(torch.randn(8, 8), torch.randn(8, 8))
    if last_round:
        assert rules_by_graph(captured)[3:] == [("pre_fusion", None), ("post_fusion", None)]
        assert "appeared after fusion round 2, and was gone after fusion round 3" in captured.graphs[-1].notes[0]
    else:
        assert rules_by_graph(captured)[4:6] == [
            ("post_fusion", "fusion round 1"),
            ("post_fusion", "fusion round 2", "self-loop"),
        ]


def test_a_crash_in_the_middle_of_fusion_keeps_what_was_fused(capturing):
    with (
        mock.patch.object(Scheduler, "prune_redundant_deps", side_effect=[None, KeyError("buf9")]),
        capturing() as captured,
        pytest.raises(Exception, match="buf9"),
    ):
        torch.compile(lambda x: x.softmax(-1))(torch.randn(8, 64))
    before, after = captured.only("pre_fusion"), captured.only("post_fusion")
    assert len(after.nodes) < len(before.nodes)
    assert after.index.producer.keys() == before.index.producer.keys()


def test_the_bodies_of_higher_order_ops_are_subgraphs(capturing):
    with capturing() as captured, up_to_the_cpp_compiler():
        torch.compile(lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)))(torch.randn(4))
    assert len(captured.graphs) == 5
    assert sorted(body.nodes[0].target for body in captured.only("post_fusion").subgraphs.values()) == ["cos", "sin"]
    for graph in map(captured.only, ("pre_fusion", "post_fusion")):
        assert [node.bodies for node in graph.nodes if node.bodies] == [list(graph.subgraphs)]
    assert [finding.rule for finding in analyse(captured.bundle).all_findings()] == ["unexplained-crash"]  # We stop it.


def test_a_collective_keeps_its_group(capturing, fake_ranks):
    def reduce(x):
        ops = torch.ops._c10d_functional
        return ops.wait_tensor(ops.all_reduce(x.sin(), "sum", "0")).cos()

    with capturing() as captured, up_to_the_cpp_compiler():
        torch.compile(reduce)(torch.randn(4))
    (collective,) = [node for node in captured.only("post_fusion").nodes if "all_reduce" in node.target]
    assert collective.args[1:] == ["sum", "0"]
    assert [finding.rule for finding in analyse(captured.bundle).all_findings()] == ["unexplained-crash"]  # We stop it.


def test_a_custom_pass_can_save_the_nodes_that_it_is_given():
    saved = []
    torch.compiler.reset()
    with (
        config.patch(_pre_fusion_custom_pass=lambda nodes: saved.append((len(nodes), bundle_of(nodes))) or nodes),
        up_to_the_cpp_compiler(),
    ):
        torch.compile(lambda x: x.softmax(-1))(torch.randn(8, 64))
    ((count, bundle),) = saved
    assert len(bundle.graphs[0].nodes) == count
