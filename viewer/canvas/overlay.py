"""What is drawn over a graph's structure: findings, comments, the peak, colours."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from fxlens.model import Graph
from planners.findings import Finding
from planners.memory.profile import MemoryProfile
from viewer.canvas.scene import Mark


@dataclass(frozen=True)
class Peak:
    position: int
    size: int
    held: Sequence[tuple[int, int]]
    """The position that each storage alive at the peak is charged to, and its size.

    That is its producer; for an input, such as a saved activation, it is the node that frees it.
    """

    @classmethod
    def of(cls, graph: Graph, profile: MemoryProfile) -> "Peak":
        at = profile.peak_position
        held = [
            (block.last if block.first < 0 or graph.nodes[block.first].op == "placeholder" else block.first, block.size)
            for block in profile.blocks
            if block.first <= at <= block.last
        ]
        return cls(at, profile.peak_bytes, held)


@dataclass(frozen=True)
class Overlay:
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
