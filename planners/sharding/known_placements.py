"""A graph with the placements that the sharding pass worked out written into it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from msgspec.structs import replace

from fxlens.model import Graph, Node

if TYPE_CHECKING:
    from planners.sharding.results import ShardingResults


def with_propagated_placements(graph: Graph) -> Graph:
    """Without an analysis at hand: where only the inputs have placements, the others follow from them."""
    values = [value for node in graph.nodes for value in node.outputs] if graph.kind == "fx" else []
    if not any(value.placements for value in values) or all(value.placements or not value.shape for value in values):
        return graph
    from planners import sharding

    return with_known_placements(graph, sharding.check(graph).details)


def with_known_placements(graph: Graph, details: ShardingResults | None) -> Graph:
    if not (placements := details and details.placements):
        return graph

    def filled(node: Node) -> Node:
        outputs = [replace(value, placements=value.placements or placements.get(value.name)) for value in node.outputs]
        return replace(node, outputs=outputs)

    return replace(graph, nodes=[filled(node) for node in graph.nodes])
