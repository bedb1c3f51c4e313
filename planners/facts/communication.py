"""What a run communicated."""

from fxlens.model import Graph
from fxlens.model.walks import unfused
from fxlens.ops.kinds import Kind, kind_of

_TRANSFERS = (Kind.COLLECTIVE, Kind.POINT_TO_POINT)


def collective_count(graph: Graph) -> int | None:
    """How many collectives, sends and receives a run issued; None if its source does not record them."""
    if graph.run is None or graph.run.source in ("memory_snapshot", "watchdog_log"):
        return None
    return sum(kind_of(node.target).kind in _TRANSFERS for outer in graph.nodes for node in unfused(outer))
