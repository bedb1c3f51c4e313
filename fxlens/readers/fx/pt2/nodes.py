"""Rebuilds the FX graph that was saved. The file folds `getitem` and `get_attr` nodes into their neighbours."""

import re
from collections import Counter
from functools import lru_cache

from msgspec.structs import replace

from fxlens.model import Arg, Dim, Graph, Node, Ref, Seq, Value, ValueKind, references
from fxlens.model.stacks import innermost_user_line
from fxlens.readers.fx.nodes import edges, fx_graph, normal_target
from fxlens.readers.fx.pt2 import schema
from fxlens.readers.fx.pt2.arguments import to_arg
from fxlens.readers.fx.symbolic import record_hint, symbolic_size
from fxlens.readers.fx.text.expressions import DEEPEST, NotUnderstood, parse
from fxlens.readers.text.printed import size

_UNUSED = re.compile(r".+_unused_\d+")
_STREAM = re.compile(r'"stream": (\d{1,18})[,}]')
_MODULE_PATH = re.compile(r"[^,]*+,([^,]*+),")
# Older files do not say which arguments were given by keyword. ATen takes these by keyword only.
_KEYWORD_ONLY = {"alpha", "beta", "approximate", "correction", "rounding_mode", "scale", "layout", "pin_memory"}
_KEYWORD_UNLESS_A_CAST = {"dtype", "device", "memory_format"}


class Rebuilder:
    def __init__(self, saved: schema.Graph, dims: dict[str, int], depth: int = 0) -> None:
        if depth > DEEPEST:
            raise RecursionError
        self._depth = depth
        self._saved = saved
        self._dims = dims
        self._nodes: list[Node] = []
        self._subgraphs: dict[str, Graph] = {}
        self._scalars = saved.sym_int_values | saved.sym_bool_values | saved.sym_float_values
        self._taken = {*saved.tensor_values, *self._scalars, *(node.name for node in saved.nodes if node.name)}
        self._counts: Counter[str] = Counter()
        self._hinted: set[str] = set()

    def graph(self, name: str, constant_names: dict[int, str]) -> Graph:
        """Builds the graph. `constant_names` has, by position, the inputs that the file lists by value."""
        for at, argument in enumerate(self._saved.inputs):
            arg = to_arg(argument)
            own = arg.name if isinstance(arg, Ref) else constant_names.get(at) or self._fresh_name("arg")
            self._nodes.append(Node(own, "placeholder", own, outputs=[self._value(own, arg)]))
        for node in self._saved.nodes:
            self._add(node)
        results = [to_arg(argument) for argument in self._saved.outputs]
        args: list[Arg] = results[:1] if self._saved.is_single_tensor_return else [Seq(results, True)]
        self._nodes.append(Node(self._fresh_name("output"), "output", "output", args, reads=edges(args, {})))
        graph = fx_graph(name, self._nodes)
        graph.subgraphs, graph.dims = self._subgraphs, self._dims
        return graph

    def _add(self, saved: schema.Node) -> None:
        target = normal_target(saved.target)
        node = Node("", "call_function", target, source=innermost_user_line(saved.metadata.stack_trace))
        node.module = _module_path(saved.metadata.nn_module_stack)
        if saved.metadata.custom and (stream := _STREAM.search(saved.metadata.custom)):
            node.stream = int(stream[1])
        for given in saved.inputs:
            if given.arg.as_graph:
                self._add_subgraph(given.arg.as_graph, node)
            if _is_keyword(given, node):
                node.kwargs[given.name] = to_arg(given.arg)
            else:
                node.args.append(to_arg(given.arg))
        node.reads = edges(node.args, node.kwargs)
        results = [to_arg(argument) for argument in saved.outputs]
        result: Arg = Seq(results) if len(results) > 1 else results[0] if results else None
        if isinstance(result, Ref) and _returns_tuple(saved):
            result = Seq([result])
        if isinstance(result, Ref):
            node.name = result.name
        else:
            node.name = saved.name or self._fresh_name(target.split(".")[1 if "." in target else 0])
        node.outputs = [self._value(node.name, result)]
        self._nodes.append(node)
        if isinstance(result, Seq):
            self._add_items(node, result)

    def _add_subgraph(self, saved: schema.Subgraph, user: Node) -> None:
        if saved.name not in self._subgraphs:
            self._subgraphs[saved.name] = Rebuilder(saved.graph, self._dims, self._depth + 1).graph(saved.name, {})
            value = Value(saved.name, ValueKind.OTHER)
            self._nodes.append(Node(saved.name, "get_attr", saved.name, outputs=[value], module=user.module))

    def _add_items(self, owner: Node, results: Seq) -> None:
        for at, result in enumerate(results.items):
            if all(_UNUSED.fullmatch(name) for name in references([result])):
                continue
            name = result.name if isinstance(result, Ref) else self._fresh_name("getitem")
            args: list[Arg] = [Ref(owner.name), at]
            item = replace(owner, name=name, target="operator.getitem", args=args, kwargs={}, reads=edges(args, {}))
            item.outputs = [self._value(name, result)]
            self._nodes.append(item)
            if isinstance(result, Seq):
                self._add_items(item, result)

    def _fresh_name(self, stem: str) -> str:
        while True:
            name = f"{stem}_{self._counts[stem]}" if self._counts[stem] else stem
            self._counts[stem] += 1
            if name not in self._taken:
                self._taken.add(name)
                return name

    def _value(self, name: str, result: Arg) -> Value:
        if isinstance(result, Seq):
            items = [self._value(f"{name}[{at}]", item) for at, item in enumerate(result.items)]
            return Value(name, ValueKind.TUPLE, items=items)
        if not isinstance(result, Ref):
            return Value(name, ValueKind.SCALAR if isinstance(result, int | float) else ValueKind.OTHER)
        if tensor := self._saved.tensor_values.get(result.name):
            shape, stride = (tuple(map(self._size, sizes)) for sizes in (tensor.sizes, tensor.strides))
            device = str(tensor.device) if tensor.device else None
            strides = stride if len(stride) == len(shape) else None
            return Value(name, ValueKind.TENSOR, schema.DTYPES.get(tensor.dtype), shape, strides, device)
        if scalar := self._scalars.get(result.name):
            is_size = result.name in self._saved.sym_int_values
            return Value(name, ValueKind.SCALAR, scalar=self._size(scalar) if is_size else None)
        return Value(name)

    def _size(self, scalar: schema.Scalar) -> Dim:
        if scalar.as_int is not None:
            return scalar.as_int
        if scalar.as_expr is None:
            return "?"
        text, hint = scalar.as_expr.expr_str, scalar.as_expr.hint
        if hint and hint.as_int is not None and text not in self._hinted:
            self._hinted.add(text)
            record_hint(self._dims, _expression(text), hint.as_int)
        return _expression(text)


def _is_keyword(given: schema.NamedArgument, node: Node) -> bool:
    if given.kind:
        return given.kind == schema.KEYWORD
    if node.target.startswith("higher_order."):
        return bool(given.name)
    is_cast = node.target.startswith(("aten.to.", "aten.view.", "prims."))
    return bool(node.kwargs) or given.name in _KEYWORD_ONLY or (given.name in _KEYWORD_UNLESS_A_CAST and not is_cast)


def _returns_tuple(saved: schema.Node) -> bool:
    """Whether a higher-order op's one result stands in a tuple. Older files tell only by the result's name."""
    if "higher_order" not in saved.target:
        return False
    if saved.is_hop_single_tensor_return is None:
        return any(result.as_tensor and result.as_tensor.name.startswith("getitem") for result in saved.outputs)
    return not saved.is_hop_single_tensor_return


@lru_cache(maxsize=4096)
def _expression(text: str) -> Dim:
    try:
        return symbolic_size(parse(text)) if "Symbol(" in text or "Integer(" in text else size(text)
    except NotUnderstood:
        return text


@lru_cache(maxsize=4096)
def _module_path(stack: str) -> str | None:
    innermost = _MODULE_PATH.match(stack.rpartition(";")[2])
    return (innermost[1] or None) if innermost else None
