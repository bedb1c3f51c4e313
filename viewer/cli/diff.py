"""`fxlens diff`."""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from fxlens.wording import counted
from planners.findings import Finding
from planners.memory.runs.difference import PeakDifference
from planners.tools.diff import Diff
from viewer import api
from viewer.cli.options import add_settings, settings_from
from viewer.report.diff import change_names, peak_change, run_peak_lines, side_of
from viewer.report.outcome import Outcome
from viewer.service.document import Document
from viewer.text import printable
from viewer.text.phrases import first_lines, graph_labels

_PER_KIND = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("first", type=Path, metavar="A", help="the earlier file, folder or archive")
    parser.add_argument(
        "second", type=Path, nargs="?", metavar="B", help="the later one; without it, the stages of A are compared"
    )
    parser.add_argument("--from", dest="old", metavar="STAGE|N", help="the earlier graph: a stage, or a number from 1")
    parser.add_argument("--to", dest="new", metavar="STAGE|N", help="the later graph, named in the same way")
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument("--all", action="store_true", help="do not shorten lists")
    parser.add_argument("--exit-code", action="store_true", help="exit with 1 if anything changed")
    add_settings(parser)


def run(arguments: argparse.Namespace) -> int:
    settings = settings_from(arguments)
    found = api.diff(
        arguments.first, arguments.second, settings=settings, from_graph=arguments.old, to_graph=arguments.new
    )
    if arguments.json:
        print(json.dumps(_as_json(found), indent=2))
    else:
        print("\n".join(map(printable, _lines(found, arguments))).rstrip())
    return int(arguments.exit_code and found.changed)


def _lines(found: api.Comparison, arguments: argparse.Namespace) -> Iterator[str]:
    old_labels, new_labels = graph_labels(found.before.bundle), graph_labels(found.after.bundle)
    files = [f"{path}: " if arguments.second else "" for path in (arguments.first, arguments.second)]
    for (old, new), diff in found.diffs.items():
        earlier, later = side_of(found.before, old), side_of(found.after, new)
        yield f"--- {files[0]}{old_labels[old]}, {counted(len(earlier.graph.nodes), 'node')}"
        yield f"+++ {files[1]}{new_labels[new]}, {counted(len(later.graph.nodes), 'node')}"
        if diff.peak:
            yield from run_peak_lines(earlier, later, diff.peak, None if arguments.all else _PER_KIND)
        yield from _diff_lines(diff, arguments.all)
        if peak := peak_change(earlier, later):
            yield peak
        yield ""
    yield from (f"Only in {arguments.first}: {label}" for label in found.only_before)
    yield from (f"Only in {arguments.second}: {label}" for label in found.only_after)
    for file, lines in zip(files, _incomplete(found), strict=True):
        yield from (f"Incomplete: {file}{line}" for line in first_lines(lines, None if arguments.all else _PER_KIND))


def _incomplete(found: api.Comparison) -> tuple[list[str], list[str]]:
    """Says what was not read or checked in each file, since a node or a finding there may only seem to be gone."""
    before, after = (Outcome(side, side.analysis).incomplete() for side in (found.before, found.after))
    return before, [] if found.after is found.before else after


def _diff_lines(diff: Diff, everything: bool) -> Iterator[str]:
    yield diff.summary[0].upper() + diff.summary[1:] + "."
    yield from diff.notes
    for kind, total in diff.counts.items():
        shown = [change for change in diff.changes if change.kind == kind][: None if everything else _PER_KIND]
        yield from (f"  {kind:<9}  {change_names(change)}: {change.detail}" for change in shown)
        if total > len(shown):
            yield f"  {kind:<9}  ... and {total - len(shown):,} more; --all lists them"
    for word, findings in (("New", diff.appeared), ("Gone", diff.vanished)):
        shown_findings = findings[: None if everything else _PER_KIND]
        yield from (f"{word}: {found.severity.value} [{found.rule}] {found.message}" for found in shown_findings)
        if len(findings) > len(shown_findings):
            yield f"{word}: ... and {len(findings) - len(shown_findings):,} more; --all lists them"


def _as_json(found: api.Comparison) -> dict[str, Any]:
    return {
        "changed": found.changed,
        "graphs": [
            {"before": _graph_json(found.before, old), "after": _graph_json(found.after, new), **_diff_json(diff)}
            for (old, new), diff in found.diffs.items()
        ],
        "only_before": found.only_before,
        "only_after": found.only_after,
        "incomplete": dict(zip(("before", "after"), _incomplete(found), strict=True)),
    }


def _graph_json(document: Document, position: int) -> dict[str, Any]:
    graph, memory = document.bundle.graphs[position], document.analysis.graphs[position].memory
    facts = {key: getattr(graph, key) for key in ("name", "kind", "stage", "phase", "rank", "after_pass")}
    sizes = {"peak_bytes": memory and memory.peak_bytes, "unknown_sizes": memory and memory.unknown_sizes}
    if run := document.analysis.graphs[position].run_memory:
        sizes = {"peak_bytes": run.peak.bytes, "unknown_sizes": 0}
        facts |= {"covers": run.covers, "method": run.method, "lower_bound": run.caveat}
    return {"index": position, **facts, "nodes": len(graph.nodes), **sizes}


def _diff_json(diff: Diff) -> dict[str, Any]:
    def brief(finding: Finding) -> dict[str, Any]:
        return {key: getattr(finding, key) for key in ("rule", "severity", "nodes", "message", "subgraph")}

    return {
        "matched": diff.matched,
        "counts": diff.counts,
        "changes": msgspec.to_builtins(diff.changes),
        "findings": {"appeared": list(map(brief, diff.appeared)), "vanished": list(map(brief, diff.vanished))},
        "notes": diff.notes,
        **({"at_peak": _peak_json(diff.peak)} if diff.peak else {}),
    }


def _peak_json(peak: PeakDifference) -> dict[str, Any]:
    tables = {"category": peak.by_category, "module": peak.by_module, "line": peak.by_line}
    return {
        f"by_{title}": [{title: name, "before_bytes": before, "after_bytes": after} for name, before, after in rows]
        for title, rows in tables.items()
    }
