"""Compares the collectives of several ranks."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from fxlens.model import Bundle, Graph
from planners.facts.rank_programs import members_by_group, stages_of
from planners.findings import Gap, NotChecked, PassResult, Severity
from planners.ranks.collective_mismatch import Doubt, Fault, collective_mismatch
from planners.ranks.lanes import Lanes, RankResults, lanes_of
from planners.ranks.recorded import find_hangs
from planners.ranks.uncompared import SUBJECT, uncompared

_ONLY_COMPILED = (
    "Only compiled collectives were compared, not eager ones nor how often a graph ran. "
    "Add the flight recorders, which `fxlens run` saves."
)


def ranks_compared(details: Mapping[str, Any]) -> str | None:
    """Says what a verdict on the ranks rests on. `details` are those of the findings that span graphs."""
    if "ranks" in details:
        return str(details["ranks"].scope)
    return _ONLY_COMPILED if "sharding" in details else None


def check(graph: Graph) -> PassResult:
    """A recorder says nothing by itself, so all the work is in `compare_recorders`."""
    return PassResult(skipped=not (graph.run and graph.run.recorder))


def compare_recorders(bundle: Bundle, results: list[PassResult]) -> PassResult:
    """Finds hangs in what the ranks ran. What their compiled graphs show of the same fault becomes its evidence."""
    result = find_hangs(bundle)
    compiled = compare_ranks(replace(bundle, graphs=bundle.compiled_graphs)).findings if result.findings else []
    for finding in compiled:
        ranks = {bundle.graphs[at].rank for at in finding.graphs}
        if cause := next((each for each in result.findings if ranks.intersection(each.ranks)), None):
            cause.evidence.insert(-1, f"The compiled graphs differ too. {finding.message}")
            if not cause.nodes or bundle.graphs[cause.graphs[0]].run:
                cause.nodes, cause.subgraph = finding.nodes, finding.subgraph
                cause.graphs = list(dict.fromkeys([finding.graphs[0], *cause.graphs]))
            result.supersedes.append(finding)
    return result


def compare_ranks(bundle: Bundle) -> PassResult:
    if len({graph.rank for graph in bundle.graphs} - {None}) < 2:
        return PassResult(not_checked=list(uncompared(bundle, set())))
    stages = stages_of(bundle)
    members = members_by_group(stages)
    compared = {part.graph for stage in stages for parts in stage.by_rank.values() for part in parts}
    result = PassResult(details=RankResults([], compared) if stages else None)
    blamed: set[str | None] = set()
    for stage in stages:
        outcomes = list(collective_mismatch(stage, members))
        faults = [outcome for outcome in outcomes if isinstance(outcome, Fault)]
        faults.sort(key=lambda fault: fault.finding.severity.order)
        doubt = next((outcome for outcome in outcomes if isinstance(outcome, Doubt)), None)
        if doubt and not result.not_checked:
            result.not_checked = [NotChecked("sharding", doubt.reason, SUBJECT, Gap.NOT_COMPARED)]
        # A fault shows in every later stage too.
        fresh = [fault for fault in faults if not (fault.groups & blamed or (blamed and None in fault.groups))]
        for fault in fresh:
            is_error = fault.finding.severity is Severity.ERROR
            if is_error or not result.findings:
                result.findings.append(fault.finding)
            blamed |= fault.groups if is_error else set()
        lanes = lanes_of(stage, faults[0].marks if faults else doubt.marks if doubt else {})
        worst = faults[0].finding if faults else None
        result.details.stages.append(Lanes(stage.title, lanes, worst, doubt.reason if doubt else None))
    result.not_checked += uncompared(bundle, compared)
    return result
