"""The analysis as `fxlens check` prints it."""

from collections.abc import Iterator

from fxlens.wording import listed
from viewer.report.outcome import ENTRIES_PER_RULE, LINES_PER_LIST, Entry, Outcome
from viewer.text import printable
from viewer.text.phrases import finding_places

_STYLES = {"error": "1;31", "warning": "1;33", "info": "1;36", "heading": "1", "faint": "2"}

_Line = tuple[str, str]
"""A key of `_STYLES` or nothing, and the text."""
_GAP: _Line = ("", "")


def as_text(outcome: Outcome, everything: bool = False, colour: bool = False) -> str:
    lines = ((style, printable(text)) for style, text in _lines(outcome, everything))
    return "".join(
        f"\x1b[{_STYLES[style]}m{text}\x1b[0m\n" if colour and style else f"{text}\n" for style, text in lines
    )


def _lines(outcome: Outcome, everything: bool) -> Iterator[_Line]:
    limit = None if everything else LINES_PER_LIST
    name = outcome.document.bundle.name
    yield "heading", f"{name}: {outcome.size()}" if name else outcome.size()
    entries, more = outcome.leading_entries(None if everything else ENTRIES_PER_RULE)
    for entry in entries:
        yield _GAP
        yield from _finding(outcome, entry, limit)
    if more:
        yield _GAP
        rest = ", ".join(f"{times:,} more {rule}" for rule, times in more.items())
        yield "faint", f"... and {rest}; --all lists them"
    for title, lines, unlisted in outcome.sections(limit):
        yield _GAP
        yield "heading", title
        yield from _items(lines, limit, unlisted)
    yield _GAP
    yield "", f"Checked: {outcome.checked()}"
    yield "error" if outcome.failed else "heading" if outcome.complete else "warning", outcome.summary()


def _finding(outcome: Outcome, entry: Entry, limit: int | None) -> Iterator[_Line]:
    finding = entry.finding
    yield finding.severity.value, f"{finding.severity.value} [{finding.rule}] {finding.message}"
    if len(outcome.graphs) > 1:
        yield "faint", f"  graph: {outcome.where(entry.graphs)}"
    if finding.nodes:
        inside = f" (in {'/'.join(finding.subgraph)})" if finding.subgraph else ""
        yield "faint", f"  nodes: {listed(finding.nodes, (limit or len(finding.nodes)) + 1)}{inside}"
    for label, place in finding_places(outcome.graphs[entry.graphs[0]], finding, limit):
        yield "faint", f"  {label}: {place}"
    yield from _items([f"- {line}" for line in finding.evidence], limit)
    for at, line in enumerate(finding.fix.splitlines()):
        yield "", f"  {'    ' if at else 'fix:'} {line}"


def _items(lines: list[str], limit: int | None, unlisted: int = 0) -> Iterator[_Line]:
    shown = lines[:limit]
    for line in shown:
        yield "", f"  {line}"
    if rest := unlisted + len(lines) - len(shown):
        yield "faint", f"  ... and {rest:,} more; --all lists them"
