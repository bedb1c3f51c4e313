"""Walks into the bodies of higher-order ops. A path is the keys that lead from a graph to one of them."""

from collections.abc import Iterable, Iterator

from fxlens.model.graph import Graph


def with_subgraphs(graph: Graph) -> Iterator[tuple[tuple[str, ...], Graph]]:
    """The graph and every body inside it, each with the keys that lead to it."""
    waiting: list[tuple[tuple[str, ...], Graph]] = [((), graph)]
    while waiting:
        path, body = waiting.pop()
        yield path, body
        waiting += [((*path, key), inner) for key, inner in reversed(body.subgraphs.items())]


def subgraph_at(graph: Graph, path: Iterable[str]) -> Graph:
    for key in path:
        graph = graph.subgraphs[key]
    return graph


def deepest_subgraph(graph: Graph, keys: Iterable[str]) -> tuple[Graph, tuple[str, ...]]:
    """For a path that may be out of date: the graph before the first missing key, and the keys that led there."""
    path = []
    for key in keys:
        if key not in graph.subgraphs:
            break
        graph = graph.subgraphs[key]
        path.append(key)
    return graph, tuple(path)
