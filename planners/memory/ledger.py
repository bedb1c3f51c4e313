"""The blocks, resident bytes and unknown sizes that a memory model collects, and the sizing of tensors."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from fxlens.model import Dim, Graph, Value
from fxlens.model.sizes import ITEM_BYTES, element_count, evaluate, symbols
from planners.memory.profile import Block


@dataclass
class Ledger:
    sizer: Sizer
    basis: str = "eager"
    blocks: list[Block] = field(default_factory=list)
    resident: Counter[str | None] = field(default_factory=Counter)
    """Bytes by device."""
    unknown: list[str] = field(default_factory=list)
    """The storages that would count towards the peak, and have no known size."""
    unknown_resident: int = 0
    notes: list[str] = field(default_factory=list)

    def add_resident(self, size: int | None, device: str | None) -> None:
        if size is None:
            self.unknown_resident += 1
        else:
            self.resident[device] += size


def is_backward(graph: Graph) -> bool:
    return graph.phase == "backward" if graph.phase else bool(graph.index.tangents)


def is_resident_name(name: str) -> bool:
    """Whether a backward graph's input is one that the forward graph was handed too."""
    return name.startswith(("primals_", "fwd_rng_state", "bwd_rng_state"))


Shape = tuple[Dim, ...] | None


def _storage_elements(shape: Shape, stride: Shape, dims: Mapping[str, int]) -> int | None:
    """Counts a storage's elements from first to last, so padding counts and a broadcast dimension does not."""
    count = element_count(shape, dims)
    if not count or shape is None or stride is None or len(stride) != len(shape):
        return count
    span = 1
    for size, step in zip(shape, stride, strict=True):
        if (number := evaluate(step, dims)) is None or number < 0:
            return count
        span += ((evaluate(size, dims) or 1) - 1) * number
    return span


class Sizer:
    """Sizes the storages of one graph, per rank, and remembers what it could not size."""

    def __init__(self, graph: Graph) -> None:
        self.missing_symbols: set[str] = set()
        self.sharded = 0
        self.without_mesh = 0
        """How many sharded tensors count whole, because the size of their mesh is unknown."""
        self._graph = graph
        self._known: dict[tuple[str | None, Shape, Shape], int | None] = {}

    def of(self, value: Value) -> int | None:
        if value.placements and (mesh := value.mesh or self._graph.mesh) and value.shape is not None:
            from fxlens.model.placements import local_shape

            self.sharded += 1
            local = local_shape(value, mesh, self._graph.dims)
            return self.of_layout(value.dtype, value.shape if local is None else tuple(local), None)
        if value.placements and value.shape is not None and any("S" in word for word in value.placements):
            self.without_mesh += 1
        if value.storage_bytes is not None and (size := evaluate(value.storage_bytes, self._graph.dims)) is not None:
            return max(size, 0)
        return self.of_layout(value.dtype, value.shape, value.stride)

    def of_layout(self, dtype: str | None, shape: Shape, stride: Shape) -> int | None:
        key = dtype, shape, stride
        if (size := self._known.get(key)) is None and key not in self._known:
            count, item = _storage_elements(shape, stride, self._graph.dims), ITEM_BYTES.get(dtype or "")
            size = self._known[key] = None if count is None or item is None else count * item
            if count is None:
                named = {symbol for dim in shape or () for symbol in symbols(dim)}
                self.missing_symbols |= named - self._graph.dims.keys()
        return size
