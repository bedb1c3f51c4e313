"""Real transformer graphs for the canvas's tests, large ones made of copies of their nodes, and their folds."""

from functools import cache

import torch
from msgspec.structs import replace

from benchmarks.transformer_files import Decoder
from fxlens.capturing.live import bundle_of
from fxlens.model import Edge, Graph, Node, Value
from viewer.canvas import scope
from viewer.canvas.folding import Group
from viewer.canvas.picture import folded_inputs

LAYERS = 14


@cache
def exported():
    return torch.export.export(Decoder(LAYERS).eval(), (torch.zeros(2, 64, dtype=torch.long),))


def decoder():
    return bundle_of(exported()).graphs[0]


def without_module_paths(graph):
    return replace(graph, nodes=[replace(node, module=None, source=None) for node in graph.nodes])


def chain(length, closed=False):
    def node(at):
        reads = [Edge(f"n{(at - 1) % length}")] if at or closed else []
        return Node(
            f"n{at}", "call_function", f"aten.op{at * at % 101}.default", reads=reads, outputs=[Value(f"n{at}")]
        )

    return Graph("chain", "fx", [node(at) for at in range(length)])


def fold(graph):
    return scope.whole(graph, folded_inputs(graph))


def groups(group):
    for part in group.parts:
        if isinstance(part, Group):
            yield part
            yield from groups(part)
