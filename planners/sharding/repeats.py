"""Finds the nodes that do the same job in repeated layers, with no help from a solver's links."""

import re
from collections.abc import Hashable

from fxlens.model import Graph, Node
from planners.sharding.module_paths import is_part_of_layer

_INDEX = re.compile(r"(?<=[._])\d+(?=[._]|$)|^\d+(?=\.)")
_REACH = 3


def twin_groups(graph: Graph, nodes: list[Node]) -> list[list[Node]]:
    """Groups `nodes`. An input of a numbered layer goes by its name; any other node by what surrounds it."""
    groups: dict[Hashable, list[Node]] = {}
    colours: list[int] = []
    for node in nodes:
        key: Hashable
        if not node.reads and is_part_of_layer(node):
            key = _unnumbered_name(node), node.outputs[0].shape
        else:
            colours = colours or _colours(graph)
            key = colours[graph.index.position[node.name]]
        groups.setdefault(key, []).append(node)
    return [group for group in groups.values() if len(group) > 1]


def _colours(graph: Graph) -> list[int]:
    """Weisfeiler-Lehman refinement: equal colours mean equal ops and shapes for `_REACH` steps up and down."""
    producers, users = graph.index.predecessors, graph.index.successors
    colours = [hash(label_of(node)) for node in graph.nodes]
    for _ in range(_REACH):
        colour = colours.__getitem__
        colours = [
            hash((own, *map(colour, before), None, sum(map(colour, after))))
            for own, before, after in zip(colours, producers, users, strict=True)
        ]
    return colours


def label_of(node: Node) -> Hashable:
    shape = node.outputs[0].shape if node.outputs else None
    if node.reads:
        return node.target if node.op != "call_module" else None, shape, node.module and _INDEX.sub("#", node.module)
    return node.op, shape, _unnumbered_name(node)


def _unnumbered_name(node: Node) -> str:
    return _INDEX.sub("#", node.target if "." in node.target else node.name)
