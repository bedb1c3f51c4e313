"""`fxlens diff`."""

import argparse
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from fxlens.errors import Unreadable
from fxlens.model.stages import Stages, keeps_names
from fxlens.wording import counted
from planners.findings import Finding
from planners.tools.diff import Diff, compare, pair_graphs
from viewer.cli.options import add_settings, chosen_graphs, open_document
from viewer.report.diff import change_names, peak_change, side_of
from viewer.service.document import Document
from viewer.text import printable
from viewer.text.phrases import graph_labels

_PER_KIND = 10


@dataclass
class _Comparison:
    before: Document
    after: Document
    diffs: dict[tuple[int, int], Diff]
    """By the positions of the two graphs."""
    only_before: list[str]
    only_after: list[str]

    @property
    def changed(self) -> bool:
        return bool(self.only_before or self.only_after) or not all(diff.is_empty for diff in self.diffs.values())


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("first", type=Path, metavar="A")
    parser.add_argument("second", type=Path, nargs="?", metavar="B", help="without it, the stages of A are compared")
    parser.add_argument("--from", dest="old", metavar="STAGE|N", help="the earlier graph: a stage, or a number from 1")
    parser.add_argument("--to", dest="new", metavar="STAGE|N", help="the later graph")
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument("--all", action="store_true", help="shorten no list")
    parser.add_argument("--exit-code", action="store_true", help="exit with 1 if anything changed")
    add_settings(parser)


def run(arguments: argparse.Namespace) -> int:
    found = _compare(arguments)
    if arguments.json:
        print(json.dumps(_as_json(found), indent=2))
    else:
        print("\n".join(map(printable, _lines(found, arguments))).rstrip())
    return int(arguments.exit_code and found.changed)


def _compare(arguments: argparse.Namespace) -> _Comparison:
    before = open_document([arguments.first], arguments)
    after = open_document([arguments.second], arguments) if arguments.second else before
    olds = chosen_graphs(before.bundle, "--from", arguments.old)
    news = chosen_graphs(after.bundle, "--to", arguments.new)
    pairs = _stage_pairs(before, olds, news, arguments) if after is before else _like_pairs(before, olds, after, news)
    if not pairs:
        cause = "it holds no two stages of one compile. Give a second file, or name two graphs with --from and --to."
        if after is not before:
            cause = f"none of its graphs has the stage of one in {arguments.second}. Choose two with --from and --to."
        raise Unreadable(str(arguments.first), cause)
    diffs = {(old, new): compare(side_of(before, old), side_of(after, new)) for old, new in pairs}
    if after is before or arguments.old or arguments.new:
        return _Comparison(before, after, diffs, [], [])
    paired_olds, paired_news = map(set, zip(*pairs, strict=True))
    return _Comparison(before, after, diffs, _unpaired(before, paired_olds), _unpaired(after, paired_news))


def _unpaired(document: Document, paired: set[int]) -> list[str]:
    return [label for at, label in enumerate(graph_labels(document.bundle)) if at not in paired]


def _like_pairs(before: Document, olds: list[int], after: Document, news: list[int]) -> list[tuple[int, int]]:
    graphs = [before.bundle.graphs[at] for at in olds], [after.bundle.graphs[at] for at in news]
    return [(olds[old], news[new]) for old, new in pair_graphs(*graphs)]


def _stage_pairs(
    document: Document, olds: list[int], news: list[int], arguments: argparse.Namespace
) -> list[tuple[int, int]]:
    """Pairs each chosen graph with the nearest chosen stage before it."""
    stages, graphs = Stages(document.bundle), document.bundle.graphs
    nearest = {new: next((at for at in stages.earlier(new) if at in olds), None) for new in news}
    pairs = [(old, new) for new, old in nearest.items() if old is not None]
    if arguments.old and arguments.new:
        return pairs or _like_pairs(document, olds, document, news)
    # Where a graph is traced anew nearly every node changes, which would drown the other steps.
    pairs = [(old, new) for old, new in pairs if graphs[old].kind == graphs[new].kind]
    return [(old, new) for old, new in pairs if keeps_names(graphs[old], graphs[new])] or pairs


def _lines(found: _Comparison, arguments: argparse.Namespace) -> Iterator[str]:
    old_labels, new_labels = graph_labels(found.before.bundle), graph_labels(found.after.bundle)
    for (old, new), diff in found.diffs.items():
        earlier, later = side_of(found.before, old), side_of(found.after, new)
        yield f"--- {old_labels[old]}, {counted(len(earlier.graph.nodes), 'node')}"
        yield f"+++ {new_labels[new]}, {counted(len(later.graph.nodes), 'node')}"
        yield from _diff_lines(diff, arguments.all)
        if peak := peak_change(earlier, later):
            yield peak
        yield ""
    yield from (f"Only in {arguments.first}: {label}" for label in found.only_before)
    yield from (f"Only in {arguments.second}: {label}" for label in found.only_after)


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


def _as_json(found: _Comparison) -> dict[str, Any]:
    return {
        "changed": found.changed,
        "graphs": [
            {"before": _graph_json(found.before, old), "after": _graph_json(found.after, new), **_diff_json(diff)}
            for (old, new), diff in found.diffs.items()
        ],
        "only_before": found.only_before,
        "only_after": found.only_after,
    }


def _graph_json(document: Document, position: int) -> dict[str, Any]:
    graph, memory = document.bundle.graphs[position], document.analysis.graphs[position].memory
    facts = {key: getattr(graph, key) for key in ("name", "kind", "stage", "phase", "rank", "after_pass")}
    sizes = {"peak_bytes": memory and memory.peak_bytes, "unknown_sizes": memory and memory.unknown_sizes}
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
    }
