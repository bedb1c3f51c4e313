"""Compares the collectives of several ranks."""

from fxlens.model import Bundle
from planners.findings import NotChecked, PassResult, Severity
from planners.sharding.ranks.collective_mismatch import collective_mismatch
from planners.sharding.ranks.collectives import collectives_of
from planners.sharding.ranks.lanes import RankFigures, lanes_of
from planners.sharding.ranks.programs import members_by_group, stages_of

_NO_RANKS = (
    "Several files hold collectives, but none says which rank it is from, so they were not compared. "
    "Upload logs with their [rank0]: prefixes, or the folder that `fxlens run` writes under torchrun."
)


def compare_ranks(bundle: Bundle) -> PassResult:
    if len({graph.rank for graph in bundle.graphs} - {None}) < 2:
        return PassResult(not_checked=[NotChecked("sharding", _NO_RANKS)] if _may_be_ranks(bundle) else [])
    stages = stages_of(bundle)
    members = members_by_group(stages)
    result = PassResult(figures=RankFigures([]) if stages else None)
    blamed: set[str | None] = set()
    for stage in stages:
        faults = []
        for outcome in collective_mismatch(stage, members):
            if isinstance(outcome, NotChecked):
                result.not_checked = result.not_checked or [outcome]
            else:
                faults.append(outcome)
        # A fault shows in every later stage too.
        fresh = [fault for fault in faults if not (fault.groups & blamed or (blamed and None in fault.groups))]
        for fault in fresh:
            is_error = fault.finding.severity is Severity.ERROR
            if is_error or not result.findings:
                result.findings.append(fault.finding)
            blamed |= fault.groups if is_error else set()
        marks, message = (faults[0].marks, faults[0].finding.message) if faults else ({}, None)
        result.figures.stages.append(lanes_of(stage, marks, message))
    return result


def _may_be_ranks(bundle: Bundle) -> bool:
    files: dict[tuple[str, str | None, str | None], set[str | None]] = {}
    for graph in bundle.graphs if len({graph.file for graph in bundle.graphs}) > 1 else ():
        if graph.rank is None and graph.compile_id is None and collectives_of(graph):
            files.setdefault((graph.kind, graph.stage, graph.phase), set()).add(graph.file)
    return any(len(names) > 1 for names in files.values())
