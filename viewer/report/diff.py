"""What the terminal and the page both say about a diff."""

from collections.abc import Iterator

from fxlens.model.sizes import format_bytes
from fxlens.wording import listed
from planners.memory.runs.difference import PeakDifference
from planners.tools.diff import Change, Side
from viewer.service.document import Document
from viewer.text.phrases import signed_bytes
from viewer.text.runs import run_headline


def side_of(document: Document, position: int) -> Side:
    return Side(document.bundle.graphs[position], document.analysis.graphs[position])


def change_names(change: Change) -> str:
    """Returns a changed node's later name, and its earlier one where that differs."""
    names = listed(change.after or change.before)
    if len(change.before) == len(change.after) == 1 and change.before != change.after:
        names += f" (was {change.before[0]})"
    return f"{names} in {'/'.join(change.subgraph)}" if change.subgraph else names


def run_peak_change(peak: PeakDifference) -> str:
    change = signed_bytes(peak.after - peak.before) if peak.after != peak.before else "unchanged"
    return f"Peak of the run: {format_bytes(peak.before)} → {format_bytes(peak.after)} ({change})"


def run_peak_lines(before: Side, after: Side, peak: PeakDifference, limit: int | None) -> Iterator[str]:
    """Says how each run's peak was got, and then what makes the difference."""
    yield run_peak_change(peak)
    for sign, side in (("-", before), ("+", after)):
        if side.analysis and (memory := side.analysis.run_memory):
            yield f"  {sign} {run_headline(side.graph, memory)}"
    for title, rows in (("category", peak.by_category), ("module", peak.by_module), ("line", peak.by_line)):
        if any(row.name for row in rows):
            yield f"At the peak, by {title}:"
            for row in rows[:limit]:
                sizes = f"{format_bytes(row.before)} → {format_bytes(row.after)}"
                yield f"  {signed_bytes(row.change):>11}  {row.name or f'no recorded {title}'} ({sizes})"
            if rest := rows[len(rows[:limit]) :]:
                yield f"  {signed_bytes(sum(row.change for row in rest)):>11}  in {len(rest):,} more; --all lists them"


def peak_change(before: Side, after: Side) -> str | None:
    old, new = (side.analysis and side.analysis.memory for side in (before, after))
    if not old or not new:
        return None
    was, now = (f"{'at least ' if side.unknown_sizes else ''}{format_bytes(side.peak_bytes)}" for side in (old, new))
    if old.unknown_sizes or new.unknown_sizes:
        return f"Peak memory: {was} → {now}"
    growth = new.peak_bytes - old.peak_bytes
    return f"Peak memory: {was} → {now} ({signed_bytes(growth)})" if growth else f"Peak memory: {now}, unchanged"
