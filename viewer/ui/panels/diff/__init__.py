"""The open graph beside another stage, another upload or an earlier revision."""

from collections.abc import Iterator

import streamlit as st

from planners.completeness import shortfall
from planners.tools.diff import compare
from viewer.charts.comparisons import curves_figure
from viewer.report.diff import change_names, peak_change, side_of
from viewer.service import worker
from viewer.service.document import Document
from viewer.text import shorten
from viewer.text.graph_titles import graph_title
from viewer.ui.kit.components import draw_chart
from viewer.ui.kit.context import Context, chosen_option
from viewer.ui.kit.tree import Tree, capped, choice, draw_tree, mount_tree, tag
from viewer.ui.panels.diff.baseline import choose_baseline, is_swapped
from viewer.ui.panels.diff.panes import Panes
from viewer.ui.panels.diff.runs import draw_runs

_PER_KIND = 40
_ASPECT = "diff.of"
_ASPECTS = {"memory": "Memory at the peak", "ops": "Ops"}
"""What can be compared between two runs."""


def applies(context: Context) -> bool:
    return True


def draw(context: Context) -> None:
    if not (baseline := choose_baseline(context)):
        return
    other, position = baseline
    if context.analysis.run_memory and other.analysis.graphs[position].run_memory:
        aspect = chosen_option(context, _ASPECT, list(_ASPECTS))
        links = (choice(title, _ASPECT, name, name == aspect) for name, title in _ASPECTS.items())
        draw_tree(context, tag("div", tag("div.links", *links)), "diff_aspect")
        if aspect == "memory":
            draw_runs(context, other, position, is_swapped(context))
            return
    draw_diff(context, other, position, swapped=is_swapped(context))


def draw_diff(context: Context, other: Document, position: int, swapped: bool = False) -> None:
    """Draws what changed from another graph to the open one, or back: the list, both drawings and both curves."""
    places = [(other, position), (context.document, context.view.graph)][:: -1 if swapped else 1]
    before, after = (side_of(*place) for place in places)
    key = ("diff", position, context.document, context.view.graph, swapped)
    with st.spinner("Comparing…"):
        diff = other.cached(key, lambda: worker.call(compare, before, after))
    panes = Panes(context, other, other.bundle.graphs[position], diff, key, swapped)
    changes, left, right = st.columns([4, 3, 3], gap="small")
    with changes:
        heading = ". ".join(filter(None, [diff.summary[0].upper() + diff.summary[1:], peak_change(before, after)]))
        mount_tree(tag("div.fx-listing", *change_rows(panes, heading)), "diff_changes", panes.on_row)
    with left.container(gap="xxsmall"):
        panes.draw(is_before=True, label=_label(*places[0]))
    with right.container(gap="xxsmall"):
        panes.draw(is_before=False, label=_label(*places[1]))
    if before.analysis and before.analysis.memory and after.analysis and after.analysis.memory:
        sides = [("Before", before.graph, before.analysis.memory), ("After", after.graph, after.analysis.memory)]
        figure = other.cached((key, "curves", context.dark), lambda: curves_figure(sides, context.dark))
        with changes:
            draw_chart(figure, "diff_curves", panes.on_plot)


def _label(document: Document, position: int) -> str:
    """Names a side by its file, and by its stage too where the file holds several graphs."""
    graphs = document.bundle.graphs
    file = graphs[position].file
    name, title = (
        (file or document.opened_as or document.bundle.name).rpartition("/")[2],
        graph_title(document.bundle, position),
    )
    is_alone = sum(graph.file == file for graph in graphs) == 1
    return name if is_alone and name else " · ".join(filter(None, (name, title.removeprefix(f"{name} · "))))


def change_rows(panes: Panes, heading: str) -> Iterator[Tree]:
    diff, is_selected = panes.diff, panes.is_selected
    yield tag("div.row", tag("b", heading))
    if panes.holder is not panes.context.document and (omitted := panes.holder.omissions()):
        yield tag("div.row.warning", f"The other file is incomplete: {shortfall(omitted)}.")
    yield from (tag("div.row.soft", note) for note in diff.notes)
    for word, style, findings in (("New", "error", diff.appeared), ("Gone", "clean", diff.vanished)):
        lines = (tag("div.row", tag(f"span.{style}", f"{word}: {found.rule}. "), found.message) for found in findings)
        yield from capped(lines, len(findings), 3)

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
