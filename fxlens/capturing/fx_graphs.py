"""Copies a live FX graph, which may be broken, into the model. Nothing in it is run or changed."""

import re
from collections import Counter
from typing import Any

import torch

from fxlens.capturing.arguments import inert, target_name
from fxlens.capturing.environment import declare_op
from fxlens.capturing.provenance import module_of, module_path, source_of
from fxlens.capturing.storages import StorageNamer
from fxlens.capturing.structure import NodeNames
from fxlens.capturing.values import Symbols, ValueReader, dtype_name
from fxlens.model import Arg, Edge, Graph, Node, Value, ValueKind, references
from fxlens.model.graph import ModuleRecord
from fxlens.model.identifying import EXPORT_ROLES

_EXAMPLE_KEYS = ("val", "example_value", "tensor_meta")
_ABSENT = object()
_STATE = re.compile(r"(.*)\._(parameter|buffer)s\[")


def fx_graph(live: Any, name: str = "forward") -> Graph:
    """Copies a live GraphModule or torch.fx.Graph into the model."""
    graph, owner = (live, live.owning_module) if isinstance(live, torch.fx.Graph) else (live.graph, live)
    with torch._C.DisableTorchFunction():  # A mode that is tracing must not see these reads.
        return _Copier(graph, owner, name).copy()


def exported_graph(program: Any, name: str = "forward") -> Graph:
    graph = fx_graph(program.graph_module, name)
    graph.stage = "export"
    specs = {getattr(spec.arg, "name", None): spec for spec in program.graph_signature.input_specs}
    for node in graph.nodes:
        if node.op == "placeholder" and (spec := specs.get(node.name)):
            node.role = EXPORT_ROLES.get(spec.kind.name)
            node.module = (spec.target or "").rpartition(".")[0] or None
    return graph


class _Copier:
    def __init__(self, live: torch.fx.Graph, owner: Any, name: str) -> None:
        self._live = live
        self._owner = owner
        self._graph = Graph(name, "fx", [])
        self._names = NodeNames(live)
        self._values = ValueReader(Symbols())
        self._storages = StorageNamer(self._values.symbols)
        self._targets: dict[int, str] = {}

    def copy(self) -> Graph:
        graph = self._graph
        graph.nodes = [self._node(node) for node in self._live.nodes]
        graph.dims = self._values.symbols.hints
        meshes = Counter(value.mesh for node in graph.nodes for value in node.outputs if value.mesh)
        graph.mesh = meshes.most_common(1)[0][0] if meshes else None
        for body in graph.subgraphs.values():
            graph.dims = body.dims | graph.dims
            graph.declarations.ops.update(body.declarations.ops)
        return graph

    def _node(self, live: torch.fx.Node) -> Node:
        args = [self._inert(arg) for arg in live.args]
        kwargs = {key: self._inert(arg) for key, arg in live.kwargs.items()}
        reads = [Edge(name) for name in dict.fromkeys(references([*args, *kwargs.values()]))]
        node = Node(self._names.of(live), live.op, self._target(live.target), args, kwargs, reads)
        if live.op == "output":
            return node
        node.module, node.source = module_of(live), source_of(live)
        custom = live.meta.get("custom")
        if isinstance(custom, dict) and type(custom.get("stream")) is int:
            node.stream = custom["stream"]
        # ExecuTorch's tag, or the one that split_by_tags goes by, which is ignored on an attribute.
        tag = live.meta.get("delegation_tag", None if live.op == "get_attr" else getattr(live, "tag", None))
        node.partition = str(tag) if type(tag) is int or (isinstance(tag, str) and tag) else None
        example = next((live.meta[key] for key in _EXAMPLE_KEYS if key in live.meta), _ABSENT)
        if live.op == "placeholder":
            _describe_input(node, live, example)
        elif live.op in ("get_attr", "call_module"):
            attribute = self._attribute(node)
            if live.op == "get_attr" and not isinstance(example, torch.Tensor) and attribute is not _ABSENT:
                example = attribute
        elif live.args:
            declare_op(self._graph.declarations, live.args[0])  # A higher-order op may wrap a custom one.
        value = Value(node.name) if example is _ABSENT else self._values.read(node.name, example)
        if example is None and live.users:  # Some passes leave None where they know nothing.
            value.kind = ValueKind.UNKNOWN
        self._storages.name(live, value, example)
        node.outputs = [value]
        return node

    def _inert(self, arg: Any) -> Arg:
        return inert(arg, self._values.symbols, self._names.of)

    def _target(self, target: Any) -> str:
        if id(target) not in self._targets:
            self._targets[id(target)] = target_name(target)
            declare_op(self._graph.declarations, target)
        return self._targets[id(target)]

    def _attribute(self, node: Node) -> Any:
        """Finds what a get_attr or call_module node names, and records what it is."""
        holder, found = None, self._owner
        for word in node.target.split("."):
            holder, found = found, getattr(found, word, _ABSENT)
        if isinstance(found, torch.fx.GraphModule):
            if node.target not in self._graph.subgraphs:
                self._graph.subgraphs[node.target] = fx_graph(found, node.target)
        elif isinstance(found, torch.nn.Module):
            self._graph.modules[node.target] = self._module(found)
        elif isinstance(found, torch.Tensor):
            is_buffer = word in getattr(holder, "_buffers", ())
            node.role = "parameter" if isinstance(found, torch.nn.Parameter) else "buffer" if is_buffer else "constant"
            node.module = node.target.rpartition(".")[0] or node.module
        return found

    def _module(self, module: torch.nn.Module) -> ModuleRecord:
        settings = {key: self._inert(item) for key, item in vars(module).items() if key[0] != "_" and _is_plain(item)}
        tensors = {
            key: f"{dtype_name(tensor.dtype)}[{', '.join(map(str, tensor.shape))}]"
            for key, tensor in (*module.named_parameters(recurse=False), *module.named_buffers(recurse=False))
            if not torch.nn.parameter.is_lazy(tensor)
        }
        children = {key: self._module(child) for key, child in module.named_children()}
        return ModuleRecord(f"{type(module).__module__}.{type(module).__qualname__}", settings, tensors, children)


def _is_plain(setting: object) -> bool:
    if isinstance(setting, (tuple, list)):
        return all(map(_is_plain, setting))
    return setting is None or isinstance(setting, (bool, int, float, str))


def _describe_input(node: Node, live: torch.fx.Node, example: Any) -> None:
    """Describes an input from the source expression that Dynamo keeps for it."""
    source = getattr(live.meta.get("grapharg"), "source", None) or getattr(live, "_dynamo_source", None)
    node.module = None  # Dynamo notes the module that first used the input, which need not own it.
    if source is None or not isinstance(example, torch.Tensor):
        return
    try:
        expression = source.name() if callable(source.name) else source.name
    except NotImplementedError:
        return
    if state := _STATE.match(expression):
        node.role = "parameter" if state[2] == "parameter" else "buffer"
        node.module = module_path(state[1])
    else:
        node.role = "parameter" if isinstance(example, torch.nn.Parameter) else "argument"
