"""The memory pass: the bytes alive at every node."""

from fxlens.model import Bundle, Graph
from planners.findings import NotChecked, PassResult
from planners.memory.model import memory_profile, profile_or_reason, reordered
from planners.memory.training import mark_saved

__all__ = ["check", "check_bundle", "memory_profile", "reordered", "with_propagated_placements"]


def check(graph: Graph) -> PassResult:
    profile, reason = profile_or_reason(with_propagated_placements(graph))
    return PassResult(figures=profile) if profile else PassResult(not_checked=[NotChecked("memory", reason)])


def check_bundle(bundle: Bundle, results: list[PassResult]) -> PassResult:
    mark_saved(bundle.graphs, [result.figures for result in results])
    return PassResult()


def with_propagated_placements(graph: Graph) -> Graph:
    """Where only the inputs have placements, the others follow from them."""
    values = [value for node in graph.nodes for value in node.outputs] if graph.kind == "fx" else []
    if not any(value.placements for value in values) or all(value.placements or not value.shape for value in values):
        return graph
    from planners import sharding
    from planners.analysis import GraphAnalysis
    from planners.known_placements import with_known_placements

    figures = sharding.check(graph).figures
    return with_known_placements(graph, GraphAnalysis(figures={"sharding": figures}))
