"""The two drawings of a diff, and the selection that they share."""

from dataclasses import dataclass

import streamlit as st

from fxlens.model import Graph
from planners.tools.diff import Diff
from viewer.canvas.picture import focus_scene
from viewer.canvas.scene import Mark
from viewer.service.document import Document
from viewer.ui.kit.components import Event
from viewer.ui.kit.context import Context
from viewer.ui.kit.viewport import draw_canvas

_CANVAS_HEIGHT = 440
_SCALE = 0.75
"""Both drawings open at it, so that they can be compared."""


@dataclass
class Panes:
    """The two canvases of a diff.

    The page's selection is the later graph's. A removed node has no place there, so it is kept as an option.
    """

    context: Context
    holder: Document
    """The earlier graph's. It caches what is derived from the diff, under `key`."""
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
        else:
            self.context.reveal()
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

    def draw(self, is_before: bool) -> None:
        side = 0 if is_before else 1
        title, graph = ("Before", self.before) if is_before else ("After", self.context.outer_graph)
        marks = self.holder.cached((self.key, "marks", is_before), lambda: _marks(self.diff, is_before))
        centre = tuple(self._centres()[side])
        scene = self.holder.cached((self.key, is_before, centre), lambda: focus_scene(graph, centre, 2, marks=marks))
        st.caption(f"{title}: {len(graph.nodes):,} nodes")
        select = self.select_before if is_before else self.select_after
        draw_canvas(self.context, scene, f"diff_{title.lower()}", self.selection[side], select, _CANVAS_HEIGHT, _SCALE)

    def _centres(self) -> tuple[list[str], list[str]]:
        """Returns the nodes to centre on: the selection, or else the first change.

        For a node with no partner, the other pane centres on its neighbours' partners.
        """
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


def _marks(diff: Diff, is_before: bool) -> dict[str, Mark]:
    marks: dict[str, Mark] = {}
    partners = diff.forward if is_before else diff.backward
    for change in diff.changes:
        for name in () if change.subgraph else change.before if is_before else change.after:
            marks[name] = "changed" if name in partners else "removed" if is_before else "added"
    return marks
