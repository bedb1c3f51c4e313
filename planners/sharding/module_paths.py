"""Which module, and which numbered layer, a node belongs to."""

import re

from fxlens.model import Graph, Node

_DYNAMO_INPUT = re.compile(r"_modules_(.+)_(?:parameters|buffers)_\w+$")
_LAYER = re.compile(r"^(.*?(?:^|\.)\d+)(?:\.|$)")


def layer_of(node: Node) -> str | None:
    """`layers.3` for a node of `layers.3.attention.wq`."""
    found = _LAYER.match(_path_of(node) or "")
    return found[1] if found else None


def is_part_of_layer(node: Node) -> bool:
    """False for the bare items of a Sequential, which are numbered but need not be alike."""
    return layer_of(node) not in (None, _path_of(node))


def module_near(graph: Graph, node: Node) -> str | None:
    """Text names no module, but a redistribution sits beside the op whose parameter does."""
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
    """The module that a node belongs to, or that owns an input."""
    if node.op == "get_attr" or (node.op == "placeholder" and "." in node.target):
        return node.target.rpartition(".")[0] or None
    return _module_in_name(node) or node.module


def _module_in_name(node: Node) -> str | None:
    """Dynamo spells a parameter's path in its name: `l_self_modules_layers_modules_0_parameters_weight_`."""
    found = _DYNAMO_INPUT.search(node.name) if node.op == "placeholder" else None
    return found[1].replace("_modules_", ".") if found else None
