"""Look-ups over a graph's nodes, each built when it is first needed."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fxlens.model.graph import Graph, Node, Value


class GraphIndex:
    """Finds a graph's nodes, values and neighbours. A node is identified by its position in `graph.nodes`."""

    def __init__(self, graph: Graph) -> None:
        self._nodes = graph.nodes
        self._inputs = graph.inputs

    def node(self, name: str) -> Node:
        return self._nodes[self.position[name]]

    @cached_property
    def position(self) -> dict[str, int]:
        return {node.name: at for at, node in enumerate(self._nodes)}

    @cached_property
    def producer(self) -> dict[str, int]:
        """The position of the node that produces each value. Graph inputs and dangling names are absent."""
        return {value.name: at for at, node in enumerate(self._nodes) for value in node.outputs}

    @cached_property
    def values(self) -> dict[str, Value]:
        produced = {value.name: value for node in self._nodes for value in node.outputs}
        return {value.name: value for value in self._inputs} | produced if self._inputs else produced

    @cached_property
    def tangents(self) -> set[str]:
        """The names of the inputs that are gradients of the forward graph's results."""
        inputs = {value.name for value in self._inputs if value.role == "tangent"}
        return inputs | {node.name for node in self._nodes if node.role == "tangent"}

    @cached_property
    def predecessors(self) -> list[list[int]]:
        """The distinct nodes that each node waits for, over edges of any kind. A self-loop lists the node itself."""
        producer_of = self.producer.get
        found = []
        for node in self._nodes:
            needed = []
            for edge in node.reads:
                if (at := producer_of(edge.value)) is not None and not edge.met:
                    needed.append(at)
            is_distinct = len(needed) < 2 or (len(needed) == 2 and needed[0] != needed[1])
            found.append(needed if is_distinct else list(dict.fromkeys(needed)))
        return found

    @cached_property
    def early_reads(self) -> dict[int, list[str]]:
        """The values that each node, by position, reads before they are produced. A sound graph has none."""
        defined = {value.name for value in self._inputs}
        early: dict[int, dict[str, None]] = {}
        for at, node in enumerate(self._nodes):
            for edge in node.reads:
                if edge.value not in defined and not edge.met:
                    early.setdefault(at, {})[edge.value] = None
            for value in node.outputs:
                defined.add(value.name)
        return {at: list(values) for at, values in early.items()}

    @cached_property
    def successors(self) -> list[list[int]]:
        producer_of = self.producer.get
        users: list[list[int]] = [[] for _ in self._nodes]
        for at, node in enumerate(self._nodes):
            for edge in node.reads:
                if (producer := producer_of(edge.value)) is not None and not edge.met:
                    if not (known := users[producer]):
                        users[producer] = [at]  # Appending would make room for four, and most have one.
                    elif known[-1] != at:
                        known.append(at)
        return users
