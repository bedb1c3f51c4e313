"""Joins a graph to the pickled module that owns it: its parameters, submodules and subgraphs."""

import re
from collections.abc import Callable
from typing import Any

from fxlens.model import Graph, Name, Value, ValueKind
from fxlens.model.graph import ModuleRecord
from fxlens.model.notes import Note, NoteKind
from fxlens.model.sizes import format_type
from fxlens.readers.fx.pickles.graph_pickler import PickledNodes
from fxlens.readers.fx.pickles.records import Budget, Record, Refused, fields, made_by, text, to_arg
from fxlens.readers.fx.pickles.tensors import tensor_value
from fxlens.readers.fx.text.scanning import Scan

_STORES = ("_parameters", "_buffers", "_modules")
_ROLES: dict[str, Any] = {"_parameters": "parameter", "_buffers": "buffer"}
GRAPH_MODULE = "torch.fx.graph_module.reduce_graph_module"
_GRAPH_PICKLER = "_GraphModulePickleData.unpickle"
_MAY_BE_STALE = Note.of(
    NoteKind.ASSUMPTION,
    "A pickle holds the graph as of the last gm.recompile(), so it may predate your last pass."
    " Call that before you save, or upload the text of gm.print_readable().",
)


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


_IMPORT = re.compile(r"^from ([\w.]++) import (\w++) as (\w++)$", re.MULTILINE)


class GraphModules:
    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._seen: set[int] = set()

    def read(self, module: Record, name: str, depth: int = 0) -> Graph:
        self._budget.spend(depth=depth)
        if module.maker == GRAPH_MODULE:
            graph = self._from_code(module, name)
        else:
            graph = PickledNodes(self._budget).graph(fields(fields(module.args[0]).get("graph")).get("nodes"), name)
        graph.name = name
        if module.maker == GRAPH_MODULE and not depth:
            graph.notes.append(_MAY_BE_STALE)
        attach(graph, module, self._budget, lambda body, target: self._subgraph(body, target, depth + 1))
        return graph

    def _subgraph(self, module: Record, name: str, depth: int) -> Graph:
        graph = self.read(module, name, depth)
        graph.stage = graph.phase = None
        return graph

    def _from_code(self, module: Record, name: str) -> Graph:
        state = module_state(module)
        code = text(state.get("_code")) or text(state.get("code")) or ""
        imports = (text(module.args[1]) if len(module.args) > 1 else None) or ""
        for part in (code, imports):
            self._budget.spend(len(part) // 16 + 20 if id(part) in self._seen else 0)
            self._seen.add(id(part))
        functions = {alias: f"{owner}.{function}" for owner, function, alias in _IMPORT.findall(imports)}
        graphs = Scan(code, name, functions, is_generated=True).graphs
        if not graphs:
            raise Refused("the GraphModule in this pickle has no complete code. Call gm.recompile() before saving it.")
        return graphs[0]
