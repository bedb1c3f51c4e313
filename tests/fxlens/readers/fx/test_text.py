import json
import textwrap
from pathlib import Path

import pytest
import torch
from torch._dynamo.repro.after_aot import generate_compiler_repro_string
from torch.fx.experimental.proxy_tensor import make_fx

from fxlens.errors import Unreadable
from fxlens.inference import missing_inputs
from fxlens.model import Call, Name, Ref, Seq, SourceLine
from fxlens.readers.fx import text as fx_text
from fxlens.readers.source import Source
from fxlens.readers.text.printed import annotated_value
from tests.fxlens.readers.fx.graphs import (
    EXAMPLES,
    ConvNet,
    example,
    read,
    read_all,
    recorded_tensors,
    structure,
    tensor_facts,
    value_facts,
)

DATA = Path(__file__).parent / "data"
OLDER = json.loads((DATA / "nodes.json").read_text())
PRINTERS = {
    "code": lambda gm: gm.code,
    "module": str,
    "listing": lambda gm: str(gm.graph),
    "readable": lambda gm: gm.print_readable(False, include_stride=True, include_device=True),
    "expanded": lambda gm: gm.print_readable(False, expanded_def=True),
}


def function(*lines, inputs="x"):
    return f"def forward(self, {inputs}):\n" + "".join(f"    {line}\n" for line in lines)


@pytest.mark.parametrize("printer", PRINTERS)
@pytest.mark.parametrize("name", EXAMPLES)
def test_nodes_and_edges_are_pytorchs(name, printer):
    gm, _ = example(name)
    graph = read(PRINTERS[printer](gm))
    assert structure(graph) == structure(gm)
    assert graph.notes == []


@pytest.mark.parametrize("name", OLDER)
def test_files_of_torch_2_4(name):
    graph = read((DATA / name).read_bytes())
    assert structure(graph) == OLDER[name]
    assert ["gm.recompile()" in note for note in graph.notes] == [True] * name.endswith(".pkl")


@pytest.mark.parametrize("name", EXAMPLES)
def test_code_and_listing_agree_on_targets_and_arguments(name):
    gm, _ = example(name)
    for first, second in zip(read(gm.code).nodes, read(str(gm.graph)).nodes, strict=True):
        assert (first.target, first.args, first.kwargs.keys()) == (second.target, second.args, second.kwargs.keys())


def test_statements_become_operators():
    graph = read(example("statements")[0].code)
    targets = {node.target for node in graph.nodes}
    assert {f"operator.{name}" for name in ("neg", "iadd", "setitem", "getitem", "matmul", "pow", "ge")} < targets
    transposed = read(torch.fx.symbolic_trace(lambda x: x.T).code)  # From 2.14 on, Dynamo writes no getattr for this.
    assert transposed.index.node("getattr_1").target == "builtins.getattr"
    assert graph.index.node("setitem").args[1:] == [Seq([Call("slice", [None] * 3), 0], True), 0.0]


@pytest.mark.parametrize("name", ["aten", "statements", "nested inputs"])
def test_annotations_are_the_recorded_tensors(name):
    gm, _ = example(name)
    values = read(PRINTERS["readable"](gm)).index.values
    tensors = recorded_tensors(gm)
    assert tensors
    for node, tensor in tensors.items():
        assert (*value_facts(values[node], {}), values[node].device) == (*tensor_facts(tensor), "cpu")


@pytest.mark.parametrize(
    ("spelled", "placements"),
    [
        ("RS(0)", ("R", "S(0)")),
        ("S(0)[0]S(0)[1]", ("S(0)[0]", "S(0)[1]")),
        ("_S(0, 2)P(sum)R", ("_S(0, 2)", "P(sum)", "R")),
        ("RR_NormP(2)", ("R", "R", "_NormP(2)")),
        ("RMaskP(sum, torch.Size([8, 32]), 0)", ("R", "MaskP(sum, torch.Size([8, 32]), 0)")),
    ],
)
def test_one_placement_for_each_mesh_dimension(spelled, placements):
    value = annotated_value("x", f'"DTensor(bf16[Max(1, s0), 32][32, 1]cuda:1, {spelled})"')
    assert (value.shape, value.device, value.placements) == (("Max(1, s0)", 32), "cuda:1", placements)


def test_subgraphs_nest_in_their_owner():
    gm, _ = example("branching")
    graph = read(PRINTERS["readable"](gm))
    assert {name: structure(body) for name, body in graph.subgraphs.items()} == {
        name: structure(body) for name, body in gm.named_children()
    }


def test_source_line_and_stream_hold_until_the_next_comment():
    graph = read(
        function(
            "# Annotation: {'stream': 2} File: C:\\m.py:7 in step, code: y = f(x, 1)",
            "a = x.sin()",
            "b = a.cos()",
            "# No stacktrace found for following nodes",
            "c = b.exp()",
            "return c",
        )
    )
    assert [node.stream for node in graph.nodes[1:4]] == [2, 2, None]
    assert [node.source for node in graph.nodes[2:4]] == [SourceLine("C:\\m.py", 7, "step", "y = f(x, 1)"), None]


def test_modules_and_roles_follow_from_dynamos_names():
    graph = read(example("dynamic")[0].code)
    weight = next(node for node in graph.nodes if node.name.endswith("0_parameters_weight_"))
    mean = next(node for node in graph.nodes if node.name.endswith("running_mean_"))
    assert [(node.module, node.role) for node in (weight, mean)] == [("stem.0", "parameter"), ("stem.1", "buffer")]
    assert graph.nodes[graph.index.successors[graph.index.position[weight.name]][0]].module == "stem.0"


def test_a_printed_program_lists_the_roles_of_its_inputs():
    program = torch.export.export(ConvNet().eval(), (torch.randn(2, 3, 8, 8),))
    graph = read(str(program))
    paths = program.graph_signature.inputs_to_parameters
    assert {node.name: node.module for node in graph.nodes if node.role == "parameter"} == {
        name: path.rpartition(".")[0] or None for name, path in paths.items()
    }
    assert graph.stage == "export"


def test_backward_inputs_have_roles():
    graph = read((DATA / "backward.txt").read_text())
    roles = {node.name: node.role for node in graph.nodes if node.op == "placeholder"}
    assert (graph.phase, roles["tangents_1"], roles["relu"]) == ("backward", "tangent", "saved")
    assert not any(role for name, role in roles.items() if name.startswith("primals"))


def test_a_printed_module_tells_what_works_in_place():
    assert read(str(example("traced")[0])).modules["stem.2"].attributes == {"inplace": True}


def test_a_repro_script_gives_its_inputs_and_constants():
    table = torch.randn(7, 4)
    inputs = [torch.randn(4, 7).t(), torch.ones(4, dtype=torch.int64)]
    gm = make_fx(lambda x, i: x * table + i + torch.tensor([1, 2, 3, 4]))(*inputs)
    graph = read(generate_compiler_repro_string(gm, inputs), "model__0_inference_0.0/fx_graph_runnable.py")
    assert structure(graph) == structure(gm)
    assert (graph.stage, graph.phase, graph.from_inductor) == ("before_post_grad", "inference", True)
    assert value_facts(graph.nodes[0].outputs[0], {}) == tensor_facts(inputs[0])
    known = [(value.dtype, value.shape) for value in graph.index.values.values() if value.shape]
    assert known == [("f32", (7, 4)), ("i64", (4,))] * 2


def test_a_repro_script_says_which_inputs_are_no_tensors():
    gm = make_fx(lambda x, y: x.sin())(torch.ones(2), torch.ones(2))
    graph = read(generate_compiler_repro_string(gm, [torch.ones(2), None]))
    assert missing_inputs(graph) == []


def test_a_listing_keeps_a_string_with_a_dot():
    graph = torch.fx.Graph()
    graph.output(graph.call_function(torch._C._log_api_usage_once, ("python.nn_module", torch.float32)))
    assert read(str(graph)).nodes[0].args == ["python.nn_module", Name("torch.float32")]


@pytest.mark.parametrize("printer", PRINTERS)
def test_graphs_among_other_text(printer):
    graphs = [example(name)[0] for name in ("traced", "branching")]
    first, second = (PRINTERS[printer](gm) for gm in graphs)
    text = f"Traceback:\nRuntimeError: bad graph {first}\nWarning: more\n{textwrap.indent(second, '  ')}\ndone\n"
    assert list(map(structure, read_all(text))) == list(map(structure, graphs))


@pytest.mark.parametrize("printer", ["readable", "listing", "code"])
def test_a_graph_in_the_repr_of_an_exception(printer):
    gm, _ = example("statements")
    assert structure(read(repr(RuntimeError(f"bad: {PRINTERS[printer](gm)}")))) == structure(gm)


@pytest.mark.parametrize("printer", ["readable", "listing"])
def test_a_cut_text_gives_its_graphs_as_far_as_they_go(printer):
    gm, _ = example("aten")
    text = PRINTERS[printer](gm)
    whole, part = read_all(f"{text}\n{text[: len(text) * 3 // 4]}")
    assert (structure(whole), whole.notes) == (structure(gm), [])
    assert structure(part) == structure(gm)[: len(part.nodes)]
    assert "cut off" in part.notes[-1]
    with pytest.raises(Unreadable, match="cut off"):
        read(text[: text.index("\n", text.index("placeholder" if printer == "listing" else "def forward"))])


def test_lines_not_understood_are_counted_and_break_no_edge():
    graph = read(function("a = x.sin();  x = None", "UserWarning: careful!", "b = $$(a)", "return b"))
    assert graph.notes == ["2 lines were not understood; the first is line 3."]
    assert structure(graph)[2] == ["b", "call_function", ["a"]]


def test_words_that_name_no_node_do_not_dangle():
    graph = read(function("a = torch.f(x, lost, s0, Partial(sum), <class 'int'>);  x = None", "return a"))
    assert graph.nodes[1].args[1:] == [Ref("lost"), Name("s0"), Call("Partial", [Name("sum")]), Name("<class 'int'>")]


def test_a_persons_forward_is_no_graph():
    text = "class Net(nn.Module):\n    def forward(self, x):\n        x = F.relu(self.fc(x))\n        return x\n"
    assert not fx_text.recognises(Source.from_text("model.py", f"import torch\n{text}"))
    with pytest.raises(Unreadable, match="not code that FX generated"):
        list(fx_text.read(Source.from_text("model.py", text)))


@pytest.mark.parametrize("expression", ["[" * 50_000, "-" * 50_000 + "x", "x" + " + x" * 50_000, "'\\" * 50_000])
def test_a_monstrous_line_is_only_a_line_not_understood(expression):
    graph = read(function(f"a = {expression};  x = None", "return a"))
    assert graph.notes == ["1 line was not understood; the first is line 2."]
