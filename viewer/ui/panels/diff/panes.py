"""The two drawings of a diff, and the selection that they share."""

from dataclasses import dataclass

import streamlit as st

from fxlens.model import Graph
from fxlens.model.walks import deepest_subgraph
from fxlens.wording import counted
from planners.tools.diff import Change, Diff
from viewer.canvas.picture import focus_scene
from viewer.canvas.scene import Mark
from viewer.service.document import Document
from viewer.text import plain, shorten
from viewer.ui.kit.components import Event
from viewer.ui.kit.context import Context
from viewer.ui.kit.viewport import draw_canvas

_CANVAS_HEIGHT = 440
_SCALE = 0.75
"""Both drawings open at this zoom, so that they can be compared."""


@dataclass
class Panes:
    """The two canvases of a diff: that of the open graph, which is the later one unless swapped, and the other.

    The page's selection is the open graph's. A node that only the other has is kept as an option.
    """

    context: Context
    holder: Document
    """The document of the other graph. It caches what is derived from the diff, under `key`."""
    other: Graph
    diff: Diff
    key: tuple[object, ...]
    is_swapped: bool = False

    @property
    def _to_open(self) -> dict[str, str]:
        return self.diff.backward if self.is_swapped else self.diff.forward

    @property
    def _to_other(self) -> dict[str, str]:
        return self.diff.forward if self.is_swapped else self.diff.backward

    def _ends(self, change: Change) -> tuple[list[str], list[str]]:
        """Returns a change's nodes in the other graph, and in the open one."""
        return (change.after, change.before) if self.is_swapped else (change.before, change.after)

    @property
    def _selection(self) -> tuple[str | None, str | None]:
        view = self.context.view
        node = None if view.subgraph else view.node
        picked = view.options.get("diff.before")
        if picked in self.other.index.position and view.options.get("diff.after") == (node or ""):
            return picked, self._to_open.get(picked)
        return self._to_other.get(node or ""), node

    def is_selected(self, change: Change) -> bool:
        pairs = zip(self._selection, self._ends(change), strict=True)
        return not change.subgraph and any(name in names for name, names in pairs)

    def select_other(self, name: str) -> None:
        view = self.context.view
        if partner := self._to_open.get(name):
            self.context.select_node(partner)
        else:
            self.context.reveal()
        view.options |= {"diff.before": name, "diff.after": "" if view.subgraph else view.node or ""}

    def select_open(self, name: str, subgraph: tuple[str, ...] = ()) -> None:
        for option in ("diff.before", "diff.after"):
            self.context.view.options.pop(option, None)
        self.context.select_node(name, subgraph=subgraph)

    def on_row(self, event: Event) -> None:
        match event:
            case {"change": int(number)} if 0 <= number < len(self.diff.changes):
                path = self.diff.changes[number].subgraph
                there, here = self._ends(self.diff.changes[number])
                if here and deepest_subgraph(self.context.outer_graph, path)[1] == path:
                    self.select_open(here[0], path)
                elif not path:
                    self.select_other(there[0])

    def on_plot(self) -> None:
        for point in st.session_state["diff_curves"].selection.points[:1]:
            is_open = bool(point["curve_number"]) != self.is_swapped
            graph = self.context.outer_graph if is_open else self.other
            if isinstance(at := point.get("customdata"), int) and 0 <= at < len(graph.nodes):
                (self.select_open if is_open else self.select_other)(graph.nodes[at].name)

    def draw(self, is_before: bool, label: str) -> None:
        is_open = is_before == self.is_swapped
        title, graph = "Before" if is_before else "After", self.context.outer_graph if is_open else self.other
        marks = self.holder.cached((self.key, "marks", is_before), lambda: _marks(self.diff, is_before))
        centre = tuple(self._centres()[is_open])
        scene = self.holder.cached((self.key, is_before, centre), lambda: focus_scene(graph, centre, 2, marks=marks))
        st.caption(plain(f"{title}: {shorten(label, 44)}, {counted(len(graph.nodes), 'node')}"))
        select, selected = self.select_open if is_open else self.select_other, self._selection[is_open]
        draw_canvas(self.context, scene, f"diff_{title.lower()}", selected, select, _CANVAS_HEIGHT, _SCALE)

    def _centres(self) -> tuple[list[str], list[str]]:
        """Returns the nodes of the other and of the open graph to centre on: the selection, or else the first change.

        For a node with no partner, the second pane centres on its neighbours' partners.
        """
        graph, to_other = self.context.outer_graph, self._to_other
        there, here = ([name] if name else [] for name in self._selection)
        if not there and not here:
            first = next((change for change in self.diff.changes if not change.subgraph), None)
            there, here = self._ends(first) if first else ([], [node.name for node in graph.nodes[-1:]])
            there = there or [to_other[name] for name in here if name in to_other]
        there = there or _partners_nearby(graph, here, to_other) or [node.name for node in self.other.nodes[-1:]]
        return there, here or _partners_nearby(self.other, there, self._to_open)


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
