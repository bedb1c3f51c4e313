import pytest
import torch

from tests.viewer.graphs import chain, decoder, exported
from viewer.canvas.search import NodeSearch


def shape_of(node):
    return tuple(getattr(node.meta.get("val"), "shape", ()))


def module_of(node):
    return list(node.meta.get("nn_module_stack", {"": ("",)}).values())[-1][0]


@pytest.mark.parametrize(
    ("query", "wanted"),
    [
        ("op:softmax", lambda node: "softmax" in str(node.target)),
        (r"name:^matmul_1\d$", lambda node: node.name in {f"matmul_1{digit}" for digit in range(10)}),
        ("shape:[2, 4, 64, 64]", lambda node: shape_of(node) == (2, 4, 64, 64)),
        ("dtype:int64", lambda node: getattr(node.meta.get("val"), "dtype", None) == torch.int64),
        (r"module:layers\.3\.mlp\. op:linear", lambda node: module_of(node).startswith("layers.3.mlp.")),
        ("source:.triu(1", lambda node: node.name in ("full", "triu")),
        ("layers.11 matmul", lambda node: module_of(node).startswith("layers.11") and "matmul" in node.name),
        ("op: softmax  layers.11", lambda node: module_of(node).startswith("layers.11") and "softmax" in node.name),
        ("[2, 4, 64, 64] op:matmul", lambda node: shape_of(node) == (2, 4, 64, 64) and "matmul" in node.name),
        ("op:matmul shape:[2, 4, 64, 64", lambda node: shape_of(node) == (2, 4, 64, 64) and "matmul" in node.name),
        ("RSQRT op:rsqrt", lambda node: node.target is torch.ops.aten.rsqrt.default),
    ],
)
def test_hits_are_the_nodes_that_fx_describes_so(query, wanted):
    expected = [at for at, node in enumerate(exported().graph.nodes) if wanted(node)]
    assert expected
    assert NodeSearch(decoder(), {}).find(query) == expected


def test_quotes_keep_words_together():
    graph = chain(2)
    graph.nodes[0].module, graph.nodes[1].module = "left right", "right left"
    search = NodeSearch(graph, {})
    assert (search.find("left right"), search.find('"left right"'), search.find("op:")) == ([0, 1], [0], [])


def test_a_placement_is_found_as_it_is_spelled():
    assert NodeSearch(chain(4), {"n2": ("R", "S(0)"), "n3": ("S(1)",)}).find("placement:S(0)") == [2]


def test_a_pattern_that_backtracks_for_ever_elsewhere_ends():
    graph = chain(2)
    graph.nodes[0].module, graph.nodes[1].module = "a" * 200 + "!", "aaa"
    assert NodeSearch(graph, {}).find("module:^(a+)+$") == [1]
