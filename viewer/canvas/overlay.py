"""What is drawn over a graph's structure: findings, comments, the peak, colours."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from planners.findings import Finding
from planners.memory.profile import MemoryProfile
from viewer.canvas.scene import Mark


@dataclass(frozen=True)
class Peak:
    position: int
    size: int
    held: Sequence[tuple[int, int]]
    """The producer's position and the size of each storage alive at the peak."""

    @classmethod
    def of(cls, profile: MemoryProfile) -> "Peak":
        at = profile.peak_position
        held = [(block.first, block.size) for block in profile.blocks if 0 <= block.first <= at <= block.last]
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
