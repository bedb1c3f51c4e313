"""Builds the scene for a folding and its open groups."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cached_property
from itertools import pairwise

from fxlens.model import EdgeKind, Graph, Node
from planners.findings import Finding
from viewer.canvas import scope
from viewer.canvas.boxes import (
    allocation_rows,
    carried_label,
    fit,
    group_box,
    group_title,
    hub_row,
    left_out_rows,
    node_box,
    node_id,
)
from viewer.canvas.colours import colour_label, palette
from viewer.canvas.folding import Folding, Group, Part, first_slot
from viewer.canvas.layout import lay_out
from viewer.canvas.scene import Badge, Box, Frame, Link, Mark, Overlay, Scene
from viewer.text import shorten
from viewer.text.graph_titles import SIGNS

_MARK_SIGNS = {"added": "+", "removed": "−", "changed": "Δ"} | {kind.value: sign for kind, sign in SIGNS.items()}

_Need = tuple[int, str, EdgeKind]
"""The producer's slot, the value, and the edge's kind."""
_Carried = dict[str, EdgeKind]
"""The values that pass from one box to another."""
_Ends = tuple[int, int]
"""The numbers of a link's source and target among the boxes."""

_HUB_DEGREE = 8
_HUB_GROUPS = 3
_MOST_OUTLINES = 2
_MOST_LINKS = 600
_MOST_UNFOLDED = 30
_MOST_BOXED_INPUTS = 6


class Picture:
    """Builds the scenes of a folding.

    It remembers which values cross into each group, so that opening one never scans the whole graph again.
    """

    def __init__(self, folding: Folding) -> None:
        self.folding = folding
        self._needs: dict[str, list[_Need]] = {}

    def scene(self, open_groups: Collection[str], overlay: Overlay) -> Scene:
        frames: list[Frame] = []
        placed = list(self._visible(self.folding.root, None, open_groups, frames))
        parts = [part for part, _ in placed]
        locate = _Locator(self.folding, parts)
        carried = self._carried(parts, locate)
        links = self._links(parts, carried, locate, overlay)
        if (run := self.folding.graph.run) and (run.recorder or not links):
            links = _in_order(list(map(self._id, parts)))
        hubs = self._hide_links_across_phases(parts, links)
        shown = {ends: link for ends, link in links.items() if not link.hidden}
        hubs |= _hide_hub_links(shown, {at for at, part in enumerate(parts) if isinstance(part, Group)})
        hidden_inputs: dict[int, _Carried] = defaultdict(dict)
        for (source, target), hub in hubs.items():
            if hub == source:
                hidden_inputs[target] |= carried[source, target]
        boxes, legend = self._boxes(parts, locate, hidden_inputs, overlay)
        for hub, number in Counter(hubs.values()).items():
            boxes[hub].rows.append(hub_row(boxes[hub], number))
        outlines: dict[str, Frame] = {}
        for box, (part, frame) in zip(boxes, placed, strict=True):
            box.frame = frame
            # A partition need not be one stretch of the order, so it is outlined and never folded.
            if isinstance(part, int) and (partition := self.folding.nodes[part].partition) is not None:
                box.frame = f"partition {partition} in {frame}"
                outlines.setdefault(box.frame, Frame(box.frame, f"partition {shorten(partition, 30)}", frame))
        frames += outlines.values()
        _mark(boxes, locate, overlay)
        _add_badges(boxes, locate, overlay)
        for box in boxes:
            fit(box)
        return lay_out(Scene(boxes, frames, list(links.values()), legend))

    @cached_property
    def _allocated(self) -> Counter[int | None]:
        """The bytes that each node of a run allocated."""
        found: Counter[int | None] = Counter()
        for made in self.folding.graph.run.allocations if self.folding.graph.run else ():
            found[made.node] += made.bytes
        return found

    def box_count(self, open_groups: Collection[str]) -> int:
        return sum(1 for _ in self._visible(self.folding.root, None, open_groups, []))

    def _hide_links_across_phases(self, parts: list[Part], links: Mapping[_Ends, Link]) -> dict[_Ends, int]:
        """Hides the links between the phases of a run, and returns them, each with its source.

        Weights and saved activations lead from every phase into the later ones, and would bury the picture.
        """
        if self.folding.graph.run is None:
            return {}
        around = (self.folding.groups_around(first_slot(part)) for part in parts)
        phases = [next((group for group in groups if group.kind == "phase"), None) for groups in around]
        hidden = {}
        for (source, target), link in links.items():
            is_across = phases[source] and phases[target] and phases[source] is not phases[target]
            if is_across and target - source > 1 and not link.mark:
                link.hidden, hidden[source, target] = True, source
        return hidden

    def _visible(
        self, group: Group, frame: str | None, open_groups: Collection[str], frames: list[Frame]
    ) -> Iterator[tuple[Part, str | None]]:
        for part in group.parts:
            if isinstance(part, Group) and part.id in open_groups:
                frames.append(Frame(part.id, f"−  {group_title(part)}", frame, _is_heading(part, open_groups)))
                yield from self._visible(part, part.id, open_groups, frames)
            else:
                yield part, frame

    def _boxes(
        self, parts: list[Part], locate: "_Locator", hidden: Mapping[int, _Carried], overlay: Overlay
    ) -> tuple[list[Box], list[tuple[str, str]]]:
        folding = self.folding
        labels = {
            part: colour_label(overlay.colouring, folding.graph, folding.nodes[part], overlay.placements)
            for part in parts
            if isinstance(part, int)
        }
        colours = palette(overlay.colouring, folding.graph, overlay.placements, set(labels.values()))
        shares: dict[int | None, float] = defaultdict(float)
        if overlay.peak and overlay.peak.size:
            for position, size in overlay.peak.held:
                shares[locate.position(position)] += size / overlay.peak.size
        boxes = []
        for at, part in enumerate(parts):
            if isinstance(part, Group):
                box = group_box(part, shares[at])
            else:
                position = folding.positions[part]
                box = node_box(folding.graph, position, folding.slot, hidden.get(at, {}), labels[part], overlay)
                box.rows += allocation_rows(folding.nodes[part], self._allocated[position])
                box.rows += left_out_rows(*folding.left_out(position))
                box.colour = colours[labels[part]]
            boxes.append(box)
        return boxes, [(colour, shorten(label, 24)) for label, colour in colours.items()]

    def _carried(self, parts: list[Part], locate: "_Locator") -> dict[_Ends, _Carried]:
        carried: dict[_Ends, _Carried] = defaultdict(dict)
        for target, part in enumerate(parts):
            for slot, value, kind in self._needs_of(part):
                values = carried[locate.slot(slot), target]
                if values.get(value, EdgeKind.WEAK) is EdgeKind.WEAK:
                    values[value] = kind
        return carried

    def _links(
        self, parts: list[Part], carried: Mapping[_Ends, _Carried], locate: "_Locator", overlay: Overlay
    ) -> dict[_Ends, Link]:
        ids = list(map(self._id, parts))
        links = {ends: self._link(ids[ends[0]], ids[ends[1]], values, overlay) for ends, values in carried.items()}
        finding = overlay.highlighted
        if not finding:
            return links
        for edge in finding.edges:
            source, user = locate.name(edge.producer), locate.name(edge.user)
            if source is None or user is None or (source == user and edge.producer != edge.user):
                continue
            link = links.setdefault((source, user), Link(ids[source], ids[user], kind="implied"))
            if link.mark is None:
                link.mark = finding.severity.value
                link.label = shorten(edge.label, 44) or link.label
        return links

    def _id(self, part: Part) -> str:
        return part.id if isinstance(part, Group) else node_id(self.folding.positions[part])

    def _link(self, source: str, target: str, values: _Carried, overlay: Overlay) -> Link:
        graph = self.folding.graph
        kinds = set(values.values())
        kind = next(kind for kind in EdgeKind if kind in kinds)
        if len(values) > 1:
            label = f"{len(values):,} values"
        else:
            value = graph.index.values[next(iter(values))]
            name = shorten(value.name, 16) if graph.kind == "scheduler" else ""
            label = f"{name} {carried_label(value, kind, overlay)}".strip()
        return Link(source, target, label, kind.value)

    def _needs_of(self, part: Part) -> Iterable[_Need]:
        if not isinstance(part, Group):
            return self._reads(part, part + 1, outside=range(0))
        if part.id not in self._needs:
            self._needs[part.id] = self._reads(part.start, part.stop, outside=range(part.start, part.stop))
        return self._needs[part.id]

    def _reads(self, start: int, stop: int, outside: range) -> list[_Need]:
        slots, producers = self.folding.slot, self.folding.graph.index.producer
        found = {
            (slot, edge.value, edge.kind): None
            for node in self.folding.nodes[start:stop]
            for edge in node.reads
            if (slot := slots.get(producers.get(edge.value, -1))) is not None and slot not in outside and not edge.met
        }
        return list(found)


def _is_heading(group: Group, open_groups: Collection[str]) -> bool:
    """Whether an open group goes without an outline: a stack with an open layer, or one with two levels inside."""

    def levels(outer: Group) -> int:
        inner = (part for part in outer.parts if isinstance(part, Group) and part.id in open_groups)
        return 1 + max(map(levels, inner), default=0)

    return levels(group) > (1 if group.kind == "stack" else _MOST_OUTLINES)


class _Locator:
    """Finds the number of the box that shows a node, itself or inside a group."""

    def __init__(self, folding: Folding, parts: list[Part]) -> None:
        self._folding = folding
        self._starts = [first_slot(part) for part in parts]

    def slot(self, slot: int) -> int:
        return bisect_right(self._starts, slot) - 1

    def position(self, position: int) -> int | None:
        slot = self._folding.slot.get(position)
        return None if slot is None else self.slot(slot)

    def name(self, name: str) -> int | None:
        return self.position(self._folding.graph.index.position.get(name, -1))


def _in_order(ids: list[str]) -> dict[_Ends, Link]:
    """Joins boxes by their order. A snapshot or a flight recorder holds no dependencies."""
    return {(at, at + 1): Link(*pair, "then", "implied") for at, pair in enumerate(pairwise(ids))}


def _mark(boxes: list[Box], locate: _Locator, overlay: Overlay) -> None:
    marks = dict(overlay.marks)
    if overlay.highlighted:
        marks |= dict.fromkeys(overlay.highlighted.nodes, overlay.highlighted.severity.value)
    for name, mark in marks.items():
        if (at := locate.name(name)) is not None:
            boxes[at].mark = mark
    if overlay.fade_others:
        for box in boxes:
            box.mark = box.mark or "context"


def _add_badges(boxes: list[Box], locate: _Locator, overlay: Overlay) -> None:
    tally = Counter(
        (at, finding.severity) for finding in overlay.findings for at in set(map(locate.name, finding.nodes))
    )
    for (at, severity), number in tally.items():
        if at is not None:
            boxes[at].badges.append(Badge(severity.value, f"{SIGNS[severity]} {number}"))
    for box in boxes:
        # Colour is never the only signal.
        if box.mark and box.mark in _MARK_SIGNS and not box.badges:
            box.badges.append(Badge(box.mark, _MARK_SIGNS[box.mark]))
    if overlay.peak and (at := locate.position(overlay.peak.position)) is not None:
        boxes[at].badges.append(Badge("peak", "peak"))
    comments: Counter[int | None] = Counter()
    for name, number in overlay.comments.items():
        comments[locate.name(name)] += number
    for at, number in comments.items():
        if at is not None:
            boxes[at].badges.append(Badge("comment", f"✎ {number}"))


def folded_inputs(graph: Graph) -> frozenset[int]:
    """Returns the inputs that get no box.

    They are the parameters and constants, and all inputs of unknown role where there are too many to be arguments.
    """
    inputs = [(at, node) for at, node in enumerate(graph.nodes) if node.op in ("placeholder", "get_attr")]
    boxed = [at for at, node in inputs if not _is_constant(node)]
    if len(boxed) > _MOST_BOXED_INPUTS:
        boxed = [at for at, node in inputs if node.role in ("argument", "tangent")]
    if len(boxed) > _MOST_BOXED_INPUTS:
        boxed = []
    users = graph.index.successors
    return frozenset(at for at, node in inputs if users[at] and not node.reads).difference(boxed)


def _is_constant(node: Node) -> bool:
    return node.op == "get_attr" or node.role in ("parameter", "buffer", "constant")


def _hide_hub_links(links: Mapping[_Ends, Link], groups: Collection[int]) -> dict[_Ends, int]:
    """Hides the far edges of hubs, and returns the hidden links, each with the end that is the hub.

    A mask that every layer reads, or the output of a training graph, would bury the picture in lines.
    """
    leaving: Counter[int] = Counter()
    entering: Counter[int] = Counter()
    fan_out, fan_in = Counter(source for source, _ in links), Counter(target for _, target in links)
    groups_fed = Counter(source for source, target in links if target in groups and source not in groups)
    hubs = {}
    for rank, (source, target) in enumerate(sorted(links, key=lambda ends: abs(ends[0] - ends[1]))):
        leaving[source] += 1
        entering[target] += 1
        if links[source, target].mark:
            continue
        # The nearest links stay, and so does each box's first, to keep the hub in its place.
        feeds_many = fan_out[source] > _HUB_DEGREE or groups_fed[source] > _HUB_GROUPS
        if feeds_many and leaving[source] > 2 and entering[target] > 1:
            hubs[source, target] = source
        elif (fan_in[target] > _HUB_DEGREE and entering[target] > 2) or rank >= _MOST_LINKS:
            hubs[source, target] = target
    for ends in hubs:
        links[ends].hidden = True
    return hubs


def focus_scene(
    graph: Graph,
    names: Iterable[str],
    depth: int = 1,
    finding: Finding | None = None,
    marks: Mapping[str, Mark] | None = None,
) -> Scene:
    """Lays out the named nodes and their neighbours. However many there are, the scene stays small."""
    position = graph.index.position
    centre = [position[name] for name in names if name in position]
    folding = scope.around(graph, centre, depth, folded_inputs(graph), finding, _MOST_UNFOLDED)
    overlay = Overlay(highlighted=finding, marks=marks or {}, fade_others=bool(finding or marks))
    stretches = {part.id for part in folding.root.parts if not isinstance(part, int) and part.kind == "stretch"}
    return Picture(folding).scene(stretches, overlay)
