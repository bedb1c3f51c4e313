"""The open graph beside another stage, another upload or an earlier revision."""

import streamlit as st

from planners.diff import compare
from viewer import worker
from viewer.charts.diff import curves_figure
from viewer.charts.style import PLAIN_CHART
from viewer.components import mount
from viewer.diff_wording import peak_change, side_of
from viewer.document import Document
from viewer.page.context import Context
from viewer.page.tree import tag
from viewer.panels.diff.baseline import choose_baseline
from viewer.panels.diff.listing import change_rows
from viewer.panels.diff.panes import Panes


def applies(context: Context) -> bool:
    return True


def draw(context: Context) -> None:
    if baseline := choose_baseline(context):
        draw_diff(context, *baseline)


def draw_diff(context: Context, before_document: Document, before_position: int) -> None:
    """What changed from that graph to the open one: the list, both drawings with one selection, both memory curves."""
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
