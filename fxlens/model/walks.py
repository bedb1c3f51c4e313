"""Walks into the bodies of higher-order ops. A path is the keys that lead from a graph to one of them."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from fxlens.model.arguments import Ref
from fxlens.model.graph import Graph, Node, ValueKind
from fxlens.model.scheduler import is_constant

_BODY_ARGUMENTS = {
    **dict.fromkeys(["while_loop", "while_loop_stack_output", "autograd_function_apply"], (0, 1)),
    **dict.fromkeys(["invoke_subgraph", "invoke_quant", "map_impl", "scan", "associative_scan", "wrap"], (0,)),
    **dict.fromkeys(["tag_activation_checkpoint", "wrap_activation_checkpoint", "hints_wrapper"], (0,)),
    "cond": (1, 2),
    "wrap_with_set_grad_enabled": (1,),
    "wrap_with_autocast": (4,),
}
"""Which arguments of each higher-order op are bodies."""


def with_subgraphs(graph: Graph) -> Iterator[tuple[tuple[str, ...], Graph]]:
    """Yields the graph and every body inside it, each with the keys that lead to it."""
    waiting: list[tuple[tuple[str, ...], Graph]] = [((), graph)]
    while waiting:
        path, body = waiting.pop()
        yield path, body
        waiting += [((*path, key), inner) for key, inner in reversed(body.subgraphs.items())]


def missing_bodies(graph: Graph) -> list[str]:
    """Names the bodies that higher-order ops call and that the graph does not hold, as `gm.code` never does."""
    missing = []
    for _, body in with_subgraphs(graph):
        for node in (node for node in body.nodes if node.target.startswith("higher_order.")):
            places = _BODY_ARGUMENTS.get(node.target.removeprefix("higher_order."), ())
            for arg in (node.args[at] for at in places if at < len(node.args)):
                called = body.index.node(arg.name) if isinstance(arg, Ref) and arg.name in body.index.position else None
                if called and called.op == "get_attr" and called.target not in body.subgraphs:
                    missing.append(called.target)
    return list(dict.fromkeys(missing))


def subgraph_at(graph: Graph, path: Iterable[str]) -> Graph:
    for key in path:
        graph = graph.subgraphs[key]
    return graph


def deepest_subgraph(graph: Graph, keys: Iterable[str]) -> tuple[Graph, tuple[str, ...]]:
    """Follows a path that may be out of date as far as it goes, and returns the graph and the keys that led there."""
    path = []
    for key in keys:
        if key not in graph.subgraphs:
            break
        graph = graph.subgraphs[key]
        path.append(key)
    return graph, tuple(path)


def bodies_with_facts(graph: Graph) -> Iterator[tuple[tuple[str, ...], Graph]]:
    """Yields what `with_subgraphs` does, but each body carries what only the outer graph records."""
    for path, body in with_subgraphs(graph):
        facts = {name: getattr(graph, name) for name in ("rank", "declarations", "from_inductor")}
        yield path, replace(body, **facts) if path else body


def body_operands(body: Graph) -> list[str]:
    """Returns the inputs of a scheduler graph's body that its caller hands it as tensors, in order."""
    return [value.name for value in body.inputs if value.kind is not ValueKind.OTHER and not is_constant(value)]


def members_of(node: Node) -> Iterator[Node]:
    """Yields the unfused nodes inside a fused one, however deeply they are grouped."""
    waiting = node.members[::-1]
    while waiting:
        member = waiting.pop()
        if member.members:
            waiting += member.members[::-1]
        else:
            yield member


def unfused(node: Node) -> list[Node]:
    """Returns a node's members, or the node itself if it has none."""
    return list(members_of(node)) if node.members else [node]


def with_members(node: Node) -> list[Node]:
    return [node, *members_of(node)]
