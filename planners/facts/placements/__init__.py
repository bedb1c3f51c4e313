"""The placements of a graph's values: those that it records, and those that DTensor derives from them."""

from typing import Protocol

from msgspec.structs import replace

from fxlens.model import Graph, Node
from fxlens.model.sharding import Placements
from planners.facts import once_per_graph
from planners.facts.placements.meshes import Meshes
from planners.facts.placements.plan_walk import is_plan, propagate_plan
from planners.facts.placements.verdicts import Propagation
from planners.facts.placements.walk import propagate


class _HasPlacements(Protocol):
    placements: dict[str, Placements]


@once_per_graph
def propagation_of(graph: Graph) -> Propagation | None:
    """What DTensor makes of each node, without the graph's subgraphs. None for a graph with no placements."""
    if not _is_sharded(graph):
        return None
    graph = replace(graph)  # A copy, so that the cached result does not keep its own key alive.
    meshes = Meshes(graph)
    return propagate_plan(graph, meshes) if is_plan(graph) else propagate(graph, meshes)


def derived_placements(graph: Graph) -> dict[str, Placements]:
    """By value: the placements that the graph does not record and that follow from its inputs'."""
    if (found := propagation_of(graph)) is None:
        return {}
    recorded = {value.name for _, value in found.meshes.placed}
    return {name: words for name, words in found.known.placements.items() if name not in recorded}


def with_propagated_placements(graph: Graph) -> Graph:
    """The graph with its derived placements written into it, if only some of its tensors record theirs."""
    values = [value for node in graph.nodes for value in node.outputs] if graph.kind == "fx" else []
    if not any(value.placements for value in values) or all(value.placements or not value.shape for value in values):
        return graph
    return _with_placements(graph, derived_placements(graph))


def with_known_placements(graph: Graph, details: _HasPlacements | None) -> Graph:
    """The graph with the placements of a finished analysis, which may have run in another process."""
    return _with_placements(graph, details.placements if details else {})


def _with_placements(graph: Graph, placements: dict[str, Placements]) -> Graph:
    def filled(node: Node) -> Node:
        outputs = [replace(value, placements=value.placements or placements.get(value.name)) for value in node.outputs]
        return replace(node, outputs=outputs)

    return replace(graph, nodes=[filled(node) for node in graph.nodes]) if placements else graph


def _is_sharded(graph: Graph) -> bool:
    """Plain loops, since this is all that is done for most graphs, before their first drawing."""
    for node in graph.nodes:
        if node.sharding:
            return True
        for value in node.outputs:
            if value.placements or (value.items and any(part.placements for part in value.items)):
                return True
    return False
