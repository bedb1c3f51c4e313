import pickle

import networkx as nx
import pytest
import torch
from torch.distributed.tensor import Partial, Replicate, Shard

from fxlens.errors import Unreadable
from fxlens.model import Edge, EdgeKind, Mesh, Ref, Seq
from planners.memory import memory_profile
from tests.fxlens.readers.fx.graphs import example, read, structure


def load(digraph):
    return read(pickle.dumps(digraph))


@pytest.mark.parametrize("kind", [nx.DiGraph, nx.MultiDiGraph])
def test_an_fx_graph(kind):
    gm, _ = example("aten")
    digraph = kind()
    for node in gm.graph.nodes:
        digraph.add_node(node.name, op=node.op, target=str(node.target))
        digraph.add_edges_from((producer.name, node.name) for producer in node.all_input_nodes)
    graph = load(digraph)
    assert (graph.kind, structure(graph)) == ("fx", structure(gm))


def test_a_scheduler_graph_with_sizes_and_edge_kinds():
    digraph = nx.MultiDiGraph(stage="post_fusion")
    digraph.add_node("x", op="input", bytes=400)
    digraph.add_node("op0", bytes=1000)
    digraph.add_node("op1", shape=torch.Size([5, 10]), dtype=torch.float32)
    digraph.add_node("op2", bytes=30, output=True)
    nx.add_path(digraph, ["x", "op0", "op1", "op2"])
    digraph.add_edge("op0", "op2", kind="weak")
    graph = load(digraph)
    assert (graph.kind, graph.stage, graph.outputs) == ("scheduler", "post_fusion", ["op2"])
    assert graph.nodes[2].reads == [Edge("op1"), Edge("op0", EdgeKind.WEAK, keeps_alive=False)]
    assert memory_profile(graph).peak_bytes == 1000 + 200


def test_placements_mesh_and_arguments():
    digraph = nx.DiGraph(mesh={"dp": 2, "pp": 2, "tp": 4})
    digraph.add_node("x", op="placeholder", placements=[Shard(1), Replicate(), Partial("max")])
    digraph.add_node("y", op="call_function", target="aten.sum.dim_IntList", args=("x", [0]), placements="S(0)RR")
    digraph.add_edge("x", "y")
    graph = load(digraph)
    assert graph.mesh == Mesh((2, 2, 4), ("dp", "pp", "tp"))
    assert [value.placements for value in graph.index.values.values()] == [("S(1)", "R", "P(max)"), ("S(0)", "R", "R")]
    assert graph.nodes[1].args == [Ref("x"), Seq([0])]


def test_bare_edges_imply_no_order():
    graph = load(nx.DiGraph([(2, 3), (1, 2), (3, 4), (4, 3)]))
    assert [node.name for node in graph.nodes] == ["1", "2", "3", "4"]


def test_a_missing_node_leaves_its_readers_dangling():
    digraph = nx.DiGraph([("gone", "op0")])
    digraph.nodes["gone"]["missing"] = True
    assert structure(load(digraph)) == [["op0", "SchedulerNode", ["gone"]]]


@pytest.mark.parametrize(
    "attribute", [{"shape": 3}, {"dtype": "real"}, {"bytes": -1}, {"placements": "Q"}, {"output": "yes"}]
)
def test_a_wrong_attribute_is_named(attribute):
    digraph = nx.DiGraph()
    digraph.add_node("op0", **attribute)
    with pytest.raises(Unreadable, match=f"'{next(iter(attribute))}' of node op0"):
        load(digraph)


def test_a_flag_may_be_0_or_1():
    digraph = nx.DiGraph([("op0", "op1")])
    nx.set_node_attributes(digraph, {"op0": 0, "op1": 1}, "output")
    assert load(digraph).outputs == ["op1"]


def test_dims_that_are_no_dict_are_refused():
    with pytest.raises(Unreadable, match="'dims' of the graph"):
        load(nx.DiGraph([("op0", "op1")], dims=[("s0", 8)]))


def test_an_undirected_graph_is_refused():
    with pytest.raises(Unreadable, match="undirected"):
        load(nx.path_graph(3))
