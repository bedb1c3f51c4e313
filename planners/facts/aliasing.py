"""Which values share memory, and which nodes write to it, in FX and scheduler graphs."""

from dataclasses import dataclass, field
from functools import cached_property

from fxlens.model import Arg, Graph, Name, Node, Ref, Seq, Value, ValueKind
from fxlens.model.sizes import dtype_abbreviation
from fxlens.ops import Effects, argument, effects, op_name
from fxlens.ops.groups import COPY_BY_LAYOUT, GETATTR, GETITEM, INVOKE_SUBGRAPH, TRITON_FUNCTIONAL
from fxlens.ops.kinds import controls_device
from fxlens.ops.spellings import CAST_METHODS, of_function
from planners.facts import once_per_graph
from planners.facts.devices import asked_device, same_device
from planners.facts.strides import Layouts, channels_last, contiguous, same_layout, viewed

_PICKERS = {*GETITEM, *GETATTR}
_RESULT_FIELDS = {"values": 0, "indices": 1}
_PAIR_WITH_DIM = ("max", "min", "median", "nanmedian")
_NO_TENSOR = (ValueKind.SCALAR, ValueKind.OTHER)
_INNER_ITEMS = 1_000_000
"""The tensors of an inner tuple are numbered from a multiple of this, clear of the outer tuple's own."""


@dataclass
class Storages:
    of: dict[str, str] = field(default_factory=dict)
    """For every value, its storage. A storage is named after the value that owns it."""
    writes: dict[int, list[str]] = field(default_factory=dict)
    """By node position: the storages that existed before the node, and that it overwrites."""
    parts: dict[str, dict[int, str]] = field(default_factory=dict)
    """For each tuple of an FX graph: the storage of each tensor in it."""
    owners: dict[str, tuple[int, Value]] = field(default_factory=dict)
    """For each tensor storage of an FX graph: the node that makes it, and its owner."""


@once_per_graph
def storages(graph: Graph) -> Storages:
    """Finds the storage of each value. Without shapes, an op that copies only sometimes counts as a view."""
    return _FxTracer(graph).trace() if graph.kind == "fx" else _of_buffers(graph)


def _of_buffers(graph: Graph) -> Storages:
    recorded: dict[str, str] = {}
    of = {value.name: recorded.setdefault(value.storage or value.name, value.name) for value in graph.inputs}
    shared: dict[str, str] = {}
    written = []
    for at, node in enumerate(graph.nodes):
        for value in node.outputs:
            of[value.name] = value.name
            if (facts := value.buffer) is None:
                continue
            if value.storage in of and value.storage != value.name:
                shared[value.name] = value.storage
            elif facts.mutates:
                shared[value.name] = facts.mutates[0]
                written.append((at, facts.mutates))
            elif facts.aliases and _really_aliases(graph, value, facts.aliases[0]):
                shared[value.name] = facts.aliases[0]
    for start in list(shared):
        chain, name = [], start
        while name in shared:
            chain.append(name)
            name = shared.pop(name)
        of.update(dict.fromkeys(chain, of.get(name, name)))
    writes: dict[int, list[str]] = {}
    for at, names in written:
        writes.setdefault(at, []).extend(of.get(name, name) for name in names)
    return Storages(of, writes)


def _really_aliases(graph: Graph, value: Value, base: str) -> bool:
    """Whether a listed alias is real.

    Inductor lists what a kernel writes among the aliases of its results, even of new ones.
    """
    if value.buffer and value.buffer.layout == "NonOwningLayout":
        return True
    is_part = value.buffer is not None and value.buffer.type == "MultiOutput"
    if (at := graph.index.producer.get(base if is_part else value.name)) is None:
        return True
    kernel = graph.nodes[at]
    if known := of_function(kernel.target):
        return any(known.aliases)
    return not any(other.buffer and other.buffer.mutates for other in kernel.outputs)


def _of_region(graph: Graph, call: Node) -> Effects | None:
    """Finds the effects of an invoke_subgraph. In training it returns what it saves, which may view its inputs."""
    holder = graph.index.position.get(call.args[0].name) if call.args and isinstance(call.args[0], Ref) else None
    body = None if holder is None else graph.subgraphs.get(graph.nodes[holder].target)
    if not body or not body.nodes or not body.nodes[-1].args or not isinstance(results := body.nodes[-1].args[0], Seq):
        return None
    of = storages(body).of
    inputs = (of.get(node.name) for node in body.nodes if node.op == "placeholder")
    given = {name: arg.name for name, arg in zip(inputs, call.args[2:], strict=False) if isinstance(arg, Ref)}
    aliases = tuple(given.get(of.get(item.name, "")) if isinstance(item, Ref) else None for item in results.items)
    return Effects(aliases, results="L") if any(aliases) else None


def owner_of(graph: Graph, storage: str) -> tuple[int | None, Value | None]:
    """Returns the position of the node that makes a storage, and the value that owns it, where the graph has them."""
    at = graph.index.producer.get(storage)
    # Only the part of a tuple is named after another node than its maker, so no other needs the whole graph traced.
    is_part = graph.kind == "fx" and (at is None or graph.nodes[at].target in _PICKERS)
    return (storages(graph).owners.get(storage) if is_part else None) or (at, graph.index.values.get(storage))


def picked_item(node: Node) -> int | None:
    """Returns which item `node` takes, if its first argument should be a tuple."""
    if node.target in _PICKERS and len(node.args) == 2 and type(node.args[0]) is Ref:
        key = node.args[1]
        if node.target in GETITEM and type(key) is int:
            return key
        if node.target not in GETITEM and isinstance(key, str):
            return _RESULT_FIELDS.get(key)
    return None


class _FxTracer:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._values = graph.index.values
        self._found = Storages()
        self._recorded: dict[str, str] = {}
        self._picks: dict[str, dict[int, Value]] = {}
        self._inner: dict[str, dict[int, str]] = {}
        self._plain: set[str] = set()
        """The values that are known to hold no tensor."""
        self._layouts = Layouts(graph)

    def trace(self) -> Storages:
        graph, found = self._graph, self._found
        for node in graph.nodes:
            if node.target in _PICKERS and node.outputs and (item := picked_item(node)) is not None:
                self._picks.setdefault(node.args[0].name, {}).setdefault(item, node.outputs[0])  # type: ignore[union-attr]
        calls = (node for node in graph.nodes if node.op != "placeholder")
        targets = {node.target for node in calls if node.outputs and node.outputs[0].stride is None}
        follow = any(not COPY_BY_LAYOUT.isdisjoint(target.split(".")) for target in targets)
        for at, node in enumerate(graph.nodes):
            if not node.outputs:
                continue
            value = node.outputs[0]
            found.of[value.name] = value.name
            if node.op in ("placeholder", "get_attr"):
                self._add_input(at, node, value)
                continue
            effect = effects(node, graph.modules)
            if effect is None and node.target == INVOKE_SUBGRAPH:
                effect = _of_region(graph, node)
            if effect and effect.writes and (written := self._held_by(effect.writes)):
                found.writes[at] = written
            if effect and not effect.aliases and value.shape is not None and node.target not in _PICKERS:
                base, found.owners[value.name] = None, (at, value)  # A new tensor, as most are.
            else:
                base = self._add_result(at, node, value, effect)
            if follow:
                self._layouts.follow(node, effect, base)
        return found

    def _held_by(self, names: tuple[str, ...]) -> list[str]:
        found = self._found
        held = [
            storage
            for name in names
            if name not in self._plain
            for storage in (found.parts[name].values() if name in found.parts else [found.of.get(name, name)])
        ]
        return list(dict.fromkeys(held))

    def _add_input(self, at: int, node: Node, value: Value) -> None:
        if value.kind in _NO_TENSOR or (node.op == "get_attr" and node.target in self._graph.subgraphs):
            self._plain.add(value.name)
        elif value.items:
            self._add_tuple(at, node, value, None)
        else:
            identity = value.storage or (f"self.{node.target}" if node.op == "get_attr" else None)
            owner = value.name if identity is None else self._recorded.setdefault(identity, value.name)
            self._found.of[value.name] = owner
            self._found.owners.setdefault(owner, (at, value))

    def _add_result(self, at: int, node: Node, value: Value, effect: Effects | None) -> str | None:
        """Returns the value that the result is a view of, if it is one."""
        found, name = self._found, value.name
        first = node.reads[0].value if node.reads else ""
        if first in found.parts and node.target in _PICKERS:
            self._add_part(at, node, value, first)
            return first
        if value.shape is None and value.kind is not ValueKind.TENSOR:
            if self._holds_no_tensor(at, node, value, effect):
                self._plain.add(name)
                return None
            results = effect.results if effect else "?"
            if value.kind is ValueKind.TUPLE or results not in ("T", "?") or (results == "?" and name in self._picks):
                self._add_tuple(at, node, value, effect)
                return effect.alias_of(0) if effect else None
        base = None if effect and not effect.aliases else self._base(node, value, effect, 0)
        if base is None:
            found.owners[name] = at, value
        else:
            found.of[name] = found.of.get(base, base)
        return base

    def _holds_no_tensor(self, at: int, node: Node, value: Value, effect: Effects | None) -> bool:
        if node.target == TRITON_FUNCTIONAL:  # It returns a dict of clones, so each item that is taken is new.
            return True
        if value.kind is not ValueKind.UNKNOWN:
            return value.kind in _NO_TENSOR
        if effect is None:
            return controls_device(node.target) or not self._graph.index.successors[at] or self._is_plain_call(node)
        if not effect.results.strip("-"):
            return True
        return "operator." in node.target and all(edge.value in self._plain for edge in node.reads)

    def _is_plain_call(self, node: Node) -> bool:
        """Whether a Python call lacks the annotation that the file gives every tensor, as a stream or a flag does.

        An operator does not count, since a pass that adds one may leave it without an annotation.
        """
        is_python = node.op == "call_method" or node.target.startswith(("torch.", "builtins."))
        picks = self._picks.get(node.name, {}).values()
        return is_python and self._is_annotated and all(pick.shape is None for pick in picks)

    @cached_property
    def _is_annotated(self) -> bool:
        """Whether the shapes come from the file. Inference gives storages too, and skips what it cannot run."""
        results = [value for node in self._graph.nodes if node.op.startswith("call_") for value in node.outputs]
        return any(value.shape is not None for value in results) and not any(value.storage for value in results)

    def _add_tuple(self, at: int, node: Node, value: Value, effect: Effects | None) -> None:
        found = self._found
        picks = self._picks.get(value.name, {})
        results = effect.results if effect and effect.results not in ("T", "L", "?") else ""
        if not results and op_name(node) in _PAIR_WITH_DIM:
            results = "TT"
        count = len(value.items) or len(results)
        picks = {item % count if count else item: pick for item, pick in picks.items()}
        parts = found.parts[value.name] = {}
        for item in range(count) or sorted(picks) or range(bool(effect and effect.aliases)):
            part = value.items[item] if value.items else picks.get(item) or Value(f"{value.name}[{item}]")
            if part.kind in _NO_TENSOR or results[item : item + 1] == "-":
                continue
            name = picks[item].name if item in picks else f"{value.name}[{item}]"
            if leaves := self._leaves(name, part):
                inner = self._inner[name] = {
                    place: self._own(at, node, leaf_name, leaf, effect, item)
                    for place, (leaf_name, leaf) in leaves.items()
                }
                parts.update({(item + 1) * _INNER_ITEMS + place: owner for place, owner in inner.items()})
            else:
                parts[item] = found.of[f"{value.name}[{item}]"] = self._own(at, node, name, part, effect, item)

    def _leaves(self, name: str, part: Value) -> dict[int, tuple[str, Value]]:
        """Returns the tensors of a nested tuple, such as an LSTM's state. Text annotates them only where taken."""
        if part.shape is not None:
            return {}
        picks = self._picks.get(name, {})
        return {
            place: (picks[place].name if place in picks else f"{name}[{place}]", leaf)
            for place, leaf in (enumerate(part.items) if part.items else picks.items())
            if leaf.shape is not None
        }

    def _own(self, at: int, node: Node, name: str, part: Value, effect: Effects | None, item: int) -> str:
        """Returns the storage of one tensor in a tuple, which is new unless the tensor is a view."""
        if (base := self._base(node, part, effect, item)) is not None:
            return self._found.of.get(base, base)
        self._found.owners[name] = at, part
        return name

    def _add_part(self, at: int, node: Node, value: Value, whole: str) -> None:
        found, parts = self._found, self._found.parts[whole]
        item = picked_item(node)
        first_pick = self._picks[whole].get(item) if item is not None and whole in self._picks else None
        if first_pick and first_pick.name in self._inner:
            found.parts[value.name] = self._inner[first_pick.name]
        elif item is None and value.shape is None:  # A slice of the tuple.
            found.parts[value.name] = dict(enumerate(parts.values()))
        elif item in parts or (parts and (item is None or item < 0)):
            ordered = list(parts.values())
            found.of[value.name] = parts.get(item or 0) or ordered[(item or 0) % len(ordered)]
        elif value.shape is None:
            self._plain.add(value.name)
        else:
            found.owners[value.name] = at, value

    def _base(self, node: Node, value: Value, effect: Effects | None, item: int) -> str | None:
        if effect is None:
            if value.storage is None:
                return None
            inputs = (self._values.get(edge.value) for edge in node.reads)
            return next((other.name for other in inputs if other and other.storage == value.storage), None)
        if not effect.aliases or (base := effect.alias_of(item)) is None or base in self._plain:
            return None
        source = self._values.get(base)
        if effect.condition is None or source is None:
            return base
        if value.storage is not None and source.storage is not None:
            return base if value.storage == source.storage else None
        return base if self._is_view(node, effect.condition, source, value) else None

    def _is_view(self, node: Node, condition: str, source: Value, result: Value) -> bool:
        if condition == "basic index":
            index = argument(node, 1, "index")
            parts = index.items if isinstance(index, Seq) and index.is_tuple else [index]
            return not any(map(self._is_advanced_index, parts))
        if condition == "same type":
            if not _keeps_type(node, source, result):
                return False
            if "memory_format" not in node.kwargs:
                return True
        shape, new_shape = self._layouts.shape(source), self._layouts.shape(result)
        if shape is None or new_shape is None:
            return True
        stride = self._layouts.stride(source)
        if condition == "viewable":
            return viewed(shape, stride, new_shape) is not None
        wanted = str(node.kwargs.get("memory_format"))
        dense = channels_last(shape) if "channels_last" in wanted else contiguous(shape)
        return "preserve" in wanted or same_layout(shape, stride, dense)

    def _is_advanced_index(self, index: Arg) -> bool:
        if isinstance(index, Ref):
            known = self._values.get(index.name)
            return index.name not in self._plain and (known is None or known.shape != () or known.dtype == "b8")
        return isinstance(index, Seq | bool)


def _keeps_type(node: Node, source: Value, result: Value) -> bool:
    """Whether a cast leaves dtype and device as they are, as far as the graph tells."""
    flags = [arg for arg in node.args if isinstance(arg, bool)]  # By position they are `non_blocking` and `copy`.
    if node.kwargs.get("copy") is True or flags[1:] == [True]:
        return False
    named = (dtype_abbreviation(arg.text) for arg in (*node.args[1:], *node.kwargs.values()) if isinstance(arg, Name))
    dtype = result.dtype or CAST_METHODS.get(op_name(node)) or next(filter(None, named), None)
    if dtype and source.dtype and dtype != source.dtype:
        return False
    device = result.device or asked_device(node)
    return not (device and source.device) or same_device(source.device, device)
