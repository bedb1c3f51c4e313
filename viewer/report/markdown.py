"""The analysis as Markdown, for a pull request or a job summary."""

import re
from collections.abc import Iterator

from fxlens.sizes import format_bytes
from viewer.report.outcome import Entry, Outcome
from viewer.report.wording import memory_summary, printable, some, source_line

_PER_RULE = 10
_PER_LIST = 12


def as_markdown(outcome: Outcome, everything: bool = False) -> str:
    """Text from an upload is always inside code, where a forge makes no link, mention or markup of it."""
    return "\n\n".join(_blocks(outcome, everything)) + "\n"


def _blocks(outcome: Outcome, everything: bool) -> Iterator[str]:
    limit = None if everything else _PER_LIST
    yield f"## fxlens: {outcome.summary()}"
    yield _span(": ".join(filter(None, [outcome.document.bundle.name, outcome.size()])))
    entries, more = outcome.leading_entries(None if everything else _PER_RULE)
    for entry in entries:
        yield f"### {entry.finding.severity.value.capitalize()}: {_span(entry.finding.rule)}"
        yield fence("text", list(_finding(outcome, entry, limit)))
    if more:
        yield f"And {', '.join(f'{times:,} more {_span(rule)}' for rule, times in more.items())}."

    positions, hidden = outcome.memory_graphs(limit)
    memory = [
        f"{outcome.labels[at]}: {memory_summary(outcome.graphs[at], profile)}"
        for at in positions
        if (profile := outcome.analysis.graphs[at].memory)
    ]
    for title, lines, unlisted in [
        ("Memory", memory, hidden),
        (f"Budget of {format_bytes(outcome.budget or 0)}", outcome.budget_lines(), 0),
        ("Notes", outcome.notes(), 0),
        ("Not checked", outcome.not_checked(), 0),
    ]:
        if lines:
            yield f"### {title}"
            yield "\n".join(f"- {line}" for line in _first([_span(line) for line in lines], limit, unlisted))
    yield f"Checked: {', '.join(outcome.checked()) or 'nothing in full'}."


def _finding(outcome: Outcome, entry: Entry, limit: int | None) -> Iterator[str]:
    finding = entry.finding
    yield finding.message
    yield ""
    yield f"graph: {' / '.join([outcome.where(entry.graphs), *finding.subgraph])}"
    if finding.nodes:
        yield f"nodes: {some(finding.nodes, limit or len(finding.nodes))}"
    if source := source_line(outcome.graphs[entry.graphs[0]], finding):
        yield f"source: {source}  {source.code or ''}".rstrip()
    yield from (f"- {line}" for line in _first(finding.evidence, limit))
    if finding.fix:
        yield from f"fix: {finding.fix}".splitlines()


def _first(lines: list[str], limit: int | None, unlisted: int = 0) -> list[str]:
    shown = lines[:limit]
    rest = unlisted + len(lines) - len(shown)
    return [*shown, f"and {rest:,} more"] if rest else shown


def _ticks(text: str, fewest: int) -> str:
    """More backticks than any run in `text`."""
    return "`" * max([fewest, *(len(run) + 1 for run in re.findall("`+", text))])


def _span(text: str) -> str:
    text = printable(text)
    ticks = _ticks(text, 1)
    return f"{ticks} {text} {ticks}" if "`" in text else f"`{text}`"


def fence(language: str, lines: list[str]) -> str:
    text = "\n".join(map(printable, lines))
    ticks = _ticks(text, 3)
    return f"{ticks}{language}\n{text}\n{ticks}"
