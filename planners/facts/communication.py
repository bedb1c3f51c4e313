"""What a run communicated, by mesh dimension, module and collective."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from fxlens.model import Graph, Node
from fxlens.model.walks import unfused
from fxlens.ops.kinds import Kind, kind_of
from planners.facts import once_per_graph

_TRANSFERS = (Kind.COLLECTIVE, Kind.POINT_TO_POINT)


class Traffic(NamedTuple):
    """All the calls of one kind of collective that one module made in one process group. None is unknown."""

    dimension: str | None
    """The mesh dimension, or else a description of the process group."""
    module: str | None
    collective: str
    calls: int
    bytes: int | None
    """The size of the tensors that this rank handed in, which is not what went over the wire."""
    node: int
    """The position of the first call."""


@once_per_graph
def traffic_of(graph: Graph) -> list[Traffic]:
    """Gives a run's collectives, sends and receives, those inside compiled calls included, the most bytes first."""
    return traffic_within(graph, range(len(graph.nodes)))


def traffic_within(graph: Graph, positions: range) -> list[Traffic]:
    """Does what `traffic_of` does, for a stretch of the run such as one step."""
    calls = (
        _call(node, at)
        for at in positions
        for node in unfused(graph.nodes[at])
        if kind_of(node.target).kind in _TRANSFERS
    )
    return merged(calls, lambda row: row)


def merged(rows: Iterable[Traffic], coarsen: Callable[[Traffic], Traffic]) -> list[Traffic]:
    """Adds up the rows whose dimension, module and collective are equal after `coarsen`."""
    sums: dict[tuple[object, ...], Traffic] = {}
    for row in map(coarsen, rows):
        if old := sums.get(row[:3]):
            size = None if old.bytes is None or row.bytes is None else old.bytes + row.bytes
            row = row._replace(calls=old.calls + row.calls, bytes=size, node=min(old.node, row.node))
        sums[row[:3]] = row
    return sorted(sums.values(), key=lambda row: (-(row.bytes or 0), -row.calls))


def collective_count(graph: Graph) -> int | None:
    """How many collectives, sends and receives a run issued; None if its source does not record them."""
    if graph.run is None or graph.run.source in ("memory_snapshot", "watchdog_log"):
        return None
    if recorder := graph.run.recorder:
        return len(recorder.entries)
    return sum(row.calls for row in traffic_of(graph))


def _call(node: Node, at: int) -> Traffic:
    collective = kind_of(node.target).collective or node.target.split(".")[1].strip("_")
    facts = node.execution.communication if node.execution else None
    if facts is None:
        return Traffic(None, node.module or None, collective, 1, None, at)
    group = facts.group and f"group {facts.group}{f' ({facts.group_size} ranks)' if facts.group_size else ''}"
    return Traffic(facts.mesh_dim or group, node.module or None, collective, 1, facts.bytes, at)
