"""The list of what changed."""

from collections.abc import Iterator

from planners.diff import Change
from viewer.diff_wording import change_names
from viewer.page.tree import Tree, tag
from viewer.panels.diff.panes import Panes
from viewer.text import shorten

_PER_KIND = 40


def change_rows(panes: Panes, heading: str) -> Iterator[Tree]:
    diff, (old, new) = panes.diff, panes.selection
    yield tag("div.row", tag("b", heading))
    yield from (tag("div.row.soft", note) for note in diff.notes)
    for word, style, findings in (("New", "error", diff.appeared), ("Gone", "clean", diff.vanished)):
        for found in findings[:3]:
            yield tag("div.row", tag(f"span.{style}", f"{word}: {found.rule}. "), found.message)
        yield tag("div.row.soft", f"and {len(findings) - 3:,} more") if len(findings) > 3 else None

    def is_selected(change: Change) -> bool:
        return not change.subgraph and (new in change.after or old in change.before)

    rows, shown = [], dict.fromkeys(diff.counts, 0)
    for number, change in enumerate(diff.changes):
        if shown[change.kind] < _PER_KIND or (is_selected(change) and shown[change.kind] < 2 * _PER_KIND):
            shown[change.kind] += 1
            cells = (tag("td", shorten(text, 90)) for text in (change.kind, change_names(change), change.detail))
            rows.append(tag("tr", *cells, click={"change": number}, current=is_selected(change)))
    if rows:
        yield tag("div.scroll.fitted.low", tag("table", tag("tbody", *rows)))
    if rest := len(diff.changes) - len(rows):
        yield tag("div.soft", f"{rest:,} more show when their node is selected. fxlens diff --all lists every one.")
