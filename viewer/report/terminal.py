"""The analysis as `fxlens check` prints it."""

from collections.abc import Iterator

from fxlens.sizes import format_bytes
from viewer.report.outcome import Entry, Outcome
from viewer.report.wording import memory_summary, printable, some, source_line

_PER_RULE = 10
_PER_LIST = 12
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
    limit = None if everything else _PER_LIST
    name = outcome.document.bundle.name
    yield "heading", f"{name}: {outcome.size()}" if name else outcome.size()
    entries, more = outcome.leading_entries(None if everything else _PER_RULE)
    for entry in entries:
        yield _GAP
        yield from _finding(outcome, entry, limit)
    if more:
        yield _GAP
        yield (
            "faint",
            f"... and {', '.join(f'{times:,} more {rule}' for rule, times in more.items())}; --all lists them",
        )

    positions, hidden = outcome.memory_graphs(limit)
    memory = [
        (f"{outcome.labels[at]}: " if len(outcome.graphs) > 1 else "") + memory_summary(outcome.graphs[at], profile)
        for at in positions
        if (profile := outcome.analysis.graphs[at].memory)
    ]
    yield from _section("Memory", memory, limit, hidden)
    yield from _section(f"Budget of {format_bytes(outcome.budget or 0)}", outcome.budget_lines(), limit)
    yield from _section("Notes", outcome.notes(), limit)
    yield from _section("Not checked", outcome.not_checked(), limit)
    yield _GAP
    yield "", f"Checked: {', '.join(outcome.checked()) or 'nothing in full'}"
    yield "error" if outcome.failed else "heading", outcome.summary()


def _finding(outcome: Outcome, entry: Entry, limit: int | None) -> Iterator[_Line]:
    finding = entry.finding
    yield finding.severity.value, f"{finding.severity.value} [{finding.rule}] {finding.message}"
    if len(outcome.graphs) > 1:
        yield "faint", f"  graph: {outcome.where(entry.graphs)}"
    if finding.nodes:
        inside = f" (in {'/'.join(finding.subgraph)})" if finding.subgraph else ""
        yield "faint", f"  nodes: {some(finding.nodes, limit or len(finding.nodes))}{inside}"
    if source := source_line(outcome.graphs[entry.graphs[0]], finding):
        yield "faint", f"  source: {source}  {source.code or ''}".rstrip()
    yield from _items([f"- {line}" for line in finding.evidence], limit)
    for at, line in enumerate(finding.fix.splitlines()):
        yield "", f"  {'    ' if at else 'fix:'} {line}"


def _section(title: str, lines: list[str], limit: int | None, hidden: int = 0) -> Iterator[_Line]:
    if lines:
        yield _GAP
        yield "heading", title
        yield from _items(lines, limit, hidden)


def _items(lines: list[str], limit: int | None, hidden: int = 0) -> Iterator[_Line]:
    shown = lines[:limit]
    for line in shown:
        yield "", f"  {line}"
    if rest := hidden + len(lines) - len(shown):
        yield "faint", f"  ... and {rest:,} more; --all lists them"
