"""The memory pass: the bytes alive at every node."""

from fxlens.model import Bundle, Graph
from planners.facts.placements import with_propagated_placements
from planners.findings import NotChecked, PassResult
from planners.memory.model import memory_profile, profile_or_reason, reordered
from planners.memory.runs.profile import run_memory
from planners.memory.timeline import mark_saved

__all__ = ["check", "check_bundle", "memory_profile", "reordered"]


def check(graph: Graph) -> PassResult:
    if graph.run:
        memory = run_memory(graph)
        return PassResult(details=memory, skipped=memory is None)
    profile, reason = profile_or_reason(with_propagated_placements(graph))
    return PassResult(details=profile) if profile else PassResult(not_checked=[NotChecked("memory", reason)])


def check_bundle(bundle: Bundle, results: list[PassResult]) -> PassResult:
    compiled = bundle.compiled_graphs
    mark_saved(compiled, [result.details for result in results[: len(compiled)]])
    return PassResult()
