"""Searches for the node order with the lowest peak, and proves how close to the best it is."""

from collections.abc import Iterator

from fxlens.model import Graph
from planners.ordering.result import Model, Ordering, Progress

DEFAULT_SECONDS = 10.0


def search_orders(
    graph: Graph, model: Model = "real", seconds: float = DEFAULT_SECONDS
) -> Iterator[Progress | Ordering]:
    """Yields progress several times a second, and last of all the result."""
    from planners.ordering.planner import plan  # It brings in numpy and OR-Tools.

    yield from plan(graph, model, seconds)


def best_order(graph: Graph, model: Model = "real", seconds: float = DEFAULT_SECONDS) -> Ordering:
    return next(event for event in search_orders(graph, model, seconds) if isinstance(event, Ordering))
