"""Replaces each `control_deps` wrapper by the one op inside it, at the same position and under the same name."""

from collections.abc import Iterator

from msgspec.structs import replace

from fxlens.model import Arg, Edge, Graph, Node, Ref, Seq, ValueKind, references
from fxlens.model.arguments import map_references
from fxlens.ops.kinds import CONTROL_DEPS, is_stream_op
from planners.facts.aliasing import picked_item


def unwrapped(graph: Graph) -> Graph:
    nodes: list[Node] = []
    results: dict[str, list[Arg]] = {}
    for node in graph.nodes:
        item = picked_item(node)
        if node.target == CONTROL_DEPS and (opened := _opened(graph, node)):
            node, returned = opened
            if isinstance(returned, Seq):
                results[node.name] = returned.items
        elif item is not None and 0 <= item < len(passed := results.get(node.reads[0].value, [])):
            node = _calling(node, "aten.alias.default", [passed[item]], {})
        nodes.append(node)
    return replace(graph, nodes=nodes)


def opened_bodies(graph: Graph, opened: Graph) -> Iterator[str]:
    """Yields the keys of the subgraphs whose one op now stands in `opened`."""
    for node, inner in zip(graph.nodes, opened.nodes, strict=True) if graph.subgraphs else ():
        if node.target == CONTROL_DEPS and inner is not node:
            yield _body_key(graph, node)


def _body_key(graph: Graph, wrapper: Node) -> str:
    holder = graph.index.position.get(next(references(wrapper.args[1:2]), ""))
    return "" if holder is None else graph.nodes[holder].target


def _opened(graph: Graph, wrapper: Node) -> tuple[Node, Arg] | None:
    """Returns the inner call and what the wrapper returns, both in the outer graph's names."""
    body = graph.subgraphs.get(_body_key(graph, wrapper))
    calls = [node for node in body.nodes if node.op.startswith("call_")] if body else []
    if not body or len(calls) != 1:
        return None
    (call,) = calls
    inputs = [node.name for node in body.nodes if node.op == "placeholder"]
    outer = dict(zip(inputs, wrapper.args[2:], strict=False)) | {call.name: Ref(wrapper.name)}

    def renamed(arg: Arg) -> Arg:
        return map_references(arg, lambda ref: outer.get(ref.name))

    kwargs = {key: renamed(arg) for key, arg in call.kwargs.items()}
    inner = _calling(wrapper, call.target, list(map(renamed, call.args)), kwargs)
    returned = renamed(body.nodes[-1].args[0]) if body.nodes[-1].op == "output" and body.nodes[-1].args else None
    if isinstance(returned, Seq):
        inner.outputs = [replace(value, name=wrapper.name) for value in call.outputs]
        if is_stream_op(call.target):
            inner.outputs = [replace(value, kind=ValueKind.OTHER) for value in inner.outputs]
    return inner, returned


def _calling(node: Node, target: str, args: list[Arg], kwargs: dict[str, Arg]) -> Node:
    reads = [Edge(name) for name in dict.fromkeys(references([*args, *kwargs.values()]))]
    return replace(node, target=target, args=args, kwargs=kwargs, reads=reads)
