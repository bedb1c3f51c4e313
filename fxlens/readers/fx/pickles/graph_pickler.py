"""The nodes that `torch.fx._graph_pickler.GraphPickler` writes, with their shapes and storages."""

from typing import Any

from fxlens.model import Arg, Dim, Graph, Name, Node, Ref, Value, ValueKind
from fxlens.model.stacks import innermost_user_line
from fxlens.readers.fx.naming import describe
from fxlens.readers.fx.nodes import edges, fx_graph, normal_target
from fxlens.readers.fx.pickles.records import Budget, Record, Refused, fields, integer, made_by, sequence, text, to_arg
from fxlens.readers.fx.pickles.tensors import device_of, dtype_of
from fxlens.readers.fx.symbolic import record_hint, symbolic_size


class PickledNodes:
    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._dims: dict[str, int] = {}
        self._sizes: dict[int, Dim] = {}

    def graph(self, pickled_nodes: Any, name: str) -> Graph:
        nodes = [self._node(fields(node)) for node in sequence(pickled_nodes) or ()]
        if not nodes:
            raise Refused("this GraphPickler file holds no nodes.")
        graph = fx_graph(name, nodes)
        graph.dims = self._dims
        describe(graph)
        return graph

    def _node(self, state: dict[Any, Any]) -> Node:
        name, op, meta = text(state.get("name")), text(state.get("op")), fields(state.get("meta"))
        if name is None or op is None:
            raise Refused("a node of this GraphPickler file has no name or no opcode.")
        self._budget.spend(10)
        args = [self._arg(arg) for arg in sequence(state.get("args")) or ()]
        kwargs = {key: self._arg(arg) for key, arg in fields(state.get("kwargs")).items() if isinstance(key, str)}
        target = _operator_name(state.get("target"))
        node = Node(name, op, normal_target(target) if op == "call_function" else target, args, kwargs)
        node.reads = edges(args, kwargs)
        if op != "output":
            node.outputs = [self._value(name, meta.get("val", meta.get("example_value")), 0)]
        node.source = innermost_user_line(text(meta.get("stack_trace")) or "")
        node.stream = integer(fields(meta.get("custom")).get("stream"))
        node.partition = text(meta.get("delegation_tag")) or None
        match next(reversed(fields(meta.get("nn_module_stack")).values()), None):
            case (str(path), _):
                node.module = path.removeprefix("L['self']").strip(".") or None
        return node

    def _arg(self, thing: Any) -> Arg:
        return to_arg(thing, self._budget, self._special)

    def _special(self, record: Record) -> Arg:
        if made_by(record, "._NodePickleData"):
            return Ref(text(fields(record).get("name")) or "")
        if made_by(record, ".unpickle_sym_int"):
            return Name(str(self._size(record)))
        return Name(f"<{record.maker or 'object'}>") if "PickleData" in record.maker or not record.maker else None

    def _value(self, name: str, thing: Any, depth: int) -> Value:
        self._budget.spend(1 + len(name) // 64, depth)
        if isinstance(thing, list | tuple):
            items = [self._value(f"{name}[{at}]", item, depth + 1) for at, item in enumerate(thing)]
            return Value(name, ValueKind.TUPLE, items=items)
        if made_by(thing, ".unpickle_sym_int") or isinstance(thing, int | float):
            return Value(name, ValueKind.SCALAR, scalar=self._size(thing))
        if not made_by(thing, "_TensorPickleData.unpickle") or not thing.args:
            return Value(name, ValueKind.OTHER if thing is None and depth else ValueKind.UNKNOWN)
        tensor = fields(fields(thing.args[0]).get("metadata"))
        storage = fields(tensor.get("storage"))
        identity = integer(storage.get("id"))
        return Value(
            name,
            ValueKind.TENSOR,
            dtype_of(tensor.get("dtype")),
            self._shape(tensor.get("size")),
            self._shape(tensor.get("stride")),
            device_of(tensor.get("device")),
            storage=None if identity is None else f"storage {identity}",
            storage_bytes=self._size(storage.get("size")),
        )

    def _shape(self, thing: Any) -> tuple[Dim, ...] | None:
        items = sequence(thing)
        self._budget.spend(len(items or ()))
        sizes = [size for item in items or () if (size := self._size(item)) is not None]
        return tuple(sizes) if items is not None and len(sizes) == len(items) else None

    def _size(self, thing: Any) -> Dim | None:
        if not isinstance(thing, Record) or not thing.args:
            return integer(thing)
        state = fields(thing.args[0])
        if id(expression := state.get("expr")) not in self._sizes:
            self._sizes[id(expression)] = symbolic_size(to_arg(expression, self._budget))
            if (hint := integer(state.get("hint"))) is not None:
                record_hint(self._dims, self._sizes[id(expression)], hint)
        return self._sizes[id(expression)]


def _operator_name(target: Any) -> str:
    state = fields(target)
    return ".".join(part for part in (text(state.get("root")), text(state.get("name"))) if part)
