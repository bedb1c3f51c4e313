import operator

import pytest
import torch
import torch.nn.functional as F

from fxlens.capturing.live import bundle_of
from fxlens.model import Node, Ref
from fxlens.ops import effects, generate, table

aten = torch.ops.aten


@pytest.mark.skipif(not torch.__version__.startswith("2.13"), reason="The table is made from torch 2.13.")
def test_the_table_is_what_the_schemas_say():
    stored, installed = table.schemas(), generate.build_table()
    assert {op.partition(".")[0] for op in stored.keys() - installed.keys()} <= set(generate.DISTRIBUTED)  # Of 2.14.
    # Some ops are registered only once the module that defines them is imported, so they may be missing here.
    assert [op for op in stored.keys() & installed.keys() if stored[op] != installed[op]] == []


CALLS = [
    *[(op, ()) for op in (aten.t.default, aten.detach.default, aten.clone.default, aten.relu_.default, aten.relu)],
    *[(op, ()) for op in (torch.t, torch.relu, torch.relu_, torch.atleast_3d, torch.squeeze, operator.neg, F.gelu)],
    *[(op, ()) for op in ("t", "sigmoid_", "sigmoid", "detach", "unbind", "diagonal", "zero_", "sort", "tolist")],
    *[(op, (2,)) for op in (aten.split.Tensor, aten.unsafe_split.Tensor, torch.chunk, torch.split, "split")],
    *[(op, (2.0,)) for op in (operator.imul, operator.mul, operator.iadd, "add_", "__imul__", aten.fill_.Scalar)],
    (aten._unsafe_view.default, ([16],)),
    (aten.expand.default, ([2, 4, 4],)),
    (operator.setitem, (0, 1.0)),
    (getattr, ("T",)),
    (getattr, ("shape",)),
    (F.relu, (True,)),
    (F.relu, (False,)),
    (F.leaky_relu, (0.1, True)),
    (F.hardtanh, (-1.0, 1.0, True)),
    (F.dropout, (0.5, False)),
    (F.dropout, (0.5, True)),
    (F.dropout, (0.0, True)),
    (F.dropout, (0.5, True, True)),
    (aten.dropout.default, (0.5, False)),
    ("unfold", (0, 2, 1)),
    (torch.nn.ReLU(inplace=True), ()),
    (torch.nn.ReLU(), ()),
    (torch.nn.Identity(), ()),
    (torch.nn.Dropout().eval(), ()),
    (torch.nn.Dropout(), ()),
]


def one_call(target, arguments, keywords=lambda x: {}):
    root, graph = torch.nn.Module(), torch.fx.Graph()
    x = graph.placeholder("x")
    if isinstance(target, torch.nn.Module):
        root.layer, op, target = target, "call_module", "layer"
    else:
        op = "call_method" if isinstance(target, str) else "call_function"
    graph.output(graph.create_node(op, target, (x, *arguments), keywords(x), name="result"))
    return torch.fx.GraphModule(root, graph)


def assert_as_it_runs(module):
    x = torch.randn(4, 4)
    results = torch.utils._pytree.tree_leaves(torch.fx.Interpreter(module).run(x))
    shares = any(torch.is_tensor(result) and torch._C._is_alias_of(result, x) for result in results)
    (graph,) = bundle_of(module).graphs
    found = effects(graph.nodes[1], graph.modules)
    assert ("x" in found.aliases, found.writes, found.condition) == (shares, ("x",) if x._version else (), None)


@pytest.mark.parametrize(("target", "arguments"), CALLS, ids=lambda item: str(getattr(item, "__name__", item)))
def test_effects_are_what_the_op_does(target, arguments):
    assert_as_it_runs(one_call(target, arguments))


@pytest.mark.parametrize("target", [torch.sin, aten.sin.out])
def test_an_out_argument_is_written(target):
    assert_as_it_runs(one_call(target, (), lambda x: {"out": x}))


def test_inplace_as_a_keyword():
    assert_as_it_runs(one_call(F.silu, (), lambda x: {"inplace": True}))


def test_a_wait_is_its_collectives_result_and_an_unknown_op_is_unknown():
    def of(target):
        return effects(Node("result", "call_function", target, [Ref("x")]))

    assert of("_c10d_functional.wait_tensor.default").aliases == ("x",)
    assert of("_c10d_functional.all_reduce.default").aliases == ()
    assert of("_c10d_functional.all_reduce_.default").writes == ("x",)
    assert of("mylib.view.default") is None
