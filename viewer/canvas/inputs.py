"""Which inputs are drawn inside the op that uses them, and not as boxes of their own."""

from fxlens.model import Graph, Node

_MOST_BOXED_INPUTS = 6


def folded_inputs(graph: Graph) -> frozenset[int]:
    """Parameters and constants; and all inputs of unknown role, where there are too many to be arguments."""
    inputs = [(at, node) for at, node in enumerate(graph.nodes) if node.op in ("placeholder", "get_attr")]
    boxed = [at for at, node in inputs if not _is_constant(node)]
    if len(boxed) > _MOST_BOXED_INPUTS:
        boxed = [at for at, node in inputs if node.role in ("argument", "tangent")]
    if len(boxed) > _MOST_BOXED_INPUTS:
        boxed = []
    users = graph.index.successors
    return frozenset(at for at, node in inputs if users[at] and not node.reads).difference(boxed)


def _is_constant(node: Node) -> bool:
    return node.op == "get_attr" or node.role in ("parameter", "buffer", "constant")
