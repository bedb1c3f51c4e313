"""The result of the memory pass."""

from collections.abc import Callable, Iterable
from itertools import accumulate
from typing import Any

import msgspec
from msgspec import Struct

CATEGORIES = ("saved", "temporary", "communication", "output")
_METHODS = {
    "eager": "simulated node by node",
    "wrapper": "replayed from the generated code",
    "predicted": "predicted without the generated code",
    "inductor": "estimated by Inductor",
}


class Block(Struct, gc=False, array_like=True):
    """One storage, and the stretch of the order in which it is alive. Nodes are known by position.

    Where compiled code hands a storage on from one buffer to the next, each of them has a block.
    """

    name: str
    size: int
    first: int
    """Its producer, or the first node that shares a C++ call with that; -1 if it is alive when the graph starts."""
    last: int
    users: list[int] = []
    """Every node that keeps it alive, directly or through a view."""
    kept: bool = False
    """It outlives the graph, whatever the order."""
    category: str = "temporary"
    """One of `CATEGORIES`."""
    device: str | None = None
    reuses: str | None = None
    """The buffer whose storage it took over."""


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
    basis: str = "eager"
    """eager: node by node; wrapper: a replay of the generated code; predicted: what Inductor would generate;
    inductor: Inductor's own estimate, for a file that holds nothing more."""
    resident_by_device: dict[str | None, int] = {}
    can_run: bool = True
    """False if a node comes before something that it needs."""
    unknown_resident: int = 0
    """How many resident inputs have no known size, and so are missing from `resident_bytes`."""

    @property
    def method(self) -> str:
        """How the curve was got, in words."""
        return _METHODS[self.basis]

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles by way of msgpack, since pickle itself takes several times as long over 100,000 blocks."""
        try:
            return _unpacked, (msgspec.msgpack.encode(self),)
        except (OverflowError, UnicodeError):
            return MemoryProfile, msgspec.structs.astuple(self)


def _unpacked(packed: bytes) -> MemoryProfile:
    profile = msgspec.msgpack.decode(packed, type=MemoryProfile)
    shared: Callable[[Any, Any], Any] = {}.setdefault  # Each repeat would be an object of its own.
    for block in profile.blocks:
        block.category, block.device = shared(block.category, block.category), shared(block.device, block.device)
        block.size = shared(block.size, block.size)
        if block.users and block.users[-1] == block.last:
            block.users[-1] = block.last
    return profile


def alive_at(blocks: Iterable[Block], at: int) -> list[Block]:
    return [block for block in blocks if block.first <= at <= block.last]


def curve_of(blocks: Iterable[Block], length: int) -> list[int]:
    change = [0] * (length + 1)
    for block in blocks:
        change[block.first if block.first > 0 else 0] += block.size
        change[block.last + 1] -= block.size
    change.pop()
    return list(accumulate(change))
