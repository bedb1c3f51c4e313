"""What each read of an FX graph sees: the node that made the value, and the writes to it since."""

from bisect import bisect_left, bisect_right
from collections.abc import Hashable, Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

from fxlens.model import Graph, Node, Ref, references
from fxlens.ops import effects, op_name
from fxlens.ops.groups import OVERWRITES, TRITON_LAUNCHES
from fxlens.ops.kinds import CONTROL_DEPS
from planners.dependency.assumed_views import Assumption, least_assumed
from planners.dependency.triton_kernels import WrittenParameters, launches, overwritten_by
from planners.facts.aliasing import picked_item, storages
from planners.facts.shared_elements import Overlaps
from planners.facts.side_effects import accessed_values, declared_writes

_INPUTS = ("placeholder", "get_attr")
MOST_COMPARED = 64
"""Of the writes between a value's making and a read of it, only the latest are looked at."""
_IN_PLACE_OPERATORS = {f"i{name}": name for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "xor")}


class Read(NamedTuple):
    reader: int
    value: str
    storage: str
    origin: int
    """The node that last gave the value its contents and passed it on: views are looked through, writes are not."""
    writers: list[int]
    """The nodes between the two that write to the elements that are read."""


class Contents:
    """The reads and the writes of a sorted FX graph. Nodes are known by their positions."""

    def __init__(self, graph: Graph, kernel_writes: WrittenParameters) -> None:
        self.graph = graph
        self._storages = storages(graph)
        self._overlaps = Overlaps(graph)
        self._reads: dict[int, list[Read]] = {}
        self._targets: dict[int, dict[str, list[str]]] = {}
        """For each writer and storage, the values through which it writes."""
        self.capped: dict[str, None] = {}
        """The storages of which a read has been held against only the latest writes."""
        self.writers_of: dict[str, list[int]] = {}
        for at, node in enumerate(graph.nodes):
            for name in _written_values(graph, node, kernel_writes):
                for storage in self._storages_of(name):
                    self._targets.setdefault(at, {}).setdefault(storage, []).append(name)
            for storage in self._targets.get(at, ()):
                self.writers_of.setdefault(storage, []).append(at)
        self.written = {at: list(targets) for at, targets in self._targets.items()}
        """For each writer, the storages that it writes to."""

    @staticmethod
    def has_writes(graph: Graph) -> bool:
        return bool(storages(graph).writes or graph.declarations.ops or launches(graph))

    def storage_of(self, position: int) -> str:
        name = self.graph.nodes[position].name
        return self._storages.of.get(name, name)

    def input_of(self, storage: str) -> int | None:
        owner = self._storages.owners.get(storage)
        return owner[0] if owner and self.graph.nodes[owner[0]].op in _INPUTS else None

    @cached_property
    def origins(self) -> list[int]:
        graph, of = self.graph, self._storages.of
        origins = list(range(len(graph.nodes)))
        for at, node in enumerate(graph.nodes):
            if at in self.written or not node.reads or node.op == "output":
                continue
            first, effect = node.reads[0].value, effects(node, graph.modules)
            base = effect.alias_of(0) if effect else None
            if picked_item(node) is not None and first in self._storages.parts:
                base = first
            elif base is None or of.get(base) not in self._storages_of(node.name):
                continue
            origins[at] = origins[graph.index.producer.get(base, at)]
        return origins

    def reads(self, reader: int) -> list[Read]:
        if reader not in self._reads:
            made_by = self.graph.index.producer
            self._reads[reader] = [
                Read(reader, name, storage, origin, self._writers(name, storage, origin, reader))
                for name in self._values_read(self.graph.nodes[reader])
                if name in made_by
                for origin in [self.origins[made_by[name]]]
                for storage in self._storages_of(name)
            ]
        return self._reads[reader]

    def reads_after_writes(self) -> Iterator[Read]:
        """Yields the reads that see a write, but not those of dead code."""
        return (read for at in self._live() for read in self.reads(at) if read.writers)

    def read_while_writing(self, writer: int) -> Read | None:
        """Finds an operand that holds the written elements at other places, as `x.add_(x.t())` has."""
        if self.graph.nodes[writer].target in TRITON_LAUNCHES:  # A kernel indexes its pointers as it likes.
            return None
        for read in self.reads(writer):
            for name in self._targets[writer].get(read.storage, ()):
                if self._overlaps.are_displaced(name, read.value):
                    return read
        return None

    def assumed(self, writer: int, storage: str, value: str) -> Assumption | None:
        """Returns what must be assumed, for want of shapes, for a write to `storage` to reach `value`."""
        return least_assumed(self.graph, self._overlaps, ((name, value) for name in self._targets[writer][storage]))

    def lasting_writers(self, storage: str) -> list[int]:
        """Returns the writes to a storage whose effect the caller can see."""
        return self._since_overwritten(self.writers_of.get(storage, []), storage)

    @cached_property
    def readers_of(self) -> dict[int, list[int]]:
        """For each origin, the nodes that read its contents."""
        found: dict[int, list[int]] = {}
        for at in range(len(self.graph.nodes)):
            for read in self.reads(at):
                found.setdefault(read.origin, []).append(at)
        return found

    def influences(self, bits: Mapping[int, int]) -> list[int]:
        """Returns for each node the `bits` of the nodes that its result depends on, by data or through a write."""
        masks = [0] * len(self.graph.nodes)
        for at, needed in enumerate(self.graph.index.predecessors):
            mask = bits.get(at, 0)
            for source in (*needed, *(writer for read in self.reads(at) for writer in read.writers)):
                mask |= masks[source]
            masks[at] = mask
        return masks

    def _storages_of(self, name: str) -> list[str]:
        found = self._storages
        if name in found.parts:
            return list(dict.fromkeys(found.parts[name].values()))
        return [found.of[name]] if found.of.get(name) in found.owners else []

    def _values_read(self, node: Node) -> list[str]:
        if node.op == "output":
            return [edge.value for edge in node.reads]
        if node.target == CONTROL_DEPS:
            return []
        names = accessed_values(self.graph, node, effects(node, self.graph.modules)) or []
        if op_name(node) in OVERWRITES:
            sources = set(references([*node.args[1:], *node.kwargs.values()]))
            return [name for name in names if name in sources]
        return names

    def _writers(self, value: str, storage: str, origin: int, reader: int) -> list[int]:
        if not (writers := self.writers_of.get(storage)):
            return []
        stop = bisect_left(writers, reader)
        start = bisect_right(writers, origin)
        between = writers[max(start, stop - MOST_COMPARED) : stop]
        if stop - start > MOST_COMPARED and self._since_overwritten(between, storage) is between:
            self.capped[storage] = None
        overlaps, nodes = self._overlaps, self.graph.nodes
        return [
            at
            for at in self._since_overwritten(between, storage)
            if any(
                overlaps.between(overlaps.part_touched(nodes[at], name), value) is not False
                for name in self._targets[at][storage]
            )
        ]

    def _since_overwritten(self, writers: list[int], storage: str) -> list[int]:
        for number in reversed(range(len(writers))):
            node = self.graph.nodes[writers[number]]
            is_whole = node.args[:1] == [Ref(storage)] and storage not in references(node.args[1:])
            if is_whole and op_name(node) in OVERWRITES - {"setitem"}:
                return writers[number:]
        return writers

    def _live(self) -> list[int]:
        graph = self.graph
        live = [False] * len(graph.nodes)
        needed: set[str] = {storage for storage in self.writers_of if self.input_of(storage) is not None}
        for at in reversed(range(len(graph.nodes))):
            node = graph.nodes[at]
            effect = effects(node, graph.modules)
            if at in self.written:
                live[at] |= not needed.isdisjoint(self.written[at])
            else:  # What is unknown, or gives no tensor, may be there for its side effect.
                live[at] |= effect is None or not effect.results.strip("-")
            for producer in graph.index.predecessors[at] if live[at] else ():
                live[producer] = True
                needed.update(self._storages_of(graph.nodes[producer].name))
        return [at for at, is_live in enumerate(live) if is_live]


def _written_values(graph: Graph, node: Node, kernel_writes: WrittenParameters) -> Iterator[str]:
    if node.target in TRITON_LAUNCHES:
        yield from overwritten_by(node, kernel_writes)
    elif effect := effects(node, graph.modules):
        yield from effect.writes
    else:
        yield from declared_writes(graph, node)


def counterparts(old: Contents, new: Contents, same: Mapping[str, str] | None) -> dict[int, int]:
    """Pairs each node of `new` with the node of `old` that computes the same, in place or not.

    A node keeps its name, or the one that `same` gives it. Failing that, it has the same op and the same operands.
    """
    old_nodes, new_nodes = old.graph.nodes, new.graph.nodes
    was: dict[int, int] = {}
    for at, node in enumerate(old_nodes):
        now = new.graph.index.position.get(node.name if same is None else same.get(node.name, ""))
        if now is not None and _stem(node) == _stem(new_nodes[now]):
            was[now] = at

    def operands(contents: Contents, at: int) -> list[int]:
        return [contents.origins[producer] for producer in contents.graph.index.predecessors[at]]

    free: dict[Hashable, list[int]] = {}
    taken = set(was.values())
    for at in reversed(range(len(old_nodes))):
        if at not in taken and old.origins[at] == at:
            free.setdefault((_stem(old_nodes[at]), frozenset(operands(old, at))), []).append(at)
    for at, node in enumerate(new_nodes):
        if at not in was and new.origins[at] == at:
            key = _stem(node), frozenset(was.get(origin, -1) for origin in operands(new, at))
            if alike := free.get(key):
                was[at] = alike.pop()
    return was


def _stem(node: Node) -> str:
    """Names an op alike in all its spellings: `add` for `aten.add.Tensor`, `add_` and `operator.iadd`."""
    if node.op in ("placeholder", "output"):
        return node.op
    if node.op != "call_function" and node.op != "call_method":
        return node.target
    name = op_name(node).strip("_")
    return _IN_PLACE_OPERATORS.get(name, name)
