"""The memory pass: the bytes alive at every node."""

from fxlens.model import Bundle, Graph
from planners.facts.placements import with_propagated_placements
from planners.findings import NotChecked, PassResult, run_rules
from planners.memory.model import memory_profile, profile_or_reason, reordered
from planners.memory.runs.profile import run_memory
from planners.memory.timeline import mark_saved

__all__ = ["check", "check_bundle", "memory_profile", "reordered"]

_RUN_RULES = "planners.memory.runs"


def check(graph: Graph) -> PassResult:
    if graph.run:
        return _check_run(graph)
    profile, reason = profile_or_reason(with_propagated_placements(graph))
    return PassResult(details=profile) if profile else PassResult(not_checked=[NotChecked("memory", reason)])


def _check_run(graph: Graph) -> PassResult:
    memory = run_memory(graph)
    result = run_rules(_RUN_RULES, graph=graph, **({"memory": memory} if memory else {}))
    result.details, result.skipped = memory, memory is None and not result.findings
    return result


def check_bundle(bundle: Bundle, results: list[PassResult]) -> PassResult:
    compiled = bundle.compiled_graphs
    mark_saved(compiled, [result.details for result in results[: len(compiled)]])
    memories = [result.details if graph.run else None for graph, result in zip(bundle.graphs, results, strict=True)]
    return run_rules(_RUN_RULES, bundle=bundle, memories=memories) if any(memories) else PassResult()
