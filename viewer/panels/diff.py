"""The open graph beside another stage, another upload or an earlier revision."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import streamlit as st

from fxlens.errors import Unreadable
from fxlens.model import Graph
from planners.diff import Change, Diff, compare, pair_graphs
from planners.stages import Stages
from viewer import worker
from viewer.canvas.component import draw_canvas
from viewer.canvas.focus import focus_scene
from viewer.components import Event, mount
from viewer.diff_wording import change_names, peak_change, side_of
from viewer.document import Document
from viewer.graph_titles import graph_title
from viewer.opening import Opening, open_bundle
from viewer.page.context import Context
from viewer.page.tree import Tree, tag
from viewer.text import shorten

if TYPE_CHECKING:
    from viewer.canvas.scene import Mark

_PER_KIND = 40
_CANVAS_HEIGHT = 440


def applies(context: Context) -> bool:
    return True


def draw(context: Context) -> None:
    document, view = context.document, context.view
    owner, uploaded = st.session_state.get("diff_upload", (None, None))
    uploaded = uploaded if owner == id(document.original) else None
    choices = {str(at): (document, at) for at in range(len(document.bundle.graphs)) if at != view.graph}
    if uploaded:
        choices |= {f"upload {at}": (uploaded, at) for at in range(len(uploaded.bundle.graphs))}
    option = f"diff.with.{view.graph}"
    chosen = view.options.get(option, "")
    chosen = chosen if chosen in choices else _default_choice(context, uploaded) or next(iter(choices), "")

    def title(choice: str) -> str:
        other, at = choices[choice]
        prefix = "" if other is document else f"{shorten(other.bundle.name, 30)} · "
        return f"Since {prefix}{graph_title(other.bundle, at)} (#{at + 1})"

    def choose() -> None:
        view.options[option] = st.session_state["diff_with"]

    with st.container(horizontal=True, gap="xsmall", vertical_alignment="center"):
        if choices:
            st.session_state["diff_with"] = chosen
            st.selectbox(
                "Compare with",
                choices,
                format_func=title,
                key="diff_with",
                on_change=choose,
                label_visibility="collapsed",
                width=460,
            )
        with st.popover("Compare with a file", key="diff_file"):
            _draw_uploader(context, option)
        if error := st.session_state.pop("diff_error", None):
            st.text(error)
        elif not choices:
            st.text("This upload holds one graph. Add an earlier version to see what changed.")
    if choices:
        draw_diff(context, *choices[chosen])


def draw_diff(context: Context, before_document: Document, before_position: int) -> None:
    """What changed from that graph to the open one: the list, both drawings with one selection, both memory curves."""
    before, after = side_of(before_document, before_position), side_of(context.document, context.view.graph)
    key = ("diff", before_position, context.document, context.view.graph)
    with st.spinner("Comparing"):
        diff = before_document.cached(key, lambda: worker.call(compare, before, after))
    panes = _Panes(context, before_document, before.graph, diff, key)
    listing, left, right = st.columns([4, 3, 3], gap="small")
    with listing:
        heading = ". ".join(filter(None, [diff.summary[0].upper() + diff.summary[1:], peak_change(before, after)]))
        mount("fxlensTree", tag("div.fx-listing", *_listing(panes, heading)), "diff_changes", panes.on_row)
    with left.container(gap="xxsmall"):
        panes.draw("Before", is_before=True)
    with right.container(gap="xxsmall"):
        panes.draw("After", is_before=False)
    if before.analysis and before.analysis.memory and after.analysis and after.analysis.memory:
        from viewer.charts.diff import curves_figure

        sides = [("Before", before.graph, before.analysis.memory), ("After", after.graph, after.analysis.memory)]
        figure = before_document.cached((key, "curves"), lambda: curves_figure(sides))
        listing.plotly_chart(figure, key="diff_curves", on_select=panes.on_plot, selection_mode="points")


@dataclass
class _Panes:
    """The page's selection is the later graph's. A removed node has no place there, so it is kept as an option."""

    context: Context
    holder: Document
    before: Graph
    diff: Diff
    key: tuple[object, ...]

    @property
    def selection(self) -> tuple[str | None, str | None]:
        view = self.context.view
        node = None if view.subgraph else view.node
        picked = view.options.get("diff.before")
        if picked in self.before.index.position and view.options.get("diff.after") == (node or ""):
            return picked, self.diff.forward.get(picked)
        return self.diff.backward.get(node or ""), node

    def select_before(self, name: str) -> None:
        view = self.context.view
        if partner := self.diff.forward.get(name):
            self.context.select_node(partner)
        view.options |= {"diff.before": name, "diff.after": "" if view.subgraph else view.node or ""}

    def select_after(self, name: str, subgraph: tuple[str, ...] = ()) -> None:
        for option in ("diff.before", "diff.after"):
            self.context.view.options.pop(option, None)
        self.context.select_node(name, subgraph=subgraph)

    def on_row(self, event: Event) -> None:
        match event:
            case {"change": int(number)} if 0 <= number < len(self.diff.changes):
                change = self.diff.changes[number]
                if change.after:
                    self.select_after(change.after[0], change.subgraph)
                elif not change.subgraph:
                    self.select_before(change.before[0])

    def on_plot(self) -> None:
        for point in st.session_state["diff_curves"].selection.points[:1]:
            graph = self.context.outer_graph if point["curve_number"] else self.before
            if isinstance(at := point.get("customdata"), int) and 0 <= at < len(graph.nodes):
                (self.select_after if point["curve_number"] else self.select_before)(graph.nodes[at].name)

    def draw(self, title: str, is_before: bool) -> None:
        graph = self.before if is_before else self.context.outer_graph
        marks = self.holder.cached((self.key, "marks", is_before), lambda: _marks(self.diff, is_before))
        centre = tuple(self._centres()[not is_before])
        scene = self.holder.cached((self.key, is_before, centre), lambda: focus_scene(graph, centre, 2, marks=marks))
        st.caption(f"{title}: {len(graph.nodes):,} nodes")
        selected, select = self.selection[not is_before], self.select_before if is_before else self.select_after
        draw_canvas(scene, f"diff_{title.lower()}", selected, select, _CANVAS_HEIGHT, self.context.dark)

    def _centres(self) -> tuple[list[str], list[str]]:
        """The selection, or else the first change. A node with no partner is stood in for by its neighbours'."""
        after, diff = self.context.outer_graph, self.diff
        old, new = ([name] if name else [] for name in self.selection)
        if not old and not new:
            first = next((change for change in diff.changes if not change.subgraph), None)
            old, new = (first.before, first.after) if first else ([], [node.name for node in after.nodes[-1:]])
            old = old or [diff.backward[name] for name in new if name in diff.backward]
        old = old or _partners_nearby(after, new, diff.backward) or [node.name for node in self.before.nodes[-1:]]
        return old, new or _partners_nearby(self.before, old, diff.forward)


def _partners_nearby(graph: Graph, names: list[str], partners: dict[str, str]) -> list[str]:
    index = graph.index
    level = [index.position[name] for name in names if name in index.position]
    for _ in range(8):
        level = [near for at in level for near in (*index.successors[at][:2], *index.predecessors[at][:2])][:16]
        if found := [partners[name] for at in level if (name := graph.nodes[at].name) in partners]:
            return found[:2]
    return []


def _marks(diff: Diff, is_before: bool) -> dict[str, "Mark"]:
    marks: dict[str, Mark] = {}
    partners = diff.forward if is_before else diff.backward
    for change in diff.changes:
        for name in () if change.subgraph else change.before if is_before else change.after:
            marks[name] = "changed" if name in partners else "removed" if is_before else "added"
    return marks


def _listing(panes: _Panes, heading: str) -> Iterator[Tree]:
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


def _default_choice(context: Context, uploaded: Document | None) -> str | None:
    graphs, position = context.document.bundle.graphs, context.view.graph
    if uploaded:
        others = uploaded.bundle.graphs
        pairs = [pair for pair in pair_graphs(others, graphs) if pair[1] == position]
        return f"upload {(pairs or pair_graphs(others, [graphs[position]]) or [(0, 0)])[0][0]}"
    stages = Stages(context.document.bundle)
    related = [*stages.earlier(position), *stages.later(position), *range(len(graphs))]
    return next((str(at) for at in related if at != position and graphs[at].kind == graphs[position].kind), None)


def _draw_uploader(context: Context, option: str) -> None:
    state = st.session_state
    # A new key after each upload empties the widget, which frees the bytes that it holds.
    key = f"diff_files_{state.get('diff_uploads', 0)}"

    def receive() -> None:
        if not (files := state[key]):
            return
        state["diff_uploads"] = state.get("diff_uploads", 0) + 1
        try:
            uploaded = Opening.of_streams([(file.name, file) for file in files]).result()
        except Unreadable as error:
            state["diff_error"] = str(error)
            return
        state["diff_upload"] = id(context.document.original), _with_same_settings(uploaded, context.document)
        context.view.options.pop(option, None)

    st.file_uploader("The earlier version, in any format", accept_multiple_files=True, key=key, on_change=receive)


def _with_same_settings(uploaded: Document, document: Document) -> Document:
    """Shapes and sizes that were typed in for the open graph apply to the other too, where they fit it."""
    if document.settings == uploaded.settings:
        return uploaded
    try:
        return open_bundle(uploaded.original, document.settings)
    except Unreadable:
        return uploaded
