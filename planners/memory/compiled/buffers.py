"""The facts about a scheduler graph's storages that hold in every order, and which of its nodes share a call."""

from collections.abc import Collection
from dataclasses import dataclass, field

from msgspec import Struct

from fxlens.model import Graph, Node, Value, ValueKind
from fxlens.model.sizes import ITEM_BYTES
from fxlens.ops.kinds import may_communicate
from fxlens.ops.spellings import of_function
from planners.facts.aliasing import storages
from planners.memory.ledger import Ledger, is_backward, is_resident_name
from planners.memory.profile import Block
from planners.memory.unread import unread_result

_NO_STORAGE = ("NoneLayout", "MultiOutputLayout")
_PADDED_TO = 128  # Bytes.
_MOST_ARGUMENTS = 500  # Past this many, the C++ backend starts a new function.


class Buffer(Struct, gc=False):
    """A storage, before any of it is reused."""

    value: Value
    size: int | None
    first: int
    """The node that needs it first; -1 for an input."""
    users: list[int]
    """In ascending order."""
    kept: bool = False
    category: str = "temporary"
    internal: bool = False
    """Only its own fused node uses it, so it needs no memory."""

    def block(self, name: str, first: int, last: int, reuses: str | None = None) -> Block:
        return Block(name, self.size or 0, first, last, self.users, self.kept, self.category, self.value.device, reuses)


@dataclass
class BufferPlan:
    of: dict[str, str]
    """The storage of each buffer, by name."""
    buffers: dict[str, Buffer] = field(default_factory=dict)
    """By storage. The resident inputs are left out."""
    results: dict[str, list[str]] = field(default_factory=dict)
    """For each tuple, the storages that its kernel allocates, those that nothing reads included."""
    shared_inputs: set[str] = field(default_factory=set)
    """The storages that several inputs are views of."""


def buffer_plan(graph: Graph, ledger: Ledger, handed: Collection[str] | None = None) -> BufferPlan:
    """Lists the buffers of a scheduler graph, and enters its resident inputs in `ledger`.

    For the body of a higher-order op, `handed` names the inputs that its caller has let go of.
    """
    plan = BufferPlan(storages(graph).of)
    _add_inputs(graph, plan, ledger, handed)
    users = _add_produced(graph, plan, ledger)
    for name in graph.outputs:
        if buffer := plan.buffers.get(plan.of.get(name, "")):
            buffer.kept, buffer.category = True, "output"
    communicating = set(filter(may_communicate, {node.target for node in graph.nodes}))
    for at, node in enumerate(graph.nodes):
        if node.members or (node.outputs and not users.get(node.outputs[0].name, True)):
            _mark_internal(node, at, plan.buffers)
        elif node.target in communicating:
            _mark_communicated(node, plan)
    return plan


def _add_produced(graph: Graph, plan: BufferPlan, ledger: Ledger) -> dict[str, list[int]]:
    """Adds the buffers that nodes produce, and returns the users of every storage."""
    of, buffers, size_of = plan.of, plan.buffers, ledger.sizer.of
    users: dict[str, list[int]] = {name: buffer.users for name, buffer in buffers.items()}
    earliest: dict[str, int] = {}
    tuples: list[tuple[int, Value]] = []
    for at, node in enumerate(graph.nodes):
        for value in node.outputs:
            name = value.name
            if of[name] != name:
                earliest.setdefault(of[name], at)
                users.setdefault(of[name], []).append(at)
            elif value.shape is None and (
                value.kind is not ValueKind.UNKNOWN or (value.buffer and value.buffer.layout in _NO_STORAGE)
            ):
                if value.kind is ValueKind.TUPLE:
                    tuples.append((at, value))
            else:
                buffers[name] = Buffer(value, size_of(value), earliest.get(name, at), users.setdefault(name, []))
        for edge in node.reads:
            if edge.keeps_alive:
                if (readers := users.get(storage := of.get(edge.value, ""))) is None:
                    users[storage] = [at]
                elif not readers or readers[-1] != at:
                    readers.append(at)
    for at, value in reversed(tuples):
        _add_results(graph, plan, ledger, at, value, users.get(value.name, []))
    return users


def _add_inputs(graph: Graph, plan: BufferPlan, ledger: Ledger, handed: Collection[str] | None) -> None:
    backward = is_backward(graph)
    resident = {
        plan.of[value.name]
        for value in graph.inputs
        if not backward
        or is_resident_name(value.storage or value.name)
        or (value.buffer and value.buffer.type == "ConstantBuffer")
    }
    if handed is not None:
        resident = {plan.of[value.name] for value in graph.inputs if value.name not in handed}
    for value in graph.inputs:
        name = value.name
        if plan.of[name] != name:
            plan.shared_inputs.add(plan.of[name])
            continue
        if value.kind in (ValueKind.SCALAR, ValueKind.OTHER):
            continue
        size = ledger.sizer.of(value)
        if name in resident:
            ledger.add_resident(size, value.device)
            continue
        if value.storage is None and size and not _is_padded(value):
            # Saved slices of one tensor each span all of it; by their elements they add up to it once.
            size = min(size, ledger.sizer.of_layout(value.dtype, value.shape, None) or size)
        is_saved = value.role != "tangent" and handed is None
        plan.buffers[name] = Buffer(value, size, -1, [], category="saved" if is_saved else "temporary")


def _is_padded(value: Value) -> bool:
    """Whether a layout's only gaps are those that round its strides up, as Inductor does for a GPU."""
    item = ITEM_BYTES.get(value.dtype or "")
    layout = [(step, size) for step, size in zip(value.stride or (), value.shape or (), strict=False) if size != 1]
    numbers = [(step, size) for step, size in layout if isinstance(step, int) and isinstance(size, int)]
    if not item or not layout or len(numbers) < len(layout):
        return False
    extent = 1
    for step, size in sorted(numbers):
        if step != extent and not (0 < (step - extent) * item < min(_PADDED_TO, extent) and step * item % 16 == 0):
            return False
        extent = step * size
    return True


def _add_results(graph: Graph, plan: BufferPlan, ledger: Ledger, at: int, whole: Value, takers: list[int]) -> None:
    """Adds a kernel's results, which it allocates at once and its tuple holds until the last is taken out."""
    picked = [graph.nodes[taker].outputs[0] for taker in takers if is_pick(graph.nodes[taker])]
    names = [name for part in picked for name in plan.results.get(part.name, [part.name]) if name in plan.buffers]
    for item, part in _unread(graph, graph.nodes[at], whole, picked):
        names.append(name := f"{whole.name}[{item}]")
        plan.buffers[name] = Buffer(part, ledger.sizer.of(part), at, [])
    for name in names:
        buffer = plan.buffers[name]
        buffer.first = at
        # With very many results, the last taker stands for all, or the lists would grow quadratically.
        buffer.users[:] = sorted({*buffer.users, *(takers if len(takers) < 32 else takers[-1:])})
    plan.results[whole.name] = names


def _unread(graph: Graph, kernel: Node, whole: Value, picked: list[Value]) -> list[tuple[int, Value]]:
    if whole.items:
        left = [(part.dtype, part.shape) for part in picked]
        unread = []
        for item, part in enumerate(whole.items):
            if (part.dtype, part.shape) in left:
                left.remove((part.dtype, part.shape))
            elif part.shape is not None and not any(other.kind is ValueKind.TUPLE for other in picked):
                unread.append((item, part))
        return unread
    known = of_function(kernel.target)
    if known is None or len(picked) != 1 or known.results[:2] != "TT":
        return []
    item = 0 if picked[0].dtype == "i64" else 1
    source = graph.index.values.get(kernel.reads[0].value) if kernel.reads else None
    other = unread_result(kernel, item, {1 - item: picked[0]}, source)
    return [(item, other)] if other and other.kind is ValueKind.TENSOR else []


def _mark_communicated(node: Node, plan: BufferPlan) -> None:
    for value in node.outputs:
        for name in plan.results.get(value.name, [plan.of[value.name]]):
            if (buffer := plan.buffers.get(name)) and not buffer.kept:
                buffer.category = "communication"


def _mark_internal(node: Node, at: int, buffers: dict[str, Buffer]) -> None:
    if is_extern(node):
        return
    overwritten = {name for value in node.outputs if value.buffer for name in value.buffer.mutates}
    for value in node.outputs:
        buffer = buffers.get(value.name)
        if buffer and not buffer.kept and buffer.first == at and (not buffer.users or buffer.users[-1] == at):
            # A C++ loop stores a reduction's result even if only the same loop reads it.
            stored = value.device == "cpu" and value.buffer is not None and value.buffer.reduction
            buffer.internal = not stored and value.name not in overwritten


def is_nop(node: Node) -> bool:
    return node.op == "NopKernelSchedulerNode"


def is_extern(node: Node) -> bool:
    return "Extern" in node.op


def is_pick(node: Node) -> bool:
    """Whether a node takes one result out of a kernel's tuple."""
    facts = node.outputs[0].buffer if node.outputs else None
    return facts is not None and facts.type == "MultiOutput"


def call_spans(graph: Graph) -> tuple[list[int], list[int]]:
    """Returns the first and the last node of each node's call. Neighbouring CPU loops share one C++ function."""
    nodes = graph.nodes
    starts, ends = list(range(len(nodes))), list(range(len(nodes)))
    start, arguments = 0, set[str]()
    for at, node in enumerate(nodes):
        value = node.outputs[0] if node.outputs else None
        if value is None or value.device != "cpu" or is_extern(node):
            start = at + 1
            continue
        if (
            start == at
            or len(arguments) > _MOST_ARGUMENTS
            or (value.buffer and "Template" in (value.buffer.type or ""))
        ):
            start, arguments = at, set()
        starts[at] = start
        arguments.add(node.outputs[-1].name)
        for edge in node.reads:
            arguments.add(edge.value)
    for at in range(len(nodes) - 1, 0, -1):
        if starts[at] < at:
            ends[at - 1] = ends[at]
    return starts, ends
