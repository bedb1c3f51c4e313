"""Searches for the node order with the lowest peak, and proves how close to the best it is."""

from collections.abc import Iterator

from fxlens.limits import collector_paused
from fxlens.model import Graph
from planners.tools.ordering.result import Model, Ordering, Progress

DEFAULT_SECONDS = 10.0


def search_orders(
    graph: Graph, model: Model = "real", seconds: float = DEFAULT_SECONDS
) -> Iterator[Progress | Ordering]:
    """Yields progress several times a second, and last of all the result."""
    from planners.tools.ordering.planner import plan

    events = plan(graph, model, seconds)
    while True:
        with collector_paused():  # A large graph is millions of objects, which the collector would walk over and over.
            event = next(events, None)
        if event is None:
            return
        yield event


def best_order(graph: Graph, model: Model = "real", seconds: float = DEFAULT_SECONDS) -> Ordering:
    return next(event for event in search_orders(graph, model, seconds) if isinstance(event, Ordering))
