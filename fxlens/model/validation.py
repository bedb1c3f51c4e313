"""What passes and the page may take for granted about a graph, whichever file it came from.

A graph may still be broken in the ways that fxlens exists to find: cycles, misplaced nodes, dangling reads.
"""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from fxlens import limits
from fxlens.errors import Unreadable
from fxlens.model import Call, Graph, Node, Seq, Value

_CONTAINERS = frozenset({Seq, Call, Node, Value})


def validate(graph: Graph, source: str) -> int:
    """Raises `Unreadable`, naming `source`, or returns the number of nodes with those of the subgraphs."""
    deepest = limits.NESTING.value
    count = 0
    level = [graph]
    for _ in range(deepest + 1):
        for body in level:
            count += len(body.nodes)
            limits.NODES.check(source, count)
            _settle_results(body, source)
            _check_names(body, source)
            _check_run(body, source)
            if any(step.action in ("view", "reuse", "pick") and not step.uses for step in body.wrapper):
                raise Unreadable(source, "a step of the generated code does not say whose storage it takes.")
            if body.run and body.run.recorder and not body.run.recorder.is_consistent():
                raise Unreadable(source, "an entry of a flight recorder refers to one that is not there.")
            if _nests_deeper(body, deepest):
                raise limits.NESTING.refusal(source)
        level = [inner for body in level for inner in body.subgraphs.values()]
        if not level:
            return count
    raise limits.NESTING.refusal(source)


def _check_names(graph: Graph, source: str) -> None:
    nodes = [node.name for node in graph.nodes]
    # The result of an FX node has the node's name.
    values = [value.name for node in graph.nodes for value in node.outputs] if graph.kind != "fx" else []
    for what, names in (("nodes", nodes), ("values", values)):
        distinct = set(names)
        if "" in distinct:
            raise Unreadable(source, f"one of the graph's {what} has no name.")
        if len(distinct) < len(names):
            [(name, times)] = Counter(names).most_common(1)
            raise Unreadable(source, f"{times} {what} of one graph are named {name[:80]!r}.")


def _check_run(graph: Graph, source: str) -> None:
    if (run := graph.run) is None:
        return
    nodes, count = range(len(graph.nodes)), len(run.allocations)
    for index, made in enumerate(run.allocations):
        is_placed = (made.node is None or made.node in nodes) and (made.last_node is None or made.last_node in nodes)
        if made.bytes < 0 or not is_placed or not (made.freed_before is None or index < made.freed_before <= count):
            raise Unreadable(source, f"allocation {index:,} of the run has an impossible size or lifetime.")


def _settle_results(graph: Graph, source: str) -> None:
    """Gives an unknown result to each FX node for which the file lists none."""
    for node in graph.nodes if graph.kind == "fx" else ():
        if not node.outputs and node.op != "output":
            node.outputs = [Value(node.name)]
        elif node.outputs and (len(node.outputs) > 1 or node.outputs[0].name != node.name):
            raise Unreadable(source, f"the FX node {node.name[:80]!r} must have one result, named as the node.")


def _nests_deeper(graph: Graph, deepest: int) -> bool:
    level: list[Any] = [*graph.nodes, *graph.inputs]
    level += [arg for module in graph.modules.values() for arg in module.attributes.values()]
    for _ in range(deepest + 1):
        level = _containers_in(level)
        if not level:
            return False
    return True


def _containers_in(level: Iterable[Any]) -> list[Any]:
    inside: list[Any] = []
    for part in level:
        kind = type(part)
        if kind is Seq or kind is Value:
            inside += part.items
        elif kind is Node or kind is Call:
            inside += part.args
            if part.kwargs:
                inside += part.kwargs.values()
            if kind is Node:
                inside += part.members
                for value in part.outputs:
                    if value.items:
                        inside.append(value)
    return [part for part in inside if type(part) in _CONTAINERS and (type(part) is not Value or part.items)]
