import copy
import pickle
import subprocess
import sys

import pytest
import torch
from torch import nn
from torch.fx import Interpreter, symbolic_trace
from torch.utils.checkpoint import checkpoint

from fxlens.errors import Unreadable
from fxlens.inference import RECORDED, can_infer_without_inputs, missing_inputs
from fxlens.model import Name, ValueKind
from tests.fxlens.inference.graphs import code, flag, inferred
from tests.fxlens.readers.fx.graphs import dynamo_graph, example, read, tensor_facts, value_facts


class Sequences(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(20, 16)
        self.attend = nn.MultiheadAttention(16, 2, batch_first=True)
        self.encode = nn.TransformerEncoderLayer(16, 2, 32, activation="gelu", batch_first=True)
        self.recur = nn.LSTM(16, 8, 2, bidirectional=True, batch_first=True)

    def forward(self, tokens):
        x = self.embed(tokens)
        x, (hidden, _) = self.recur(self.encode(self.attend(x, x, x)[0]))
        return x.max(1).values / x.size(-1) ** 0.5, hidden.to("cpu", torch.half)[..., None, :2]


def regions(x):
    y = checkpoint(lambda t: t.sin() @ t.T, x, use_reentrant=False)
    with torch.autocast("cpu"):
        z = y @ y
    _, looped = torch.while_loop(lambda i, t: i < 2, lambda i, t: (i + 1, t * 2), (torch.tensor(0), y.detach()))
    return z, y @ y, looped


def assert_as_really_run(graph, gm, inputs):
    run = Interpreter(gm, garbage_collect_values=False)
    with torch.no_grad():
        run.run(*inputs)
    tensors = {node.name: x for node, x in run.env.items() if torch.is_tensor(x) and node.op != "output"}
    values = graph.index.values
    assert [note for note in graph.notes if "gm.recompile()" not in note] == []
    assert {name: value_facts(values[name], {}) for name in tensors} == {n: tensor_facts(x) for n, x in tensors.items()}
    sharing = {(values[name].storage, x.untyped_storage()._cdata) for name, x in tensors.items()}
    assert len(sharing) == len({ours for ours, _ in sharing}) == len({real for _, real in sharing})
    assert all(values[name].storage_bytes == x.untyped_storage().nbytes() for name, x in tensors.items())


@pytest.mark.parametrize("name", ["traced", "aten", "statements", "dynamic"])
def test_a_pickle_gets_the_shapes_and_storages_of_a_real_run(name):
    gm, inputs = example(name)
    graph = read(pickle.dumps(gm))
    assert missing_inputs(graph) == [node.name for node in gm.graph.find_nodes(op="placeholder")]
    assert_as_really_run(inferred(graph, flag(inputs)), gm, inputs)
    assert graph.nodes[-2].outputs[0].shape is None


@pytest.mark.parametrize("training", [False, True])
def test_attention_and_recurrent_modules(training):
    gm, inputs = symbolic_trace(Sequences().train(training)), [torch.randint(20, (3, 5))]
    assert_as_really_run(inferred(read(pickle.dumps(gm)), flag(inputs)), gm, inputs)


def test_printed_modules_and_named_parameters():
    gm, inputs = example("traced")
    assert_as_really_run(inferred(read(str(gm)), f"{flag(inputs)}, scale=f32[4,1,1]"), gm, inputs)


@pytest.mark.parametrize("name", ["branching", "regions"])
def test_higher_order_ops_and_autocast(name):
    gm, inputs = example(name) if name == "branching" else dynamo_graph(regions, torch.randn(4, 6, requires_grad=True))
    graph = read(gm.code)
    graph.subgraphs = {target: read(body.code) for target, body in gm.named_children()}
    graph = inferred(graph, flag(inputs))
    assert_as_really_run(graph, gm, inputs)
    assert all(body.nodes[-2].outputs[0].shape is not None for body in graph.subgraphs.values())


def test_the_root_of_a_large_size():
    gm, inputs = symbolic_trace(lambda x: x / x.numel() ** 0.5), [torch.ones(512, 512)]
    assert_as_really_run(inferred(read(pickle.dumps(gm)), flag(inputs)), gm, inputs)


def test_a_failure_stops_only_what_depends_on_it():
    graph = inferred(code("bad = x @ x", "after = bad.sin()", "good = x.cos()"), "f32[2,3]")
    assert [value.shape for value in graph.index.values.values()] == [(2, 3), None, None, (2, 3)]
    assert graph.notes[0].startswith("The shape of bad could not be inferred") and graph.notes[1].endswith(": 1.")


def test_a_broken_graph_is_inferred_as_far_as_it_goes():
    graph = code("early = late.t()", "late = x.sin()", "loop = loop + x", "orphan = lost.sin()")
    shapes = [value.shape for value in inferred(graph, "f32[2,3]").index.values.values()]
    assert shapes == [(2, 3), (3, 2), (2, 3), None, None]


def test_a_size_that_depends_on_data_is_a_symbol():
    assert inferred(code("found = x.nonzero()"), "b8[4,4]").index.values["found"].shape == ("u0", 2)


def test_an_unknown_float_is_accepted_only_where_it_cannot_matter():
    lines = "p = s.item()", "y = torch.dropout(x, p, True)", "z = torch.nn.functional.interpolate(x, scale_factor = p)"
    values = inferred(code(*lines, inputs="x, s"), "f32[1,2,8],f64[]").index.values
    assert (values["y"].shape, values["z"].shape) == ((1, 2, 8), None)


def test_recorded_inputs_need_no_list():
    graph = code("y = x.t()", inputs='x: "f32[2, 3]"')
    assert (missing_inputs(graph), can_infer_without_inputs(graph)) == ([], True)
    assert inferred(graph, RECORDED).index.values["y"].shape == (3, 2)


def test_symbols_strides_tuples_and_defaults():
    graph = code("y = pair[1]", "z = y * scale", inputs="x, pair, scale = 2")
    graph.dims = {"s0": 7}
    values = inferred(graph, "float32[s0, 2][1, s0]\n(i64[], bf16[3])").index.values
    assert (values["x"].stride, values["z"].dtype) == ((1, 7), "bf16")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("f33[2]", "f33 is not a dtype"),
        ("f32[2", "not the type of an input"),
        ("[2,3]", "not the type of an input"),
        ("f32[2],f32[2]", r"needs 1 input \(x\), but the list has 2"),
        ("y=f32[2]", "no input named y"),
        ("f32[batch]", "--dim"),
        ("f32[-1]", "sizes"),
        ("f32[2][1,1]", "strides"),
    ],
)
def test_mistakes_in_the_list_are_named(text, cause):
    with pytest.raises(Unreadable, match=f"--inputs: .*{cause}"):
        inferred(code("y = x.sin()"), text)


@pytest.mark.parametrize(
    "call",
    [
        "torch.ops.aten.from_file.default(PATH, True, 4)",
        "torch.ops.aten.from_file(PATH, True, 4)",
        "torch.from_file(PATH, True, 4)",
        "torch.ops.aten.save(x, PATH)",
        "torch.save(x, PATH)",
        "open(PATH, 'w')",
        "torch.nn.functional.handle_torch_function(torch.save, (x,), x, PATH)",
        "torch.relu(torch.save(x, PATH))",
        "x.apply_(torch.save)",
        "x.__class__",
        "getattr(x, 'storage', None)",
        "torch.ops.load_library(PATH)",
        "__import__('marker_module')",
        "9 ** 99999999999",
    ],
)
def test_only_tensor_operators_run(call, tmp_path, monkeypatch):
    marker = tmp_path / "marker"
    (tmp_path / "marker_module.py").write_text(f"open({str(marker)!r}, 'w')")
    monkeypatch.syspath_prepend(tmp_path)
    graph = inferred(code(f"y = {call.replace('PATH', repr(str(marker)))}"), "f32[4]")
    assert graph.index.values["y"].kind is ValueKind.UNKNOWN
    assert "not among" in graph.notes[0] or "too large" in graph.notes[0]
    assert not marker.exists()


def test_a_record_cannot_replace_a_modules_code_or_name_a_foreign_class():
    gm, inputs = example("traced")
    graph = read(pickle.dumps(gm))
    changed = copy.deepcopy(graph)
    changed.modules["stem.0"].attributes["forward"] = Name("torch.relu")
    assert_as_really_run(inferred(changed, flag(inputs)), gm, inputs)
    graph.modules["stem.0"].type = "torch.nn.parallel.DataParallel"
    may_be_stale, refusal, *_ = inferred(graph, flag(inputs)).notes
    assert "gm.recompile()" in may_be_stale and "not a module of torch.nn" in refusal


def test_reading_and_asking_for_inputs_need_no_torch():
    script = (
        "import sys, fxlens.inference; from fxlens.readers.fx import pickles, pt2, text; exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
