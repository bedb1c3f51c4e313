"""Follows a path to a subgraph that may be out of date: from a URL, a comment or another stage."""

from collections.abc import Iterable

from fxlens.model import Graph


def deepest_subgraph(graph: Graph, keys: Iterable[str]) -> tuple[Graph, tuple[str, ...]]:
    """The graph that `keys` lead to before the first missing one, and the keys that led there."""
    path = []
    for key in keys:
        if key not in graph.subgraphs:
            break
        graph = graph.subgraphs[key]
        path.append(key)
    return graph, tuple(path)
