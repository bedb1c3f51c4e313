"""The list of findings, and of what was not checked."""

from collections import defaultdict

from fxlens.model.notes import typed
from fxlens.wording import counted, listed, without_flags
from planners import plugins
from planners.completeness import Omission, other_notes, shortfall
from planners.facts.rank_programs import ranks_in_words
from planners.findings import Finding, Severity
from planners.memory.runs.profile import finished_steps
from planners.ranks import ranks_compared
from viewer.text import shorten
from viewer.text.graph_titles import SIGNS, graph_titles, tally
from viewer.ui.kit.context import Context
from viewer.ui.kit.tree import Tree, capped, draw_tree, tag
from viewer.ui.review.page import expected_findings

_PAGE = 60
_FAULTS = {
    "dependency": "cycles or ordering faults",
    "sharding": "sharding faults",
    "ranks": "hang in the recorded collectives",
    "streams": "stream races or missing syncs",
    "devices": "device mismatches",
    "workspace": "workspace faults",
    plugins.PASS_NAME: "faults that the plug-ins look for",
}
"""What each pass looks for. The memory pass only measures."""


def draw_findings_pane(context: Context, complete: bool) -> None:
    """Draws the list of findings. `complete` says that every pass has run."""
    findings, expected = context.findings, expected_findings(context)
    keys = list(findings)
    start = keys.index(context.view.finding) // _PAGE * _PAGE if context.view.finding in findings else 0
    rows = [_row(context, key, findings[key], key in expected) for key in keys[start : start + _PAGE]]
    if start:
        rows.insert(0, tag("button.link", f"{start:,} before these", click={"type": "finding", "key": keys[start - 1]}))
    if later := keys[start + _PAGE :]:
        rows.append(tag("button.link", f"{len(later):,} more", click={"type": "finding", "key": later[0]}))
    notes = typed([*context.document.bundle.notes, *context.outer_graph.notes])
    coverage = []
    if complete:
        omitted = context.document.omissions()
        coverage = [*_incomplete(context, omitted), *_coverage(context, is_complete=not omitted)]
        notes = other_notes(notes, omitted)
    sections = [tag("h3", "Findings"), *rows, *coverage, *_elsewhere(context)]
    if notes:
        sections += [tag("h3", "About the file"), *capped((tag("p.soft", note) for note in notes), len(notes), 20)]
    draw_tree(context, tag("div.fx-pane.fx-findings", *sections), "findings")


def _row(context: Context, key: str, finding: Finding, expected: bool) -> Tree:
    where = ", ".join(finding.nodes) if len(finding.nodes) < 3 else counted(len(finding.nodes), "node")
    where += f" in {finding.subgraph[-1]}" if finding.subgraph else ""
    if finding.ranks:
        where = " · ".join(filter(None, (ranks_in_words(finding.ranks), where)))
    return tag(
        "button.finding",
        tag(f"b.{finding.severity}", f"{SIGNS[finding.severity]} {finding.rule}"),
        tag("span.chip", "expected") if expected else None,
        tag("span.where", shorten(where, 60)),
        tag("span.summary", finding.message[:240]),
        click={"type": "finding", "key": key},
        current=key == context.view.finding,
    )


def _incomplete(context: Context, omitted: list[Omission]) -> list[Tree]:
    """Says what was not read or compared, in the place where a complete result has its green tick."""
    if not omitted:
        return []
    titles = graph_titles(context.document.bundle)

    def line(each: Omission) -> Tree:
        is_here = not each.graphs or context.view.graph in each.graphs
        place = "" if is_here else f"In {listed([titles[at] for at in each.graphs], 2)}: "
        return tag("p.soft", f"{place}{each.reason}")

    headline = tag("p.warning.incomplete", tag("b", f"{SIGNS[Severity.WARNING]} Incomplete: {shortfall(omitted)}"))
    return [headline, *capped(map(line, omitted), len(omitted), 10)]


def _coverage(context: Context, is_complete: bool) -> list[Tree]:
    gaps = (*context.analysis.not_checked, *context.document.analysis.spanning.not_checked)
    reasons = defaultdict(list)
    for entry in (entry for entry in gaps if not entry.hides_fault):
        reasons[entry.pass_name, entry.subject].append(without_flags(entry.reason))
    run = context.outer_graph.run
    steps = finished_steps(run) if run and context.analysis.run_memory else None
    if steps is not None and steps < 2:
        reasons["memory", "growth from step to step"].append("That needs two optimizer steps.")
    rows: list[Tree] = []
    passes = [name for name in context.document.analysis.passes if name not in context.analysis.skipped]
    if not passes:
        rows.append(tag("p.soft", "No rule applies to this run."))
    if run and run.source == "memory_snapshot" and not run.failed_request:
        rows.append(tag("p", "This snapshot does not end in an out-of-memory error."))
    if checked := [name for name in passes if all(name != gap.pass_name for gap in gaps)]:
        faults = not is_complete or any(finding.severity is not Severity.INFO for finding in context.findings.values())
        absent = [_FAULTS[name] for name in checked if name in _FAULTS]
        if steps is not None and steps > 1 and "memory" in checked:
            absent.insert(0, f"memory growth over {counted(steps, 'step')}")
        if faults or not absent:
            rows.append(tag("p.soft", f"Checked: {', '.join(checked)}"))
        else:
            rows.append(tag("p.clean", f"✓ No {'; no '.join(absent)}"))
    if compared := ranks_compared(context.document.analysis.spanning.details):
        rows.append(tag("p.soft", compared))
    for (name, subject), texts in reasons.items():
        extent = "Partly" if not subject and _got_somewhere(context, name) else "Not"
        summary = tag("summary", f"{extent} checked: {subject or name}")
        rows.append(tag("details.unchecked", summary, *(tag("p", text) for text in texts)))
    return rows


def _got_somewhere(context: Context, pass_name: str) -> bool:
    """Whether a pass checked anything. The sharding pass has results even for a graph without placements."""
    details = context.analysis.details.get(pass_name)
    return details is not None and bool(getattr(details, "checked_ops", True))


def _elsewhere(context: Context) -> list[Tree]:
    document = context.document
    others = [
        (at, result.findings)
        for at, result in enumerate(document.analysis.graphs)
        if at != context.view.graph and tally(result.findings)
    ]
    titles = graph_titles(document.bundle) if others else []
    links = (
        tag(
            "button.link.row",
            f"{titles[at]}: {tally(findings)}",
            click={"type": "graph", "graph": at},
        )
        for at, findings in others
    )
    return [tag("h3", "In other graphs"), *capped(links, len(others))] if others else []
