"""The result of the memory pass."""

from msgspec import Struct


class Block(Struct, gc=False):
    """One storage, and the stretch of the order in which it is alive. Nodes are known by position."""

    name: str
    size: int
    first: int
    """Its producer; -1 if it is alive when the graph starts."""
    last: int
    users: list[int] = []
    """Every node that keeps it alive, directly or through a view."""
    kept: bool = False
    """It outlives the graph, whatever the order."""
    category: str = "temporary"
    device: str | None = None


class MemoryProfile(Struct):
    curve: list[int]
    """For each node, the bytes alive on top of the resident inputs."""
    peak_bytes: int
    peak_position: int
    resident_bytes: int
    unknown_sizes: int
    blocks: list[Block] = []
    inductor_curve: list[int] | None = None
    inductor_peak_bytes: int | None = None
    notes: list[str] = []
