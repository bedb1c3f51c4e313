"""Facts that are derived once for a graph and shared by the passes."""

from collections.abc import Callable
from functools import wraps
from typing import TypeVar
from weakref import WeakKeyDictionary

from fxlens.model import Graph
from fxlens.model.index import GraphIndex

_Result = TypeVar("_Result")


def once_per_graph(compute: Callable[[Graph], _Result]) -> Callable[[Graph], _Result]:
    """Keeps the result while the graph lives. A result that holds the graph or its index would never be freed."""
    known: WeakKeyDictionary[GraphIndex, _Result] = WeakKeyDictionary()  # A graph itself has no hash.

    @wraps(compute)
    def cached(graph: Graph) -> _Result:
        try:
            return known[graph.index]
        except KeyError:
            pass
        return known.setdefault(graph.index, compute(graph))

    return cached
