"""Finds the node of a compiled graph that issued a recorded collective."""

from pathlib import PurePath
from typing import NamedTuple

from fxlens.model import Bundle, Graph
from fxlens.model.graph import STAGES
from fxlens.model.recorders import Recorder
from planners.facts.collectives import Collective, collectives_of


class Place(NamedTuple):
    graph: int
    node: str
    subgraph: tuple[str, ...] = ()


def place_of(bundle: Bundle, graph: int, position: int) -> Place | None:
    """Returns the compiled node behind a recorder's entry, or else the entry's own node if the graph shows it."""
    run = bundle.graphs[graph]
    assert run.run and run.run.recorder
    recorder = run.run.recorder
    if recorder.operation(position).compiled and (place := _compiled_place(bundle, run.rank, recorder, position)):
        return place
    shown = position - recorder.first_node
    return Place(graph, run.nodes[shown].name) if 0 <= shown < len(run.nodes) else None


def _compiled_place(bundle: Bundle, rank: int | None, recorder: Recorder, position: int) -> Place | None:
    """Matches by op, group and size, since the recorder has the compiled function's frame but not the line."""
    operation = recorder.operation(position)
    callers = {frame.function for frame in operation.stack}
    files = {PurePath(frame.file).name for frame in operation.stack}
    found = []
    for at, graph in enumerate(bundle.graphs):
        if graph.run or graph.rank != rank or (graph.phase == "backward") != (operation.compiled == "backward"):
            continue
        if operation.compiled == "forward" and graph.function and callers and graph.function not in callers:
            continue
        if fitting := [each for each in collectives_of(graph) if _fits(each, recorder, position)]:
            found.append((_closeness(graph, files), graph.compile, at, fitting))
    if not found:
        return None
    closeness, compile, at, fitting = max(found, key=lambda each: each[0])
    if any(other == closeness and key.frame != compile.frame for other, key, *_ in found):
        return None  # Several functions could have issued it.
    # Each call of the graph issues all of its collectives, so those before this one say which of the equals it is.
    earlier = [
        each
        for each in map(recorder.operation, range(position))
        if (each.stack, each.compiled, each.group, each.op, each.elements, each.dtype)
        == (operation.stack, operation.compiled, operation.group, operation.op, operation.elements, operation.dtype)
    ]
    if len(fitting) > 1 and recorder.dropped != 0:
        return None
    collective = fitting[len(earlier) % len(fitting)]
    return Place(at, collective.node, collective.subgraph)


def _closeness(graph: Graph, files: set[str]) -> tuple[bool, bool, int]:
    """Prefers the last FX stage, which has both the order that ran and the user's lines."""
    is_same_file = any(node.source and PurePath(node.source.file).name in files for node in graph.nodes)
    return graph.kind == "fx", is_same_file, STAGES.index(graph.stage) if graph.stage in STAGES else -1


def _fits(collective: Collective, recorder: Recorder, position: int) -> bool:
    operation, signature = recorder.operation(position), collective.signature
    # Gloo does a reduce-scatter as an all-reduce.
    op = "all-reduce" if recorder.is_gloo and signature.op == "reduce-scatter" else signature.op
    if op != operation.op or collective.group not in (None, operation.group):
        return False
    if signature.dtypes and operation.dtype and "+".join(dict.fromkeys(signature.dtypes)) != operation.dtype:
        return False
    if signature.elements is None or operation.elements is None:
        return True
    return sum(signature.elements) * ((signature.group_size or 0) if op == "all-gather" else 1) in (
        0,
        operation.elements,
    )
