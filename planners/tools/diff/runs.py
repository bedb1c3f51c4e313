"""Compares runs in linear time: what is alive at their peaks, and how often each module ran each op."""

from collections import Counter

from fxlens.model import Graph
from fxlens.wording import counted
from planners.memory.runs.difference import peak_difference
from planners.tools.diff.changes import Change, Diff, Side

_MOST_MATCHED = 3_000
"""Every step of a run repeats the same nodes, which makes matching them by structure slow."""


def can_match_nodes(graph: Graph) -> bool:
    """Only a recorded step has the edges that matching needs."""
    return graph.run is None or (graph.run.source == "steps" and len(graph.nodes) <= _MOST_MATCHED)


def count_changes(before: Graph, after: Graph) -> Diff:
    (old, old_names), (new, new_names) = _op_counts(before), _op_counts(after)
    diff = Diff(matched=(old & new).total())
    for kind, excess in (("added", new - old), ("removed", old - new)):
        for key, _ in excess.most_common():
            module, target = key
            what = f"{target} in {module}" if module else target
            detail = f"{what} ran {counted(new[key], 'time')}, and {old[key]:,} before"
            names = ([], [new_names[key]]) if kind == "added" else ([old_names[key]], [])
            diff.changes.append(Change(kind, *names, detail))
    diff.by_counts = True
    return diff


def _op_counts(graph: Graph) -> tuple[Counter[tuple[str | None, str]], dict[tuple[str | None, str], str]]:
    ran = [node for node in graph.nodes if node.op not in ("placeholder", "output")]
    return Counter((node.module, node.target) for node in ran), {(node.module, node.target): node.name for node in ran}


def add_run_changes(diff: Diff, before: Side, after: Side) -> None:
    """Adds the difference at the peak. Findings are matched by rule, since two runs fail at different nodes."""
    if before.analysis is None or after.analysis is None:
        return
    if (old := before.analysis.run_memory) and (new := after.analysis.run_memory):
        diff.peak = peak_difference(old, new)
    was, now = before.analysis.findings, after.analysis.findings
    old_rules, new_rules = ({finding.rule for finding in findings} for findings in (was, now))
    diff.appeared = [finding for finding in now if finding.rule not in old_rules]
    diff.vanished = [finding for finding in was if finding.rule not in new_rules]
