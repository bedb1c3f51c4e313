"""A picture of a graph as plain data. Coordinates are pixels, and a box is placed by its top left corner."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from msgspec import Struct

from fxlens.model import Graph
from planners.findings import Finding
from planners.memory.profile import MemoryProfile
from planners.memory.runs.profile import RunMemory
from planners.memory.runs.usage import alive_at_moment

Mark = Literal["error", "warning", "info", "added", "removed", "changed", "context"]
Point = tuple[float, float]


class Badge(Struct):
    """A pill in a box's title bar, where no arrow ends."""

    kind: Mark | Literal["peak", "comment"]
    text: str
    width: float = 0


class Box(Struct, omit_defaults=True):
    """A node, or a folded group of nodes."""

    id: str
    title: str
    node: str | None = None
    """None for a group."""
    rows: list[tuple[str, str]] = []
    """Small lines under the title, each with a left and a right part."""
    colour: str = ""
    stacked: bool = False
    """It stands for several alike layers."""
    mark: Mark | None = None
    badges: list[Badge] = []
    tip: str = ""
    frame: str | None = None
    x: float = 0
    y: float = 0
    width: float = 0
    height: float = 0


class Frame(Struct, omit_defaults=True):
    """The outline of an open group. It keeps the id that the group has as a folded box."""

    id: str
    title: str
    parent: str | None = None
    is_heading: bool = False
    """Only its title is drawn, because its outline would run beside those of the frames inside it."""
    x: float = 0
    y: float = 0
    width: float = 0
    height: float = 0


class Link(Struct, omit_defaults=True):
    source: str
    target: str
    label: str = ""
    kind: str = "data"
    mark: Mark | None = None
    hidden: bool = False
    """It belongs to a hub, and is drawn only while one of its ends is selected."""
    points: list[Point] = []
    """A cubic Bézier path from source to target, and then the tip of the arrow."""
    label_at: Point | None = None
    """The label's middle. None if there is no room for it."""


class Scene(Struct):
    boxes: list[Box]
    """In the graph's order."""
    frames: list[Frame]
    """Outer ones first."""
    links: list[Link]
    legend: list[tuple[str, str]] = []
    """Pairs of a colour and its meaning."""
    width: float = 0
    height: float = 0
    revision: str = ""
    """Equal for scenes that are laid out alike."""


@dataclass(frozen=True)
class Peak:
    position: int
    size: int
    held: Sequence[tuple[int, int]]
    """The position that each storage alive at the peak is charged to, and its size.

    That is its producer; for an input, such as a saved activation, it is the node that frees it.
    """

    @classmethod
    def of(cls, graph: Graph, profile: MemoryProfile | RunMemory) -> "Peak":
        if isinstance(profile, RunMemory):
            peak = profile.peak
            alive = alive_at_moment(graph.run.allocations if graph.run else [], peak.moment, peak.device)
            return cls(peak.node or 0, peak.bytes, [(made.node, made.bytes) for made in alive if made.node is not None])
        at = profile.peak_position
        held = [
            (block.last if block.first < 0 or graph.nodes[block.first].op == "placeholder" else block.first, block.size)
            for block in profile.blocks
            if block.first <= at <= block.last
        ]
        return cls(at, profile.peak_bytes, held)


@dataclass(frozen=True)
class Overlay:
    """What is drawn over a graph's structure: findings, comments, the peak and colours."""

    highlighted: Finding | None = None
    findings: Sequence[Finding] = ()
    marks: Mapping[str, Mark] = field(default_factory=dict)
    """By node name."""
    fade_others: bool = False
    """Draws what has no mark in grey."""
    comments: Mapping[str, int] = field(default_factory=dict)
    peak: Peak | None = None
    placements: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """Propagated ones, by value name."""
    colouring: str = "kind"
