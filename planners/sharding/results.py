"""The tables that the sharding pass leaves for the page."""

from typing import Literal

from msgspec import Struct

from fxlens.model import Mesh, SourceLine
from fxlens.model.graph import Phase
from fxlens.model.sharding import Placements


class Transfer(Struct, gc=False):
    """One collective. A redistribution over several mesh dimensions is several transfers."""

    node: str
    cause: Literal["written", "implicit", "planned", "unknown"]
    """Unknown in the graphs after Dynamo's, where DTensor's collectives look like those written by hand."""
    collective: str
    value: str
    """What is moved."""
    change: str
    """`S(0) → R`, on the one mesh dimension; empty for a collective on plain tensors."""
    over: str
    """The mesh dimension, or the process group."""
    input_bytes: int | None
    sent_bytes: int | None
    """The bytes that each rank sends."""
    ranks: int | None
    """How many take part."""
    module: str | None = None
    subgraph: tuple[str, ...] = ()
    source: SourceLine | None = None
    """The user's line: the node's own, or where that is PyTorch's, that of the nearest node which has one."""
    group: str | None = None
    """The process group, for a collective on plain tensors."""
    is_inferred: bool = False
    """No record says that `group` spans the mesh dimension `over`."""


class Comparison(Struct):
    """How the collectives that were predicted for a Dynamo graph differ from those of its AOT graph."""

    graph: int
    """The AOT graph's place in the bundle."""
    refuted: int
    unforeseen: int


class Unchecked(Struct):
    op: str
    reason: str
    nodes: list[str]


class Twins(Struct):
    """Nodes that do the same job in repeated layers, and are not all sharded alike."""

    usual: list[str]
    odd: list[str]


class ShardingResults(Struct):
    placements: dict[str, Placements] = {}
    """By value: the placements that the graph does not record and that follow from its inputs'."""
    mesh: Mesh | None = None
    """The graph's, or else the one that its `from_local` calls imply."""
    transfers: list[Transfer] = []
    checked_ops: int = 0
    unchecked: list[Unchecked] = []
    twins: list[Twins] = []
    phase: Phase | None = None
    """The part of a step that `transfers` are of."""
    other_phase: int | None = None
    """The place in the bundle of the backward graph of this forward graph, or the other way round."""
    placed_graph: int | None = None
    """If this graph has no placements, the place of the graph of the same compile that has them."""
    comparison: Comparison | None = None
    """Set if `transfers` were corrected by the AOT graph."""

    @property
    def unchecked_ops(self) -> int:
        return sum(len(entry.nodes) for entry in self.unchecked)


def totals_by_module(transfers: list[Transfer]) -> list[tuple[str, int, int, int]]:
    """Returns (module, collectives, bytes sent, collectives of unknown size), the costliest first.

    A module's totals include its children.
    """
    totals: dict[str, tuple[int, int, int]] = {}
    for transfer in transfers:
        parts = transfer.module.split(".") if transfer.module else [""]
        for depth in range(len(parts)):
            module = ".".join(parts[: depth + 1])
            number, sent, unknown = totals.get(module, (0, 0, 0))
            totals[module] = number + 1, sent + (transfer.sent_bytes or 0), unknown + (transfer.sent_bytes is None)
    return sorted(((module, *total) for module, total in totals.items()), key=lambda row: (-row[2], row[0]))
