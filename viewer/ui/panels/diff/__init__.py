"""The open graph beside another stage, another upload or an earlier revision."""

from collections.abc import Iterator

import streamlit as st

from planners.tools.diff import Change, compare
from viewer.charts.comparisons import curves_figure
from viewer.charts.style import PLAIN_CHART
from viewer.report.diff import change_names, peak_change, side_of
from viewer.service import worker
from viewer.service.document import Document
from viewer.text import shorten
from viewer.ui.kit.components import mount
from viewer.ui.kit.context import Context
from viewer.ui.kit.tree import Tree, tag
from viewer.ui.panels.diff.baseline import choose_baseline
from viewer.ui.panels.diff.panes import Panes


def applies(context: Context) -> bool:
    return True


def draw(context: Context) -> None:
    if baseline := choose_baseline(context):
        draw_diff(context, *baseline)


def draw_diff(context: Context, before_document: Document, before_position: int) -> None:
    """Draws what changed from an earlier graph to the open one: the list, both drawings and both memory curves."""
    before, after = side_of(before_document, before_position), side_of(context.document, context.view.graph)
    key = ("diff", before_position, context.document, context.view.graph)
    with st.spinner("Comparing"):
        diff = before_document.cached(key, lambda: worker.call(compare, before, after))
    panes = Panes(context, before_document, before.graph, diff, key)
    changes, left, right = st.columns([4, 3, 3], gap="small")
    with changes:
        heading = ". ".join(filter(None, [diff.summary[0].upper() + diff.summary[1:], peak_change(before, after)]))
        mount("fxlensTree", tag("div.fx-listing", *change_rows(panes, heading)), "diff_changes", panes.on_row)
    with left.container(gap="xxsmall"):
        panes.draw(is_before=True)
    with right.container(gap="xxsmall"):
        panes.draw(is_before=False)
    if before.analysis and before.analysis.memory and after.analysis and after.analysis.memory:
        sides = [("Before", before.graph, before.analysis.memory), ("After", after.graph, after.analysis.memory)]
        figure = before_document.cached((key, "curves", context.dark), lambda: curves_figure(sides, context.dark))
        changes.plotly_chart(
            figure, key="diff_curves", on_select=panes.on_plot, selection_mode="points", theme=None, config=PLAIN_CHART
        )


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
