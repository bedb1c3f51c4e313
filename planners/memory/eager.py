"""The memory of an FX graph that runs node by node and drops each value after its last use."""

import re
from collections import Counter

from fxlens.model import Graph, Node, Value, ValueKind
from fxlens.ops.groups import WHILE_LOOP
from fxlens.ops.kinds import CONTROL_DEPS, may_communicate, starts_or_awaits_work
from planners.facts.aliasing import Storages, storages
from planners.facts.devices import device_use
from planners.facts.happens_before.walk import ordering_of
from planners.memory.ledger import Ledger, Sizer, is_backward, is_resident_name
from planners.memory.profile import Block, curve_of
from planners.memory.submodules import folded, inlined
from planners.memory.unread import unread_result

_TENSOR_TYPE = re.compile(r"(\w+)\[([\d, ]{0,200})\]")
_INPUTS = ("placeholder", "get_attr")


def eager_ledger(graph: Graph, is_body: bool = False) -> Ledger:
    """Lists the storages of an eager run. The inputs of a higher-order op's body are the outer graph's to count."""
    if flat := inlined(graph):
        ledger = _flat_ledger(flat.graph, is_body)
        ledger.blocks = folded(ledger.blocks, flat, graph)
        return ledger
    return _flat_ledger(graph, is_body)


def _flat_ledger(graph: Graph, is_body: bool) -> Ledger:
    targets = device_use(graph).targets
    graph, held_until = _with_holds(graph, targets)
    found, ledger = storages(graph), Ledger(Sizer(graph))
    users = _users(graph, found)
    for storage, wait in held_until.items():
        users[storage] = sorted({*users.get(storage, ()), wait})
    frees_inputs = not is_body and is_backward(graph)
    _add_storages(graph, ledger, users, frees_inputs, set(filter(may_communicate, targets)))
    if frees_inputs and any(b.category == "saved" and found.owners[b.name][1].storage is None for b in ledger.blocks):
        ledger.notes.append(
            "A saved tensor may be a view of a weight or of another saved tensor, but is counted separately. "
            "To correct that, add the forward graph of the same stage."
        )
    _add_module_tensors(graph, ledger)
    if graph.subgraphs:
        _add_bodies(graph, ledger)
    return ledger


def _add_storages(
    graph: Graph, ledger: Ledger, users: dict[str, list[int]], frees_inputs: bool, communicating: set[str]
) -> None:
    nodes, found = graph.nodes, storages(graph)
    inputs = [node for node in nodes if node.op in _INPUTS and node.outputs]
    resident = {found.of[node.name] for node in inputs if _stays(node, frees_inputs)}
    start, end = first_computed(graph), len(nodes) - 1
    for name, (at, value) in found.owners.items():
        node = nodes[at]
        if value.shape is None and node.name in found.parts:
            value = _unannotated_part(graph, node, name, value, found)
            if value.kind is ValueKind.OTHER:
                continue
        size = ledger.sizer.of(value)
        if name in resident or (node.op in _INPUTS and _stays(node, frees_inputs)):
            ledger.add_resident(size, value.device)
            continue
        if size is None:
            ledger.unknown.append(name)
            continue
        readers = users.get(name) or []
        first = -1 if node.op == "placeholder" else at
        last = readers[-1] if readers and readers[-1] > at else at
        if first < 0:
            last = max(last, start)
        block = Block(name, size, first, last, readers, device=value.device)
        if nodes[last].op == "output" and readers:
            block.kept, block.category, block.last = True, "output", end
        elif first < 0 and node.role != "tangent":
            block.category = "saved"
        elif node.target in communicating:
            block.category = "communication"
        ledger.blocks.append(block)


def first_computed(graph: Graph) -> int:
    """Returns the position at which the inputs end."""
    return next((at for at, node in enumerate(graph.nodes) if node.op != "placeholder"), 0)


def _with_holds(graph: Graph, targets: set[str]) -> tuple[Graph, dict[str, int]]:
    """Returns the graph with its ordering wrappers opened, and the wait until which each lent storage is held."""
    has_waits = any(starts_or_awaits_work(target) or target == CONTROL_DEPS for target in targets)
    ordering = ordering_of(graph) if has_waits or any(node.stream for node in graph.nodes) else None
    return (ordering.graph, ordering.held_until) if ordering else (graph, {})


def _stays(node: Node, frees_inputs: bool) -> bool:
    if node.op == "get_attr" or not frees_inputs or is_resident_name(node.outputs[0].storage or ""):
        return True
    return node.role not in ("saved", "tangent") if node.role else is_resident_name(node.name)


def _users(graph: Graph, found: Storages) -> dict[str, list[int]]:
    """Returns the users of each storage, in ascending order. A tuple keeps all of its parts alive."""
    users: dict[str, list[int]] = {}
    of, parts = found.of, found.parts
    distinct = {name: set(held.values()) for name, held in parts.items()}
    for at, node in enumerate(graph.nodes):
        for edge in node.reads:
            if not edge.keeps_alive:
                continue
            for storage in distinct[edge.value] if edge.value in parts else (of.get(edge.value, ""),):
                if (readers := users.get(storage)) is None:
                    users[storage] = [at]
                elif readers[-1] != at:
                    readers.append(at)
    return users


def _unannotated_part(graph: Graph, node: Node, name: str, value: Value, found: Storages) -> Value:
    parts = found.parts[node.name]
    item = next((item for item, storage in parts.items() if storage == name), 0)
    siblings = {item: found.owners[storage][1] for item, storage in parts.items() if storage in found.owners}
    if all(sibling.shape is None for sibling in siblings.values()):
        return value
    source = graph.index.values.get(node.reads[0].value) if node.reads else None
    return unread_result(node, item, siblings, source) or value


def _add_module_tensors(graph: Graph, ledger: Ledger) -> None:
    fetched = {node.target for node in graph.nodes if node.op == "get_attr"} if graph.modules else set()
    for path, record in graph.modules.items():
        for name, spelled in record.tensors.items():
            if f"{path}.{name}" not in fetched and (parsed := _TENSOR_TYPE.fullmatch(spelled)):
                shape = tuple(map(int, re.findall(r"\d+", parsed[2])))
                ledger.add_resident(ledger.sizer.of_layout(parsed[1], shape, None), None)


def _add_bodies(graph: Graph, ledger: Ledger) -> None:
    """Adds what the body of a higher-order op needs beyond its results, which is alive during that one node."""
    named = {node.name: node.target for node in graph.nodes if node.op == "get_attr" and node.target in graph.subgraphs}
    needs: dict[str, int] = {}
    for target in dict.fromkeys(named.values()):
        body = graph.subgraphs[target]
        inner = eager_ledger(body, is_body=True)
        needs[target] = max(curve_of(inner.blocks, len(body.nodes)), default=0)
        ledger.unknown += [f"{target}.{name}" for name in inner.unknown]
        ledger.sizer.missing_symbols |= inner.sizer.missing_symbols
    made: Counter[int] = Counter()
    for block in ledger.blocks:
        made[block.first] += block.size
    for at, node in enumerate(graph.nodes):
        bodies = [needs[named[edge.value]] for edge in node.reads if edge.value in named]
        results = 0 if node.target == WHILE_LOOP else made[at]  # Those of one iteration are alive during the next.
        # A mask or score function runs inside the attention kernel, on single elements.
        if bodies and "flex_attention" not in node.target and (extra := max(bodies) - results) > 0:
            ledger.blocks.append(Block(f"{node.name} (inside)", extra, at, at))
