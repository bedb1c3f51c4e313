"""The analysis as Markdown, for a pull request or a job summary."""

import re
from collections.abc import Iterator

from fxlens.wording import listed
from viewer.report.outcome import ENTRIES_PER_RULE, LINES_PER_LIST, Entry, Outcome
from viewer.text import printable
from viewer.text.phrases import finding_places, first_lines


def as_markdown(outcome: Outcome, everything: bool = False) -> str:
    """Formats the outcome as Markdown. Text from an upload is always code, so it makes no link, mention or markup."""
    return "\n\n".join(_blocks(outcome, everything)) + "\n"


def _blocks(outcome: Outcome, everything: bool) -> Iterator[str]:
    limit = None if everything else LINES_PER_LIST
    yield f"## fxlens: {outcome.summary()}"
    yield _span(": ".join(filter(None, [outcome.document.bundle.name, outcome.size()])))
    entries, more = outcome.leading_entries(None if everything else ENTRIES_PER_RULE)
    for entry in entries:
        yield f"### {entry.finding.severity.value.capitalize()}: {_span(entry.finding.rule)}"
        yield fence("text", list(_finding(outcome, entry, limit)))
    if more:
        yield f"And {', '.join(f'{times:,} more {_span(rule)}' for rule, times in more.items())}."
    for title, lines, unlisted in outcome.sections(limit):
        yield f"### {title}"
        yield "\n".join(f"- {line}" for line in first_lines([_span(line) for line in lines], limit, unlisted))
    yield f"Checked: {outcome.checked()}."


def _finding(outcome: Outcome, entry: Entry, limit: int | None) -> Iterator[str]:
    finding = entry.finding
    yield finding.message
    yield ""
    yield f"graph: {' / '.join([outcome.where(entry.graphs), *finding.subgraph])}"
    if finding.nodes:
        yield f"nodes: {listed(finding.nodes, (limit or len(finding.nodes)) + 1)}"
    for label, place in finding_places(outcome.graphs[entry.graphs[0]], finding, limit):
        yield f"{label}: {place}"
    yield from (f"- {line}" for line in first_lines(finding.evidence, limit))
    if finding.fix:
        yield from f"fix: {finding.fix}".splitlines()


def _ticks(text: str, fewest: int) -> str:
    """Returns a run of backticks that is longer than any in `text`."""
    return "`" * max([fewest, *(len(run) + 1 for run in re.findall("`+", text))])


def _span(text: str) -> str:
    text = printable(text)
    ticks = _ticks(text, 1)
    return f"{ticks} {text} {ticks}" if "`" in text else f"`{text}`"


def fence(language: str, lines: list[str]) -> str:
    text = "\n".join(map(printable, lines))
    ticks = _ticks(text, 3)
    return f"{ticks}{language}\n{text}\n{ticks}"
