import operator
from types import SimpleNamespace

import networkx
import pytest
import torch
from torch import fx, nn
from torch.fx.experimental.proxy_tensor import make_fx

import fxlens
from fxlens.capturing.live import bundle_of
from fxlens.capturing.provenance import module_path
from fxlens.model import ValueKind
from fxlens.model.sizes import evaluate
from fxlens.readers.fx import text as fx_text
from fxlens.readers.source import Source
from planners.analysis import analyse
from planners.facts.aliasing import storages
from tests.planners.memory.traced import dynamo_graph

aten = torch.ops.aten


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.Sequential(nn.Linear(8, 8), nn.ReLU(inplace=True))
        self.register_buffer("scale", torch.ones(8))

    def forward(self, x):
        y = self.blocks(x) * self.scale
        values, _ = y[..., 1:5, None].sort(dim=1)
        wide = torch.cat([values, -values], -1).to(torch.float64).clamp(max=float("inf"))
        return nn.functional.gelu(wide).transpose(0, 1).reshape(-1), y.T @ x


def graph_of(live):
    (graph,) = bundle_of(live).graphs
    return graph


def errors(graph):
    return {(finding.rule, frozenset(finding.nodes)) for finding in analyse(graph).all_findings()}


TRACERS = {
    "symbolic_trace": fx.symbolic_trace,
    "make_fx": lambda model: make_fx(model)(torch.randn(4, 8)),
    "dynamo": lambda model: dynamo_graph(model, torch.randn(4, 8), dynamic=True),
    "export": lambda model: torch.export.export(model, (torch.randn(4, 8),)).graph_module,
}


@pytest.mark.parametrize("tracer", TRACERS)
def test_a_live_graph_says_what_pytorch_prints_of_it(tracer):
    module = TRACERS[tracer](Mixed())
    text = module.print_readable(print_output=False, include_stride=True, include_device=True)
    (printed,) = fx_text.read(Source.from_text("graph.txt", text))
    live = graph_of(module)
    assert [node.name for node in live.nodes] == [node.name for node in module.graph.nodes]
    for ours, theirs in zip(live.nodes, printed.nodes, strict=True):
        assert (ours.op, ours.args, ours.kwargs, ours.reads) == (theirs.op, theirs.args, theirs.kwargs, theirs.reads)
        assert ours.target == theirs.target or ours.op == "placeholder"
        if theirs.outputs and (said := theirs.outputs[0]).kind is ValueKind.TENSOR:
            value = ours.outputs[0]
            assert (value.dtype, value.shape, value.stride) == (said.dtype, said.shape, said.stride)
            assert value.device == said.device


def test_storages_are_those_of_a_real_run():
    def program(x):
        y = x + 1
        halves = y.split(2)
        y.t().mul_(2)
        return halves[1].reshape(-1), y.t().reshape(-1), y.contiguous(), x[1:].clone(), y.max(0)[0].unsqueeze(0)

    for module in (dynamo_graph(program, torch.randn(4, 6)), make_fx(program, tracing_mode="fake")(torch.randn(4, 6))):
        run = fx.Interpreter(module, garbage_collect_values=False)
        run.run(torch.randn(4, 6))
        real = {n.name: v.untyped_storage().data_ptr() for n, v in run.env.items() if isinstance(v, torch.Tensor)}
        graph = graph_of(module)
        for ours in ({name: graph.index.values[name].storage for name in real}, storages(graph).of):
            assert {(a, b) for a in real for b in real if ours[a] == ours[b]} == {
                (a, b) for a in real for b in real if real[a] == real[b]
            }


def test_a_view_follows_its_base_when_a_pass_leaves_its_example_stale():
    module = make_fx(lambda x: x.sin().clone().t(), tracing_mode="fake")(torch.randn(2, 3))
    _, sin, clone, *_ = module.graph.nodes
    clone.replace_all_uses_with(sin)
    module.graph.erase_node(clone)
    assert graph_of(module).index.values["t"].storage == "sin"


def test_symbolic_sizes_keep_their_hints_and_gain_no_guards():
    module = make_fx(lambda x: x.repeat(2, 1).flatten(), tracing_mode="symbolic")(torch.randn(5, 7))
    shape_env = next(iter(module.graph.nodes)).meta["val"].fake_mode.shape_env
    guards = list(shape_env.guards), dict(shape_env.replacements)
    graph = graph_of(module)
    assert (shape_env.guards, shape_env.replacements) == guards
    (size,) = graph.nodes[-2].outputs[0].shape
    assert isinstance(size, str)
    assert evaluate(size, graph.dims) == 70


def test_a_size_that_depends_on_data_has_no_hint():
    class Picks(nn.Module):
        def forward(self, x):
            return x.nonzero()

    graph = graph_of(torch.export.export(Picks(), (torch.ones(5),)))
    assert isinstance(graph.index.values["nonzero"].shape[0], str)
    assert graph.dims == {}


def test_a_broken_graph_is_copied_as_it_is():
    graph = fx.Graph()
    x = graph.placeholder("x")
    first = graph.call_function(operator.neg, (x,))
    second = graph.call_function(operator.abs, (first,))
    first.args = (second,)
    loop = graph.call_method("sin", (x,))
    loop.args = (loop,)
    stranger = fx.Graph().placeholder("x")
    graph.output(graph.call_function(operator.add, (loop, stranger)))
    assert errors(graph_of(graph)) == {
        ("cycle", frozenset(["neg", "abs_1"])),
        ("self-loop", frozenset(["sin"])),
        ("dangling-input", frozenset(["add"])),
    }


def test_an_exported_program_has_roles_modules_sources_and_subgraphs():
    class Branching(Mixed):
        def forward(self, x):
            return torch.cond(x.sum() > 0, torch.sin, torch.cos, (self.blocks(x),))

    graph = graph_of(torch.export.export(Branching(), (torch.randn(4, 8),)))
    roles = [(node.role, node.module) for node in graph.nodes if node.op == "placeholder"]
    assert roles == [("parameter", "blocks.0"), ("parameter", "blocks.0"), ("buffer", None), ("argument", None)]
    linear = graph.index.node("linear")
    assert (linear.module, linear.source.file) == ("blocks.0", __file__)
    assert "self.blocks(x)" in linear.source.code
    assert [body.nodes[1].target for body in graph.subgraphs.values()] == ["aten.sin.default", "aten.cos.default"]


def test_called_modules_are_described_without_their_weights():
    model = Mixed()
    nn.init.constant_(model.blocks[0].weight, 12345.0)
    graph = graph_of(fx.symbolic_trace(model))
    assert graph.modules["blocks.0"].tensors == {"weight": "f32[8, 8]", "bias": "f32[8]"}
    assert graph.modules["blocks.1"].attributes["inplace"] is True
    assert "12345" not in repr(graph)


def test_streams_come_from_annotations():
    module = make_fx(lambda x: x.sin().cos())(torch.randn(2))
    module.graph.find_nodes(op="call_function", target=aten.cos.default)[0].meta["custom"] = {"stream": 2}
    assert [node.stream for node in graph_of(module).nodes] == [None, None, 2, None]


@pytest.mark.parametrize(
    "expression",
    [
        "L['self'].layers[0].attn",
        "L['self']._modules['layers']._modules['0']._modules['attn']",
        "getattr(L['self'].layers, '0').attn",
        "L['fn']._orig_mod.layers[slice(None, 2, None)][0].attn",
        "L['args'][0].layers.0.attn",
        "layers.0.attn",
    ],
)
def test_every_spelling_of_a_module_gives_its_dotted_path(expression):
    assert module_path(expression) == "layers.0.attn"


def test_a_sharding_plan_names_modules_as_a_capture_does(tmp_path):
    module = dynamo_graph(Mixed().blocks, torch.randn(4, 8))  # Dynamo calls a bare Sequential L['fn'].
    nodes = list(module.graph.nodes)
    optimizer = SimpleNamespace(
        mesh=SimpleNamespace(shape=(2,), mesh_dim_names=None),
        nodes=nodes,
        strats=dict.fromkeys(nodes, SimpleNamespace(strategies=[])),
        cluster_links={},
        _all_input_nodes=lambda node: node.all_input_nodes,
    )
    fxlens.save_sharding_plan(optimizer, tmp_path / "plan.json")
    (plan,) = fxlens.load(tmp_path / "plan.json").graphs
    assert [node.module for node in plan.nodes if node.op == "call_function"] == ["0", "1"]


def test_a_networkx_graph_keeps_its_cycle():
    assert errors(graph_of(networkx.DiGraph([("a", "b"), ("b", "a")]))) == {("cycle", frozenset("ab"))}


@pytest.mark.parametrize(("thing", "cause"), [(nn.Linear(1, 1), "no graph yet"), ([], "not a GraphModule")])
def test_other_things_are_refused(thing, cause):
    with pytest.raises(fxlens.Unreadable, match=cause):
        bundle_of(thing)
