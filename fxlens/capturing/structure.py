"""The bare wiring of a live graph: cheap enough to take, and to check, after every pass."""

from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple


class Wire(NamedTuple):
    name: str
    target: object
    needs: tuple[str, ...]


Wiring = list[list[Wire]]
"""A graph's nodes in order, then those of each subgraph."""


class NodeNames:
    """Tells nodes apart even where a pass gave two one name, or wired in a node of another graph."""

    def __init__(self, graph: Any) -> None:
        self._names: dict[Any, str] = {}
        self._taken: set[str] = set()
        for node in graph.nodes:
            self.of(node)

    def of(self, node: Any) -> str:
        name = self._names.get(node)
        if name is None:
            name = node.name
            while name in self._taken:
                name += "_"
            self._names[node] = name
            self._taken.add(name)
        return name


def graph_of(live: Any) -> Any:
    """Returns the torch.fx.Graph of a GraphModule, or `live` itself if it is such a graph."""
    return getattr(live, "graph", live)


def fx_wiring(live: Any) -> Wiring:
    """Returns the nodes and edges of a GraphModule or a torch.fx.Graph, to tell later whether they changed."""
    from torch.fx import Graph, GraphModule

    graphs = [live] if isinstance(live, Graph) else [m.graph for m in live.modules() if isinstance(m, GraphModule)]
    wiring = []
    for graph in graphs:
        name_of = NodeNames(graph).of
        wiring.append([Wire(name_of(n), id(n.target), tuple(map(name_of, n.all_input_nodes))) for n in graph.nodes])
    return wiring


def fx_details(live: Any) -> list[object]:
    """Returns each node's arguments and example value. An edit replaces them, so they are compared by identity."""
    from torch.fx import GraphModule

    nodes = (node for module in live.modules() if isinstance(module, GraphModule) for node in module.graph.nodes)
    return [part for n in nodes for part in (n.args, n.kwargs, n.meta.get("val"), n.meta.get("example_value"))]


def scheduler_wiring(nodes: list[Any]) -> Wiring:
    producer = {name: node.get_name() for node in nodes for name in _buffer_names(node)}

    def needs(node: Any) -> tuple[str, ...]:
        return tuple(producer.get(dep.name, dep.name) for dep in node.unmet_dependencies)

    return [[Wire(node.get_name(), None, needs(node)) for node in nodes]]


def _buffer_names(node: Any) -> Any:
    return node.get_buffer_names() if hasattr(node, "get_buffer_names") else node.get_names()


def faults(wiring: Wiring) -> set[str]:
    """Returns the kinds of structural fault that are present, by the names of their rules."""
    found = set()
    for wires in wiring:
        position = {wire.name: at for at, wire in enumerate(wires)}
        reads_ahead = False
        for at, wire in enumerate(wires):
            for name in wire.needs:
                producer = position.get(name)
                if producer is None:
                    found.add("dangling-input")
                elif producer == at:
                    found.add("self-loop")
                elif producer > at:
                    reads_ahead = True
        if reads_ahead:
            found.add("cycle" if _has_cycle(wires) else "use-before-def")
    return found


def _has_cycle(wires: list[Wire]) -> bool:
    try:
        TopologicalSorter({wire.name: set(wire.needs) - {wire.name} for wire in wires}).prepare()
    except CycleError:
        return True
    return False
