"""The main canvas's picture for a view: which nodes it holds, and which groups are open."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from functools import partial
from typing import TypeVar

from fxlens.wording import counted
from viewer.canvas import scope
from viewer.canvas.folding import Group
from viewer.canvas.picture import Picture, folded_inputs
from viewer.canvas.scene import Overlay, Peak, Scene
from viewer.canvas.search import GraphSearch, Hits
from viewer.ui.kit.components import Event, mount
from viewer.ui.kit.context import Context

_MOST_BOXES = 220
_SHOWN_WHOLE = 40
_FEWEST_OPENING_BOXES = 4
_LARGEST_OPENING_SHARE = 0.8

_Result = TypeVar("_Result")


def all_search_hits(context: Context) -> Hits:
    """Returns the hits in the outer graph and all its subgraphs, whichever of them is on the canvas."""
    query = context.view.search
    if not query.strip():
        return {}
    placements = context.outer_placements
    search = context.cached(("search", len(placements)), lambda: GraphSearch(context.outer_graph, placements))
    return context.cached(("hits", len(placements), query), lambda: search.find(query))


def search_hits(context: Context) -> list[int]:
    """Returns the hits in the graph on the canvas."""
    return all_search_hits(context).get(context.view.subgraph, [])


class Viewport:
    """The visible part of a graph. Building it brings the selection into the picture and opens its groups."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._view = view = context.view
        self._graph = graph = context.graph
        self._inputs = self._cached("inputs", lambda: folded_inputs(graph))
        self._finding = context.findings_here.get(view.finding or "")
        self._choose_picture()
        if context.node and self._selected_slot is None and view.mode != "overview":
            follows = view.mode == "focus" and view.anchor is not None
            context.show("focus" if follows else "overview", view.node if follows else None)
            self._choose_picture()
        if view.open_groups is None:
            view.open_groups = tuple(self._opening_groups())
        if view.revealed != view.node:
            view.revealed = view.node
            self._open([group.id for group in self.groups_around_selection])

    @property
    def groups_around_selection(self) -> list[Group]:
        slot = self._selected_slot
        return [] if slot is None else self._picture.folding.groups_around(slot)

    @property
    def open_groups_around_selection(self) -> list[Group]:
        groups = self.groups_around_selection
        return groups[: next((at for at, group in enumerate(groups) if group.id not in self._opened), len(groups))]

    @property
    def selected_id(self) -> str | None:
        """The box that shows the selection: its own, its user's for a folded input, or a folded group's."""
        if (slot := self._selected_slot) is None:
            return None
        folded = (group.id for group in self.groups_around_selection if group.id not in self._opened)
        return next(folded, f"node:{self._picture.folding.positions[slot]}")

    def scene(self, comments: Mapping[str, int]) -> Scene:
        context, view = self._context, self._view
        memory = None if view.subgraph else context.analysis.memory or context.analysis.run_memory
        overlay = Overlay(
            highlighted=self._finding,
            findings=list(context.findings_here.values()),
            fade_others=view.mode == "focus" and view.anchor is None and view.colour == "kind",
            comments=comments,
            peak=self._cached("peak", lambda: Peak.of(self._graph, memory)) if memory else None,
            placements=context.placements,
            colouring=view.colour,
        )
        known = (len(context.findings), len(context.analysis.details), tuple(comments.items()))
        key = ("scene", self.subject, frozenset(self._opened), view.finding, view.colour, known)
        return self._cached(key, lambda: self._picture.scene(set(self._opened), overlay))

    def toggle(self, group: str) -> None:
        if group in self._opened:
            self._view.open_groups = tuple(other for other in self._opened if other != group)
        else:
            self._open([*self._picture.folding.way_to(group), group])

    def open_only(self, groups: list[str]) -> None:
        if self._picture.box_count(set(groups)) <= 2 * _MOST_BOXES:
            self._view.open_groups = tuple(groups)

    def fold_around_selection(self) -> None:
        for group in self.open_groups_around_selection[-1:]:
            self.toggle(group.id)

    def fold_to(self, depth: int) -> None:
        """Leaves open only the outermost `depth` groups around the selection."""
        self._view.open_groups = tuple(group.id for group in self.groups_around_selection[: max(depth, 0)])

    @property
    def _opened(self) -> tuple[str, ...]:
        return self._view.open_groups or ()

    @property
    def _selected_slot(self) -> int | None:
        index, slots = self._graph.index, self._picture.folding.slot
        position = self._context.position
        hosts = index.successors[position] if position in self._inputs else ()
        return next((slots[at] for at in (position, *hosts) if at in slots), None)

    def _cached(self, key: Hashable, compute: Callable[[], _Result]) -> _Result:
        return self._context.cached((self._view.subgraph, key), compute)

    def _choose_picture(self) -> None:
        view, graph, inputs, finding = self._view, self._graph, self._inputs, self._finding
        position = graph.index.position
        anchor, end = position.get(view.anchor or ""), position.get(view.path_end or "")
        faulty = [position[name] for name in finding.nodes if name in position] if finding else []
        self.caption = ""
        self.subject: tuple[object, ...] = (view.mode, view.anchor, view.path_end)
        if view.mode == "focus" and anchor is not None:
            self.subject += (view.depth,)
            fold = partial(scope.around, graph, [anchor], view.depth, inputs)
        elif view.mode == "focus" and faulty:
            self.subject += (view.depth, view.finding)
            fold = partial(scope.around, graph, faulty, view.depth, inputs, finding)
        elif view.mode in ("ancestors", "descendants") and anchor is not None:
            fold = partial(scope.traced, graph, anchor, view.mode == "descendants", inputs)
        elif view.mode == "path" and anchor is not None and end is not None:
            path = self._cached(self.subject, lambda: scope.shortest_path(graph, anchor, end))
            self.caption = f"shortest path: {counted(len(path) - 1, 'edge')}" if path else "no path joins them"
            fold = partial(scope.around, graph, path or [anchor, end], 0, inputs)
        else:
            if view.mode == "path" and anchor is not None:
                self.caption = "click the path's other end"
            elif view.mode != "overview":
                self._context.show("overview")
            self.subject = ("overview",)
            fold = partial(scope.whole, graph, inputs)
        self._picture = self._cached(("picture", self.subject), lambda: Picture(fold()))
        if not graph.nodes and graph.run and graph.run.recorder:
            self.caption = "This rank's dump holds no entries. The Ranks tab shows who waits for whom."
        if not self.caption:
            part = "" if view.mode == "overview" else f"{len(self._picture.folding.positions):,} of "
            self.caption = part + counted(len(graph.nodes), "node")

    def _opening_groups(self) -> Iterator[str]:
        """Yields the groups that are open at first: all of a small graph, and of a large one enough for a few boxes."""
        root = self._picture.folding.root
        whole = root.stop <= _SHOWN_WHOLE
        parts = list(root.parts)
        if self._graph.run and len(parts) > 1 and not whole:  # Its steps are the overview.
            return
        while self._view.mode == "overview" and (groups := [part for part in parts if isinstance(part, Group)]):
            largest = max(groups, key=lambda group: group.stop - group.start)
            hides_all = largest.kind != "stack" and largest.stop - largest.start > _LARGEST_OPENING_SHARE * root.stop
            if not (whole or hides_all or len(parts) < _FEWEST_OPENING_BOXES):
                break
            parts.remove(largest)
            parts += largest.parts
            yield largest.id

    def _open(self, groups: list[str]) -> None:
        """Opens `groups`, and folds those that were opened longest ago if the picture would grow too large."""
        others = [group for group in self._opened if group not in groups]
        while others and self._picture.box_count({*others, *groups}) > _MOST_BOXES:
            del others[0]
        # Inner groups come first, so that they are folded before the groups around them.
        self._view.open_groups = (*others, *reversed(groups))


def draw_canvas(
    context: Context,
    scene: Scene,
    key: str,
    selected: str | None,
    on_select: Callable[[str], None],
    height: int,
    scale: float | None = None,
) -> None:
    """Draws a canvas that pans, zooms and selects. The main canvas, with its toolbar, is in `page.graph_pane`."""

    def on_event(event: Event) -> None:
        match event:
            case {"type": "node", "name": str(name)}:
                on_select(name)

    data = {"scene": scene, "selected": selected, "reveals": context.view.reveals, "fixedScale": scale}
    mount("fxlensCanvas", data | {"height": height, "dark": context.dark}, key, on_event)
