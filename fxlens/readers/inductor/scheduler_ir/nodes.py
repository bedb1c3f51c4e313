"""Turns one entry of a scheduler dump into a node."""

import re
from collections.abc import Iterable

from fxlens.model import Edge, Node, Value, ValueKind
from fxlens.model.scheduler import BufferFacts
from fxlens.readers.inductor.scheduler_ir.entries import Entry
from fxlens.readers.inductor.scheduler_ir.fields import last_loads, parse_accesses, parse_dependencies, parse_layout

_QUOTED = re.compile(r"'([^']*)'")
_KINDS = {"MultiOutputLayout": ValueKind.TUPLE, "NoneLayout": ValueKind.OTHER}
_PLUMBING = {"constant", "index_expr", "store", "store_reduction", "check_bounds", "masked"}
_MINOR = {"to_dtype", "add", "sub", "mul", "truediv", "neg", "where", "and_", "eq", "ne", "lt", "le", "gt", "ge"}
_NAMED_OPERATIONS = 3


def node_of(entry: Entry, layouts: dict[str, str]) -> Node:
    node = _node(entry, layouts)
    loops = zip(entry.members or [entry], node.members or [node], strict=True)
    _describe_loops([(part, made) for part, made in loops if part.inner_classes == ["ComputedBuffer"]])
    return node


def _describe_loops(loops: list[tuple[Entry, Node]]) -> None:
    """Adds the facts that decide whether a loop may write over one of its inputs."""
    ways: dict[str, set[str]] = {}
    reads = []
    for part, _ in loops:
        listed = (part.fields.get((part.name, key), "") for key in ("unmet_dependencies", "met_dependencies"))
        reads.append(dict(accesses := parse_accesses("".join(listed))))
        for name, way in accesses:
            ways.setdefault(name, set()).add(way)
    for (part, node), own in zip(loops, reads, strict=True):
        writes = parse_accesses(part.fields.get((part.name, "writes"), ""))
        if len(node.outputs) == 1 and (facts := node.outputs[0].buffer):
            facts.reduction = not part.fields.get((part.name, "sizes"), "[])").endswith(("[])", "())"))
            if len(writes) == 1 and (written := writes[0][1]):
                facts.overwritable = [name for name in part.layouts | own if name in own and ways[name] == {written}]


def _node(entry: Entry, layouts: dict[str, str]) -> Node:
    members = [_node(member, layouts) for member in entry.members]
    if members:
        outputs = [value for member in members for value in member.outputs]
    else:
        outputs = [_output(entry, name, ir_class, layouts) for name, ir_class in buffers_of(entry).items()]
    overwrites = any(value.buffer and value.buffer.mutates for value in outputs)
    reads = [
        *parse_dependencies(entry.fields.get((entry.name, "unmet_dependencies"), ""), False, overwrites),
        *parse_dependencies(entry.fields.get((entry.name, "met_dependencies"), ""), True, overwrites),
    ]
    if members:
        _take_last_accesses(reads, members)
    elif entry.loop:
        last = last_loads(entry.loop)
        reads.sort(key=lambda edge: edge.met and edge.value in last and edge.elements == last[edge.value])
    return Node(entry.name, entry.node_class, _target(entry), reads=reads, outputs=outputs, members=members)


def buffers_of(entry: Entry) -> dict[str, str]:
    if named := entry.fields.get((entry.name, "snodes")):  # Up to PyTorch 2.1, a fused node only names its parts.
        return dict.fromkeys(_QUOTED.findall(named), "ComputedBuffer")
    return {entry.name: entry.inner_classes[0]} if entry.outputs_closed is None else entry.buffers


def value_of(name: str, layout_text: str | None, facts: BufferFacts) -> Value:
    if (layout := parse_layout(layout_text) if layout_text else None) is None:
        return Value(name, buffer=facts)
    facts.layout = layout.name
    kind = _KINDS.get(layout.name, ValueKind.TENSOR)
    return Value(name, kind, layout.dtype, layout.shape, layout.stride, layout.device, buffer=facts)


def _output(entry: Entry, name: str, ir_class: str, layouts: dict[str, str]) -> Value:
    fields = entry.fields
    facts = BufferFacts(ir_class)
    if aliases := fields.get((name, "aliases")):
        facts.aliases = _QUOTED.findall(aliases)
    if mutations := fields.get((name, "mutations")):
        facts.mutates = _QUOTED.findall(mutations)
    value = value_of(name, fields.get((name, "layout")) or layouts.get(name), facts)
    if value.kind is ValueKind.TUPLE and (name, "users") in fields:
        facts.users = _QUOTED.findall(fields[name, "users"])
    return value


def _take_last_accesses(reads: list[Edge], members: list[Node]) -> None:
    """Puts a fused node's accesses in its members' order.

    The dump sorts them, but Inductor sizes an input by the last access in that order.
    """
    turn: dict[tuple[str, object], int] = {}
    for member in members:
        own = dict.fromkeys((edge.value, edge.elements) for edge in reversed(member.reads))
        for access in reversed(own):
            turn.setdefault(access, len(turn) + 1)
    reads.sort(key=lambda edge: turn.get((edge.value, edge.elements), 0) if edge.met else 0)


def label(operators: Iterable[str]) -> str | None:
    """Names the few operators that say most about a loop, or returns None if it only moves data."""
    telling = sorted(dict.fromkeys(name for name in operators if name not in _PLUMBING), key=_MINOR.__contains__)
    return ", ".join(telling[:_NAMED_OPERATIONS]) + (", …" if len(telling) > _NAMED_OPERATIONS else "") or None


def _target(entry: Entry) -> str:
    parts = entry.members or [entry]
    if named := label(name for part in parts for name in _operators(part)):
        return named
    return "copy" if any(part.layouts.keys() - buffers_of(part).keys() for part in parts) else "fill"


def _operators(entry: Entry) -> list[str]:
    kernel = entry.fields.get((entry.name, "node.kernel"), "None")
    if kernel != "None":
        return [kernel.removeprefix("torch.ops.")]
    if entry.inner_classes[0] != "ComputedBuffer":
        return [entry.inner_classes[0] if entry.inner_classes[0] != "NoneType" else entry.node_class]
    reductions, others = [], []
    for call in entry.operations:
        name = call.partition("(")[0]
        if name == "reduction":
            reductions.extend(_QUOTED.findall(call)[:1])
        else:
            others.append(name)
    return reductions + others
