"""A graph with the placements that the sharding pass worked out written into it."""

from msgspec.structs import replace

from fxlens.model import Graph, Node
from planners.analysis import GraphAnalysis


def with_known_placements(graph: Graph, analysis: GraphAnalysis | None) -> Graph:
    figures = analysis.figures.get("sharding") if analysis else None
    placements: dict[str, tuple[str, ...]] = figures.placements if figures else {}
    if not placements:
        return graph

    def filled(node: Node) -> Node:
        outputs = [replace(value, placements=value.placements or placements.get(value.name)) for value in node.outputs]
        return replace(node, outputs=outputs)

    return replace(graph, nodes=[filled(node) for node in graph.nodes])
