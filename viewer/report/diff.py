"""What the terminal and the page both say about a diff."""

from fxlens.model.sizes import format_bytes
from fxlens.wording import listed
from planners.tools.diff import Change, Side
from viewer.service.document import Document


def side_of(document: Document, position: int) -> Side:
    return Side(document.bundle.graphs[position], document.analysis.graphs[position])


def change_names(change: Change) -> str:
    """Returns a changed node's later name, and its earlier one where that differs."""
    names = listed(change.after or change.before)
    if len(change.before) == len(change.after) == 1 and change.before != change.after:
        names += f" (was {change.before[0]})"
    return f"{names} in {'/'.join(change.subgraph)}" if change.subgraph else names


def peak_change(before: Side, after: Side) -> str | None:
    old, new = (side.analysis and side.analysis.memory for side in (before, after))
    if not old or not new:
        return None
    was, now = (f"{'at least ' if side.unknown_sizes else ''}{format_bytes(side.peak_bytes)}" for side in (old, new))
    if old.unknown_sizes or new.unknown_sizes:
        return f"Peak memory: {was} → {now}"
    growth = new.peak_bytes - old.peak_bytes
    return (
        f"Peak memory: {was} → {now} ({'+' * (growth > 0)}{format_bytes(growth)})"
        if growth
        else f"Peak memory: {now}, unchanged"
    )
