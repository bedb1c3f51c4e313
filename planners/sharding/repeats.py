"""Finds the nodes that do the same job in repeated layers, with no help from a solver's links."""

import re
from collections.abc import Hashable

from fxlens.model import Graph, Node

_DYNAMO_INPUT = re.compile(r"_modules_(.+)_(?:parameters|buffers)_\w+$")
_LAYER = re.compile(r"^(.*?(?:^|\.)\d+)(?:\.|$)")
_INDEX = re.compile(r"(?<=[._])\d+(?=[._]|$)|^\d+(?=\.)")
_REACH = 3


def layer_of(node: Node) -> str | None:
    """Returns a node's layer, such as `layers.3` for a node of `layers.3.attention.wq`."""
    found = _LAYER.match(_path_of(node) or "")
    return found[1] if found else None


def is_part_of_layer(node: Node) -> bool:
    """Whether a node is inside a layer. The bare items of a Sequential are numbered, but need not be alike."""
    return layer_of(node) not in (None, _path_of(node))


def module_near(graph: Graph, node: Node) -> str | None:
    """Returns a node's module, or a neighbour's.

    Printed text names no module, but a redistribution sits beside an op whose parameter does.
    """
    if node.module:
        return node.module
    index, nodes = graph.index, graph.nodes
    at = index.position[node.name]
    for near in (at, *index.predecessors[at][:2], *index.successors[at][:2]):
        for before in index.predecessors[near][:4]:
            if module := _module_in_name(nodes[before]):
                return module
    return None


def _path_of(node: Node) -> str | None:
    """Returns the path of the module that a node belongs to, or that owns an input."""
    if node.op == "get_attr" or (node.op == "placeholder" and "." in node.target):
        return node.target.rpartition(".")[0] or None
    return _module_in_name(node) or node.module


def _module_in_name(node: Node) -> str | None:
    """Reads the module from a Dynamo input's name, such as `l_self_modules_layers_modules_0_parameters_weight_`."""
    found = _DYNAMO_INPUT.search(node.name) if node.op == "placeholder" else None
    return found[1].replace("_modules_", ".") if found else None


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
    """Colours nodes by Weisfeiler-Lehman refinement.

    Equal colours mean equal ops and shapes for `_REACH` steps up and down.
    """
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
