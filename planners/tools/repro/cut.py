"""A graph with only some of its nodes. What they read from the others becomes an input."""

from collections.abc import Collection, Iterable

from msgspec.structs import replace

from fxlens.model import Arg, Edge, EdgeKind, Graph, Node, Ref, Seq, Value, references
from fxlens.model.arguments import map_references

_MOST_INPUTS = 4


def cut(graph: Graph, keep: Collection[int]) -> Graph:
    """Returns the graph with only the nodes at `keep`. A read of what nothing produces stays as it is."""
    kept = [graph.nodes[at] for at in sorted(keep)]
    part = _cut_fx(graph, kept) if graph.kind == "fx" else _cut_scheduler(graph, kept)
    targets = {key for node in part.nodes for key in (node.target, *node.bodies)}
    return replace(
        part,
        subgraphs={key: body for key, body in graph.subgraphs.items() if key in targets},
        modules={key: record for key, record in graph.modules.items() if key in targets},
        wrapper=[],
        notes=[],
    )


def returning_its_ends(graph: Graph) -> Graph:
    """Makes a graph return its unused results, so that no dead-code pass can take the fault away.

    A loop with no end returns its last node.
    """
    *body, output = graph.nodes
    if output.op != "output" or output.reads or not body:
        return graph
    read = {edge.value for node in body for edge in node.reads}
    names = [node.name for node in body if node.name not in read] or [body[-1].name]
    return replace(graph, nodes=[*body, _output(output, names)])


def with_fewer_inputs(graph: Graph, spared: Collection[str]) -> Graph:
    """Merges inputs of one type, or all of them if many are left. Use it only for a fault that involves no input."""
    inputs = [node for node in graph.nodes if node.op == "placeholder" and node.outputs and node.name not in spared]
    types = {node.name: (node.outputs[0].dtype, node.outputs[0].shape) for node in inputs}
    few = len(set(types.values())) <= _MOST_INPUTS
    first: dict[object, str] = {}
    stand_in = {name: first.setdefault(kind if few else None, name) for name, kind in types.items()}

    def redirected(arg: Arg) -> Arg:
        return map_references(arg, lambda ref: Ref(stand_in.get(ref.name, ref.name)))

    def merged(node: Node) -> Node:
        if not few and node.name in stand_in:
            return replace(node, outputs=[Value(node.name)])
        reads = {stand_in.get(edge.value, edge.value): edge for edge in node.reads}
        return replace(
            node,
            args=[redirected(arg) for arg in node.args],
            kwargs={key: redirected(arg) for key, arg in node.kwargs.items()},
            reads=[replace(edge, value=name) for name, edge in reads.items()],
        )

    return replace(
        graph, nodes=[merged(node) for node in graph.nodes if stand_in.get(node.name, node.name) == node.name]
    )


def _cut_fx(graph: Graph, kept: list[Node]) -> Graph:
    body = [node for node in kept if node.op != "output"]
    made_by, inside = graph.index.producer, {value.name for node in body for value in node.outputs}
    outside = {
        made_by[edge.value]
        for node in body
        for edge in node.reads
        if edge.value in made_by and edge.value not in inside
    }
    stand_ins = [_as_input(graph.nodes[at], graph) for at in sorted(outside)]
    nodes = [*stand_ins, *body]
    # Inputs come first, as FX wants them, unless one is out of place and so part of the fault.
    nodes.sort(key=lambda node: node.op != "placeholder" or (node.name in inside and _follows_a_user(graph, node)))
    if graph.nodes and graph.nodes[-1].op == "output":
        output = graph.nodes[-1]
        returned = [*references(output.args)] or [edge.value for edge in output.reads]
        is_kept = bool(kept) and kept[-1] is output
        nodes.append(
            _output(output, [name for name in returned if is_kept and (name in inside or name not in made_by)])
        )
    return replace(
        graph, nodes=[*nodes, *(node for node in kept if node.op == "output" and node is not graph.nodes[-1])]
    )


def _follows_a_user(graph: Graph, node: Node) -> bool:
    at = graph.index.position[node.name]
    return any(user < at for user in graph.index.successors[at])


def _as_input(node: Node, graph: Graph) -> Node:
    if node.op == "placeholder" or (node.op == "get_attr" and node.target in graph.subgraphs):
        return replace(node, args=[], reads=[])
    sharding = node.sharding and replace(node.sharding, cluster_root=None, inputs=[])
    return Node(node.name, "placeholder", node.name, outputs=node.outputs, sharding=sharding)


def _output(output: Node, names: Iterable[str]) -> Node:
    names = list(dict.fromkeys(names))
    args: list[Arg] = [Seq([Ref(name) for name in names], is_tuple=True)]
    return replace(output, args=args, reads=[Edge(name) for name in names], sharding=None)


def _cut_scheduler(graph: Graph, kept: list[Node]) -> Graph:
    inside = {value.name for node in kept for value in node.outputs}
    gone = graph.index.producer.keys() - inside

    def detached(node: Node) -> Node:
        edges = [edge for edge in node.reads if not (edge.value in gone and edge.kind is EdgeKind.WEAK)]
        reads = [replace(edge, met=True) if edge.value in gone else edge for edge in edges]
        return replace(node, reads=reads, members=[detached(member) for member in node.members])

    nodes = [detached(node) for node in kept]
    read = dict.fromkeys(edge.value for node in nodes for part in (node, *node.members) for edge in part.reads)
    values = graph.index.values
    inputs = [replace(values[name], buffer=None) for name in read if name in values and name not in inside]
    return replace(graph, nodes=nodes, inputs=inputs, outputs=[name for name in graph.outputs if name in inside])
