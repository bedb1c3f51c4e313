"""One scan of a graph's order, shared by the rules."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

from fxlens.model import Graph

if TYPE_CHECKING:
    import networkx as nx

Link = tuple[int, int]
"""The positions of a producer and of a node that waits for it, over one value or several."""


class Structure:
    """The structural faults of a graph.

    Every fault is a read of a value that no earlier node produced, so a healthy graph costs one linear scan.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.dangling: dict[int, list[str]] = {}
        self.self_loops: list[int] = []
        self.backward: list[Link] = []
        for user, values in graph.index.early_reads.items():
            producers = [graph.index.producer.get(value) for value in values]
            if None in producers:
                self.dangling[user] = [value for value, at in zip(values, producers, strict=True) if at is None]
            if user in producers:
                self.self_loops.append(user)
            self.backward += [(at, user) for at in dict.fromkeys(producers) if at is not None and at > user]

    @cached_property
    def _candidates(self) -> nx.DiGraph:
        """The only links that can lie on a cycle: those inside a stretch of the order that backward links span."""
        import networkx as nx

        nodes, producer = self.graph.nodes, self.graph.index.producer
        digraph = nx.DiGraph()
        for first, last in _stretches(self.backward):
            digraph.add_edges_from(
                (at, user)
                for user in range(first, last + 1)
                for edge in nodes[user].reads
                if not edge.met and first <= (at := producer.get(edge.value, -1)) <= last and at != user
            )
        return digraph

    @cached_property
    def components(self) -> list[list[int]]:
        """The strongly connected components of two or more nodes, in order."""
        if not self.backward:
            return []
        import networkx as nx

        return sorted(sorted(found) for found in nx.strongly_connected_components(self._candidates) if len(found) > 1)

    @cached_property
    def component_of(self) -> dict[int, int]:
        return {at: number for number, component in enumerate(self.components) for at in component}

    @cached_property
    def digraph(self) -> nx.DiGraph:
        """The links that lie on a cycle, so that no search can wander out of its component."""
        component_of, digraph = self.component_of, self._candidates  # Pruned in place: a copy is slow.
        digraph.remove_nodes_from([at for at in digraph if at not in component_of])
        if len(self.components) > 1:
            digraph.remove_edges_from([link for link in digraph.edges if not self.on_cycle(link)])
        return digraph

    def on_cycle(self, link: Link) -> bool:
        return self.component_of.get(link[0], -1) == self.component_of.get(link[1], -2)


def _stretches(backward: list[Link]) -> list[list[int]]:
    """Merges the stretches of the order that backward links span. `backward` is sorted by user."""
    merged: list[list[int]] = []
    for producer, user in backward:
        if merged and user <= merged[-1][1]:
            merged[-1][1] = max(merged[-1][1], producer)
        else:
            merged.append([user, producer])
    return merged
