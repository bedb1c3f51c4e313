"""Joins a graph to the pickled module that owns it: its parameters, submodules and subgraphs."""

from collections.abc import Callable
from typing import Any

from fxlens.model import Graph, Name, Value, ValueKind
from fxlens.model.modules import ModuleRecord
from fxlens.readers.pickles.records import Budget, Record, fields, made_by, to_arg
from fxlens.readers.pickles.tensors import tensor_value
from fxlens.sizes import format_type

_STORES = ("_parameters", "_buffers", "_modules")
_ROLES: dict[str, Any] = {"_parameters": "parameter", "_buffers": "buffer"}
GRAPH_MODULE = "torch.fx.graph_module.reduce_graph_module"
_GRAPH_PICKLER = "_GraphModulePickleData.unpickle"


def is_graph_module(thing: Any) -> bool:
    return made_by(thing, GRAPH_MODULE, _GRAPH_PICKLER) and bool(thing.args)


def module_state(module: Any) -> dict[Any, Any]:
    if not is_graph_module(module):
        return fields(module)
    state = fields(module.args[0])
    return state if module.maker == GRAPH_MODULE else fields(state.get("gm_dict"))


def attach(graph: Graph, owner: Record, budget: Budget, read_subgraph: Callable[[Record, str], Graph]) -> None:
    for node in graph.nodes:
        if node.op not in ("get_attr", "call_module") or node.target in graph.modules:
            continue
        thing, store = _look_up(owner, node.target)
        if is_graph_module(thing):
            if node.target not in graph.subgraphs:
                graph.subgraphs[node.target] = read_subgraph(thing, node.target)
            if node.op == "get_attr":
                node.outputs = [Value(node.name, ValueKind.OTHER)]
        elif node.op == "call_module":
            if isinstance(thing, Record):
                graph.modules[node.target] = _record(thing, budget, 0)
        elif value := tensor_value(node.name, thing):
            node.role = _ROLES.get(store, "constant")
            if not node.outputs or node.outputs[0].shape is None:
                node.outputs = [value]


def _look_up(owner: Any, path: str) -> tuple[Any, str]:
    found = ""
    for name in path.split("."):
        state = module_state(owner)
        found = next((store for store in _STORES if name in fields(state.get(store))), "")
        owner = fields(state[found])[name] if found else state.get(name)
    return owner, found


def _record(module: Record, budget: Budget, depth: int) -> ModuleRecord:
    state = module_state(module)
    record = ModuleRecord(module.maker)
    for store in (state, *(fields(state.get(store)) for store in _STORES)):
        budget.spend(len(store) + 1, depth)
        for name, thing in store.items():
            if not isinstance(name, str) or (store is state and _is_bookkeeping(name)):
                continue
            if value := tensor_value(name, thing):
                record.tensors[name] = format_type(value)
            elif store is state.get("_modules") and isinstance(thing, Record):
                record.children[name] = _record(thing, budget, depth + 1)
            elif not isinstance(thing, Record | dict):
                record.attributes[name] = to_arg(thing, budget, lambda other: Name(f"<{other.maker}>"))
    return record


def _is_bookkeeping(name: str) -> bool:
    return (
        name in _STORES
        or "hook" in name
        or name in ("_non_persistent_buffers_set", "_flat_weights", "_flat_weight_refs")
    )
