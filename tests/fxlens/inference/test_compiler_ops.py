"""Higher-order ops, collectives and Inductor's own ops, against what PyTorch itself makes of them."""

import operator
import subprocess
import sys

import pytest
import torch
import torch.distributed._functional_collectives
from torch._higher_order_ops import scan
from torch._higher_order_ops.map import map as map_rows
from torch._prims.rng_prims import run_and_save_rng_state, run_with_rng_state
from torch.nn.attention.flex_attention import BlockMask, flex_attention

import fxlens
from fxlens.inference import with_input_shapes
from fxlens.model import Bundle
from tests.fxlens.inference.graphs import code, flag, inferred
from tests.fxlens.readers.fx.graphs import read, recorded_tensors, tensor_facts, value_facts


@torch.compiler.nested_compile_region
def layer(x):
    return x.sin().sum(-1)


BLOCKS = torch.ones(1, 1, 1, dtype=torch.int32), torch.zeros(1, 1, 1, 1, dtype=torch.int32)
MASK = BlockMask.from_kv_blocks(*BLOCKS, seq_lengths=(4, 4))
HIGHER_ORDER = {
    "map_impl": lambda x: map_rows(lambda row, scale: (row.sum(0) * scale, row.argmax()), x, x.mean()),
    "scan": lambda x: scan(lambda total, row: (total + row, row.sum(-1)), torch.zeros(x.shape[1:]), x),
    "associative_scan": lambda x: torch.ops.higher_order.associative_scan(lambda a, b: [a + b], [x], ()),
    "flex_attention": lambda x: flex_attention(x, x, x[..., :8], lambda score, *_: score * 2, MASK).sum(-1),
    "invoke_subgraph": lambda x: layer(x) + layer(x.cos()),
}


def bare(gm):
    graph = read(gm.code)
    graph.subgraphs = {target: bare(body) for target, body in gm.named_children()}
    return graph


@pytest.mark.parametrize("op", HIGHER_ORDER)
def test_a_higher_order_op_gets_the_shapes_that_dynamo_recorded(op):
    seen = []

    def backend(gm, inputs):
        seen.append((bare(gm), flag(inputs), {name: tensor_facts(x) for name, x in recorded_tensors(gm).items()}))
        return gm.forward

    torch.compile(HIGHER_ORDER[op], backend=backend, fullgraph=True, dynamic=False)(torch.randn(3, 2, 4, 16))
    [(graph, inputs, recorded)] = seen
    assert f"higher_order.{op}" in [node.target for node in graph.nodes]
    [graph] = with_input_shapes(Bundle([graph]), inputs).graphs
    assert graph.notes == []
    assert {name: value_facts(graph.index.values[name], {}) for name in recorded} == recorded


@pytest.mark.parametrize(
    ("op", "args"),
    [
        ("all_reduce", ("sum", "0")),
        ("all_reduce_", ("sum", "0")),
        ("broadcast", (0, "0")),
        ("all_gather_into_tensor", (4, "0")),
        ("reduce_scatter_tensor", ("sum", 4, "0")),
        ("all_to_all_single", ([1, 2, 3, 4], [2, 2, 2, 2], "0")),
        ("all_gather_into_tensor_coalesced", (4, "0")),
        ("reduce_scatter_tensor_coalesced", ("sum", 4, "0")),
    ],
)
def test_a_collective_gets_the_shape_of_its_meta_kernel(op, args):
    is_list, x = op.endswith("coalesced"), torch.empty(8, 3, device="meta")
    wanted = getattr(torch.ops._c10d_functional, op)([x] if is_list else x, *args)
    call = f"torch.ops._c10d_functional.{op}.default({'[x]' if is_list else 'x'}, {repr(args)[1:-1]})"
    wait = "done = torch.ops._c10d_functional.wait_tensor.default(sent)"
    lines = [f"all = {call}", "sent = all[0]"] if is_list else [f"sent = {call}"]
    values = inferred(code(*lines, wait), "f32[8,3]").index.values
    assert value_facts(values["done"], {}) == tensor_facts(wanted[0] if is_list else wanted)
    assert values["done"].storage == values["sent"].storage
    assert (values["sent"].storage == "x") == op.endswith("_")


@pytest.mark.parametrize("printer", [lambda gm: gm.code, lambda gm: str(gm.graph)])
def test_a_random_op_that_checkpointing_runs_twice(printer):
    graph, dropout = torch.fx.Graph(), torch.ops.aten.native_dropout.default
    x = graph.placeholder("x")
    first = graph.call_function(run_and_save_rng_state, (dropout, x, 0.5, True))
    state = graph.call_function(operator.getitem, (first, 0))
    again = graph.call_function(run_with_rng_state, (state, dropout, x, 0.5, True))
    graph.output((state, graph.call_function(operator.getitem, (again, 1))))
    gm = torch.fx.GraphModule({}, graph)
    values = inferred(read(printer(gm)), "f32[3,5]").index.values
    found = [value_facts(values[name], {}) for name in ("getitem", "getitem_1")]
    assert found == [tensor_facts(result) for result in gm(torch.ones(3, 5))]


def test_inductor_runs_a_view_of_a_channels_last_input_as_a_reshape():
    graph = code("flat = torch.ops.aten.view.default(x, [6, 16])")
    assert inferred(graph, "f32[2,3,4,4][48,1,12,3]").index.values["flat"].shape is None
    graph.from_inductor = True
    assert inferred(graph, "f32[2,3,4,4][48,1,12,3]").index.values["flat"].shape == (6, 16)


def test_one_of_inductors_ops_in_a_subgraph_of_a_fresh_process(tmp_path):
    graph = code("body = self.body", "y = torch.ops.higher_order.wrap(body, x)")
    graph.subgraphs = {"body": code("y = torch.ops.prims.fma.default(x, x, x)")}
    fxlens.save(graph, path := tmp_path / "graph.fxl")
    script = """
import sys, fxlens.inference
(graph,) = fxlens.inference.with_input_shapes(fxlens.load(sys.argv[1]), "f32[2,3]").graphs
print(graph.subgraphs["body"].index.values["y"].shape)
"""
    done = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True, check=True)
    assert done.stdout == "(2, 3)\n"
