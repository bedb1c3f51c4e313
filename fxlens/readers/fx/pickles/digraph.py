"""A pickled networkx DiGraph or MultiDiGraph. docs/reference/inputs.md lists the attributes that it may carry."""

from collections.abc import Iterator
from typing import Any, get_args

from fxlens.model import Arg, Edge, EdgeKind, Graph, Node, Ref, Seq
from fxlens.model.graph import Phase, Role
from fxlens.model.notes import Note, NoteKind
from fxlens.model.scheduler import BufferFacts
from fxlens.readers.fx.naming import assign_modules
from fxlens.readers.fx.nodes import normal_target
from fxlens.readers.fx.pickles.attributes import Attributes
from fxlens.readers.fx.pickles.records import Budget, Record, Refused, fields, integer, text, to_arg

_FX_OPS = ("placeholder", "get_attr", "call_function", "call_method", "call_module", "output")


def is_networkx_graph(thing: Any) -> bool:
    return isinstance(thing, Record) and "_node" in fields(thing) and "_adj" in fields(thing)


class Digraph:
    def __init__(self, record: Record, budget: Budget) -> None:
        state = fields(record)
        if "_pred" not in state:
            raise Refused("this networkx graph is undirected. Use a DiGraph, with edges from producer to user.")
        self._budget = budget
        self._is_multi = "Multi" in record.maker or "edge_key_dict_factory" in state
        self._own = Attributes("the graph", state.get("graph"), budget)
        self._predecessors = fields(state["_pred"])
        self._names = {key: self._name(key) for key in fields(state["_node"])}
        if len(set(self._names.values())) < len(self._names):
            raise Refused("two nodes of this networkx graph have the same name.")
        self._vertices = {
            key: Attributes(f"node {self._names[key]}", data, budget) for key, data in fields(state["_node"]).items()
        }

    def graph(self, name: str) -> Graph:
        own = self._own
        has_fx_ops = any(vertex.text("op") in _FX_OPS[1:] for vertex in self._vertices.values())
        graph = Graph(
            own.text("name") or name,
            own.choice("kind", ("fx", "scheduler")) or ("fx" if has_fx_ops else "scheduler"),
            [],
        )
        graph.stage, graph.rank, graph.mesh, graph.dims = own.text("stage"), own.number("rank"), own.mesh(), own.dims()
        graph.phase = own.choice("phase", get_args(Phase))
        for key in self._order(graph):
            vertex = self._vertices[key]
            if vertex.flag("missing"):
                continue
            node = self._node(key, vertex)
            if graph.kind == "fx":
                self._add_fx_node(graph, node, vertex)
            else:
                self._add_scheduler_node(graph, node, vertex)
        if not graph.nodes:
            raise Refused("this networkx graph has no nodes.")
        assign_modules(graph.nodes)
        return graph

    def _name(self, key: Any) -> str:
        if isinstance(key, tuple):
            return "_".join(map(self._name, key))
        name = text(key) or text(fields(key).get("name")) or integer(key)
        if name is None:
            raise Refused("the nodes of a networkx graph must be strings, integers or objects with a name.")
        return str(name)

    def _order(self, graph: Graph) -> list[Any]:
        keys = list(self._vertices)
        if any(vertex.data for vertex in self._vertices.values()):
            return sorted(keys, key=lambda key: self._vertices[key].number("order") or 0)
        # Bare nodes come from add_edge, in an order that says nothing about when they run.
        position = {key: at for at, key in enumerate(keys)}
        edges = [(position[producer], position[key]) for key in keys for producer, _ in self._edges(key)]
        order = _topological_order(len(keys), edges)
        if order != sorted(order):
            wording = "The nodes have no attributes, so their order was taken from the edges."
            graph.notes.append(Note.of(NoteKind.ASSUMPTION, wording))
        return [keys[at] for at in order]

    def _edges(self, key: Any) -> Iterator[tuple[Any, Any]]:
        for producer, data in fields(self._predecessors.get(key)).items():
            if producer not in self._names:
                raise Refused("an edge of this networkx graph starts at a node that it does not hold.")
            for attributes in fields(data).values() if self._is_multi else (data,):
                self._budget.spend()
                yield producer, attributes

    def _node(self, key: Any, vertex: Attributes) -> Node:
        name = self._names[key]
        node = Node(name, vertex.text("op") or "", normal_target(vertex.text("target") or ""))
        for producer, data in self._edges(key):
            edge = Attributes(f"the edge from {self._names[producer]} to {name}", data, self._budget)
            kind = EdgeKind(edge.choice("kind", tuple(EdgeKind)) or "data")
            node.reads.append(Edge(self._names[producer], kind, keeps_alive=kind in ("data", "mutation")))
        node.args = [Ref(edge.value) for edge in node.reads if edge.keeps_alive]
        node.reads = list({(edge.value, edge.kind): edge for edge in node.reads}.values())
        node.outputs = [vertex.value(name)]
        node.module, node.source = vertex.text("module"), vertex.source()
        node.stream, node.role = vertex.number("stream"), vertex.choice("role", get_args(Role))
        return node

    def _add_fx_node(self, graph: Graph, node: Node, vertex: Attributes) -> None:
        node.op = node.op or ("call_function" if node.reads or node.target else "placeholder")
        producers = {edge.value for edge in node.reads}
        if node.op == "output":
            node.args, node.outputs = [Seq(node.args, True)], []
        elif isinstance(given := _with_references(to_arg(vertex.data.get("args"), self._budget), producers), Seq):
            node.args = given.items
        for key, thing in fields(vertex.data.get("kwargs")).items():
            node.kwargs[self._name(key)] = _with_references(to_arg(thing, self._budget), producers)
        graph.nodes.append(node)

    def _add_scheduler_node(self, graph: Graph, node: Node, vertex: Attributes) -> None:
        (value,) = node.outputs
        value.buffer = BufferFacts(mutates=[edge.value for edge in node.reads if edge.kind == "mutation"][:1])
        if value.storage_bytes is not None and (value.shape is None or value.dtype is None):
            value.dtype, value.shape, value.stride = "u8", (value.storage_bytes,), None
        if vertex.flag("output"):
            graph.outputs.append(value.name)
        if node.op in ("input", "placeholder"):
            value.buffer.type = "InputBuffer"
            graph.inputs.append(value)
        elif node.op == "output":
            graph.outputs += [edge.value for edge in node.reads]
        else:
            node.op, node.args = node.op or "SchedulerNode", []
            graph.nodes.append(node)


def _topological_order(count: int, edges: list[tuple[int, int]]) -> list[int]:
    """Sorts topologically. The nodes of a cycle stay together, and ties keep their order."""
    import networkx as nx

    plain = nx.DiGraph()
    plain.add_nodes_from(range(count))
    plain.add_edges_from(edges)
    folded = nx.condensation(plain)
    groups = {group: sorted(members) for group, members in folded.nodes(data="members")}
    turns = nx.lexicographical_topological_sort(folded, lambda group: groups[group][0])
    return [at for group in turns for at in groups[group]]


def _with_references(arg: Arg, producers: set[str]) -> Arg:
    if isinstance(arg, Seq):
        return Seq([_with_references(item, producers) for item in arg.items], arg.is_tuple)
    return Ref(arg) if isinstance(arg, str) and arg in producers else arg
