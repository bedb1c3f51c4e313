"""Walks a graph and the bodies of its higher-order ops."""

from collections.abc import Iterator

from msgspec.structs import replace

from fxlens.model import Graph
from fxlens.model.subgraphs import with_subgraphs


def bodies_with_facts(graph: Graph) -> Iterator[tuple[tuple[str, ...], Graph]]:
    """Like `with_subgraphs`, but each body carries what only the outer graph records."""
    for path, body in with_subgraphs(graph):
        facts = {name: getattr(graph, name) for name in ("rank", "declarations", "from_inductor")}
        yield path, replace(body, **facts) if path else body
