"""Copies Inductor's live scheduler nodes into the model. It works only during the compile that owns them."""

from collections import Counter
from typing import Any

from fxlens.capturing.buffers import BufferReader, buffers_of
from fxlens.capturing.provenance import module_of, source_of
from fxlens.model import Edge, EdgeKind, Graph, Node, Ref, Value
from fxlens.model.identifying import with_tangents
from fxlens.model.scheduler import first_names
from fxlens.ops.groups import BODY_KERNELS
from fxlens.ops.kinds import is_distributed, is_stream_op
from fxlens.readers.inductor.scheduler_ir.nodes import label

_BODIES = ("subgraph", "true_subgraph", "false_subgraph", "cond_subgraph", "body_subgraph")
_OPERANDS = {
    "InvokeSubgraph": ("inputs",),
    "Conditional": ("operands",),
    "Switch": ("operands",),
    "WhileLoop": ("carried_inputs", "additional_inputs"),
}


def scheduler_graph(nodes: list[Any], lowering: Any, name: str = "forward") -> Graph:
    """Copies live scheduler nodes into a graph. `lowering` is the GraphLowering that Inductor calls `V.graph`."""
    return _Copier(nodes, lowering).copy(name)


def _leaves(node: Any) -> list[Any]:
    members = getattr(node, "snodes", None)
    return [leaf for member in members for leaf in _leaves(member)] if members else [node]


class _Copier:
    def __init__(self, nodes: list[Any], lowering: Any) -> None:
        self._nodes = nodes
        self._lowering = lowering
        self._buffers = BufferReader(lowering)
        self._fx_order = {node: at for at, node in enumerate(lowering.module.graph.nodes)}
        leaves = [leaf for node in nodes for leaf in _leaves(node)]
        self._outputs = {leaf: [self._buffers.output(buffer) for buffer in buffers_of(leaf)] for leaf in leaves}
        self._values = {value.name: value for values in self._outputs.values() for value in values}
        self._first_name = first_names(self._values.values())

    def copy(self, name: str) -> Graph:
        graph = Graph(name, "scheduler", [self._top_level(node) for node in self._nodes], from_inductor=True)
        read = {edge.value for node in graph.nodes for edge in node.reads}
        graph.inputs = self._buffers.inputs(read)
        known = self._values.keys() | {value.name for value in graph.inputs}
        graph.outputs = [name for name in dict.fromkeys(self._lowering.get_output_names()) if name in known]
        graph.dims = self._buffers.symbols.hints
        return with_tangents(graph)

    def _top_level(self, live: Any) -> Node:
        leaves = _leaves(live)
        accesses: dict[str, set[Any]] = {}
        for leaf in leaves:
            for dep in (*leaf.read_writes.reads, *leaf.read_writes.writes):
                accesses.setdefault(dep.name, set()).add(dep)
        members = [self._leaf(leaf, accesses) for leaf in leaves]
        if leaves == [live]:
            return members[0]
        outputs = [value for member in members for value in member.outputs]
        node = Node(live.get_name(), type(live).__name__, _label(leaves), outputs=outputs, members=members)
        node.reads = self._edges(live, outputs)
        node.origins = list(dict.fromkeys(origin for member in members for origin in member.origins))
        node.module = _commonest([member.module for member in members])
        node.source = _commonest([member.source for member in members if member.module == node.module])
        node.stream = _commonest([member.stream for member in members])
        return node

    def _leaf(self, live: Any, accesses: dict[str, set[Any]]) -> Node:
        operation, outputs = live.node, self._outputs[live]
        node = Node(live.get_name(), type(live).__name__, _label([live]), outputs=outputs)
        node.reads = self._edges(live, outputs)
        node.stream = getattr(operation, "stream_idx", None)
        self._trace_origins(node, operation)
        if is_distributed(node.target) or is_stream_op(node.target):
            inputs = [Ref(item.get_name()) for item in operation.inputs if hasattr(item, "get_name")]
            node.args = [*inputs, *map(self._buffers.constant, operation.constant_args)]
        if type(operation).__name__ in BODY_KERNELS:
            bodies = getattr(operation, "branches", None) or [getattr(operation, name, None) for name in _BODIES]
            node.bodies = [body.graph.name for body in bodies if body]
            operands = [item for name in _OPERANDS[type(operation).__name__] for item in getattr(operation, name, ())]
            node.args = [Ref(name) for item in operands if (name := _buffer_name(item))]
        if type(operation).__name__ == "ComputedBuffer" and (facts := outputs[0].buffer):
            facts.reduction = bool(live.is_reduction())
            facts.overwritable = _overwritable(live, accesses)
        return node

    def _trace_origins(self, node: Node, operation: Any) -> None:
        origins = [origin for origin in operation.origins if origin in self._fx_order and origin.op != "placeholder"]
        origins.sort(key=self._fx_order.__getitem__)
        node.origins = [origin.name for origin in origins]
        # The last origin is the one whose value the buffer holds.
        node.module = next(filter(None, map(module_of, reversed(origins))), None)
        node.source = next(filter(None, map(source_of, reversed(origins))), None)

    def _edges(self, live: Any, outputs: list[Value]) -> list[Edge]:
        first_name, unmet = self._first_name, live.unmet_dependencies
        overwritten = {first_name[value.name] for value in outputs if value.name in first_name}
        edges = {}
        for dep in (*unmet, *(dep for dep in live.read_writes.reads if dep not in unmet)):
            edge, dep_class = Edge(dep.name, met=dep not in unmet), type(dep).__name__
            if dep_class == "WeakDep":
                edge.kind, edge.keeps_alive = EdgeKind.WEAK, not getattr(dep, "is_fake", False)
            elif dep_class == "StarDep" and first_name.get(dep.name, dep.name) in overwritten:
                edge.kind = EdgeKind.MUTATION
            elif dep_class == "MemoryDep" and edge.met and not dep.is_indirect():
                edge.elements = self._buffers.symbols.dim(dep.get_numel())
            edges[edge.value, edge.kind, edge.met, edge.keeps_alive] = edge  # Inductor sizes an input by the last.
        return list(edges.values())


def _overwritable(live: Any, accesses: dict[str, set[Any]]) -> list[str]:
    """Returns the buffers that the loop reads at the indices that it writes, and its kernel uses no other way."""
    if len(live.read_writes.writes) != 1:
        return []
    (write,) = live.read_writes.writes
    return [
        dep.name
        for dep in live.read_writes.reads
        if type(dep).__name__ == type(write).__name__ == "MemoryDep"
        and (dep.index, dep.size) == (write.index, write.size)
        and len(accesses[dep.name]) == 1
    ]


def _buffer_name(operand: Any) -> str | None:
    """Returns None for a size or another operand that is no tensor."""
    try:
        return operand.get_name()
    except (AttributeError, NotImplementedError):
        return None


def _commonest(choices: list[Any]) -> Any:
    counts = Counter(choice for choice in choices if choice is not None)
    return counts.most_common(1)[0][0] if counts else None


def _label(leaves: list[Any]) -> str:
    named = label([name for leaf in leaves for name in _operators(leaf)])
    return named or ("copy" if any(leaf.read_writes.reads for leaf in leaves) else "fill")


def _operators(leaf: Any) -> list[str]:
    if kernel := getattr(leaf.node, "python_kernel_name", None):
        return [kernel.removeprefix("torch.ops.")]
    body = getattr(leaf, "_body", None)
    if body is None:
        return [type(leaf.node).__name__]
    blocks = (body.root_block, *body.subblocks.values())
    calls = [call for block in blocks for call in block.graph.nodes if call.op == "call_method"]
    reductions = [call.args[3] for call in calls if call.target == "reduction"]
    return reductions + [call.target for call in calls if call.target not in ("load", "reduction")]
