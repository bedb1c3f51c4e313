"""The peak that Inductor estimates for a scheduler graph, with all of that estimate's blind spots.

A buffer counts from its producer to its last reader, even if it never leaves its kernel. A write in place costs
nothing, and its readers keep the original alive. A kernel with several results allocates all the used ones at once.
Aliases count again, as each slice of a concatenation does beside the whole. Constants, and inputs whose names mark
them as weights, arguments, tangents or random state, cost nothing. Any other input counts until its last reader.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

from msgspec import Struct

from fxlens.model import Edge, EdgeKind, Graph, Node, Value
from fxlens.model.scheduler import first_names
from fxlens.model.sizes import ITEM_BYTES, evaluate, value_bytes
from planners.facts.orders import post_order
from planners.memory.profile import Block

_NEVER_FREED = ("primals_", "arg", "tangents", "fwd_rng_state", "bwd_rng_state")
_OPERATION = re.compile(r"op(\d{1,18})")


class Charge(Struct, gc=False):
    """What Inductor counts for one buffer. The two sizes differ around a kernel with several results."""

    name: str
    allocated: int
    freed: int
    producer: int
    """-1 for an input."""
    users: list[int]
    """In ascending order."""
    kept: bool


@dataclass
class InductorEstimate:
    curve: list[int]
    peak_bytes: int
    unknown_sizes: int
    charges: list[Charge]

    @cached_property
    def blocks(self) -> list[Block]:
        """Returns the charges as storages. A part of a kernel's results is alive from that kernel on."""
        end = len(self.curve) - 1
        blocks = []
        unclaimed: dict[str, int] = {}
        holders: dict[int, Charge] = {}  # By node: the kernel result that it takes a part of.
        for charge in self.charges:
            first, users = charge.producer, charge.users
            holder = holders.get(first)
            if charge.allocated > charge.freed:
                unclaimed[charge.name] = charge.allocated
                holders.update(dict.fromkeys(users, charge))
                continue
            if holder and not charge.allocated and not charge.freed:  # It may be a tuple within the tuple.
                for user in users:
                    holders.setdefault(user, holder)
            if charge.allocated < charge.freed and holder and unclaimed[holder.name] >= charge.freed:
                unclaimed[holder.name] -= charge.freed
                first, users = holder.producer, users or [first]
            elif not charge.allocated:
                continue
            last = end if charge.kept else max([first, *users[-1:], 0])
            category = "output" if charge.kept else "saved" if first < 0 else "temporary"
            blocks.append(Block(charge.name, charge.freed, first, last, users, charge.kept, category))
        # Where a kernel's results alias something, Inductor can charge more than it ever takes off again.
        for charge in self.charges:
            if unclaimed.get(charge.name):
                blocks.append(Block(charge.name, unclaimed[charge.name], charge.producer, end, [], True))
        return blocks


def inductor_estimate(graph: Graph) -> InductorEstimate:
    """Computes what `torch._inductor.memory.estimate_peak_memory` gives for the graph's order."""
    users, accesses = _uses(graph)
    results = set(graph.outputs)
    sizes = _Sizes(graph)
    charges = []
    for value in graph.inputs:
        if accesses.get(value.name):
            size = sizes.of_input(value, accesses[value.name])
            charges.append(Charge(value.name, size, size, -1, users.get(value.name, []), value.name in results))
    unusual = []
    for at, node in enumerate(graph.nodes):
        for value in node.outputs:
            name, facts = value.name, value.buffer
            if facts and (facts.mutates or facts.layout == "MultiOutputLayout" or facts.alloc_bytes is not None):
                charge = Charge(name, 0, 0, at, users.get(name) or [], name in results)
                unusual.append((value, charge))
            else:
                size = sizes.of_buffer(value)
                charge = Charge(name, size, size, at, users.get(name) or [], name in results)
            charges.append(charge)
    if unusual:
        _settle_unusual(graph, unusual, {charge.name: charge for charge in charges if charge.producer >= 0})
    curve = _curve(charges, len(graph.nodes))
    return InductorEstimate(curve, max(curve, default=0), sizes.unknown, charges)


def _uses(graph: Graph) -> tuple[dict[str, list[int]], dict[str, list[tuple[int, Edge]]]]:
    """Returns the nodes that keep each buffer alive, and every access to each input that can be freed."""
    users: dict[str, list[int]] = {}
    accesses: dict[str, list[tuple[int, Edge]]] = {value.name: [] for value in _freeable_inputs(graph)}
    for at, node in enumerate(graph.nodes):
        for edge in node.reads:
            name = edge.value
            if name in accesses:
                accesses[name].append((at, edge))
            elif edge.met:
                continue
            if edge.keeps_alive:
                if (readers := users.get(name)) is None:
                    users[name] = [at]
                elif readers[-1] != at:
                    readers.append(at)
    return users, accesses


def _curve(charges: list[Charge], steps: int) -> list[int]:
    change = [0] * (steps + 1)
    for charge in charges:
        start = charge.producer if charge.producer > 0 else 0
        change[start] += charge.allocated
        if not charge.kept:
            change[(charge.users[-1] if charge.users else start) + 1] -= charge.freed
    return list(accumulate(change[:steps]))


def _freeable_inputs(graph: Graph) -> list[Value]:
    """Returns the inputs that Inductor can free. It tells saved activations from parameters by name alone."""
    numbered = _OPERATION.search(graph.nodes[0].name) if graph.nodes else None
    subgraph_prefix = numbered.string[: numbered.start()] if numbered else ""
    return [
        value
        for value in graph.inputs
        if not value.name.removeprefix(subgraph_prefix).startswith(_NEVER_FREED)
        and not (value.buffer and value.buffer.type == "ConstantBuffer")
    ]


def _settle_unusual(graph: Graph, unusual: list[tuple[Value, Charge]], by_name: dict[str, Charge]) -> None:
    """Corrects the charges for recorded sizes, writes in place, and kernels with several results."""
    inherited: dict[str, set[int]] = {}
    for name, first in first_names(value for value, _ in unusual).items():
        if first in by_name:
            inherited.setdefault(first, set(by_name[first].users)).update(by_name[name].users)
    for name, readers in inherited.items():
        by_name[name].users = sorted(readers)

    tuples = []
    for value, charge in unusual:
        facts = value.buffer
        if facts and facts.alloc_bytes is not None:
            charge.allocated, charge.freed = facts.alloc_bytes, facts.free_bytes or 0
        elif facts and not facts.mutates:
            tuples.append((facts.users, charge))
    if not tuples:
        return
    nodes = {part.name: part for node in graph.nodes for part in node.members or [node]}
    parts = []
    for listed, charge in reversed(tuples):  # A tuple within a tuple comes later, and is summed first.
        takers = (
            [graph.nodes[at] for at in charge.users] if listed is None else [nodes[n] for n in listed if n in nodes]
        )
        taken = [by_name[value.name] for node in takers for value in _taken_parts(node) if value.name in by_name]
        charge.allocated = sum(part.allocated for part in taken)
        parts += taken
    for part in parts:
        part.allocated = 0


def _taken_parts(node: Node) -> list[Value]:
    return [value for value in node.outputs if value.buffer and value.buffer.type == "MultiOutput"]


class _Sizes:
    """Sizes buffers in bytes. An unknown size is taken as 0, and is counted."""

    def __init__(self, graph: Graph) -> None:
        self.unknown = 0
        self._graph = graph
        self._known: dict[object, int | None] = {}

    def of_buffer(self, value: Value) -> int:
        key = value.shape, value.dtype
        if (size := self._known.get(key)) is None:
            size = self._known[key] = value_bytes(value, self._graph.dims)
        if size is None and not (value.buffer and value.buffer.layout == "NoneLayout"):
            self.unknown += value.kind not in ("scalar", "other")
        return size or 0

    def of_input(self, value: Value, accesses: list[tuple[int, Edge]]) -> int:
        """Sizes an input by what its last reader reads. That is the last in the order before Inductor's reordering."""
        if value.buffer and value.buffer.free_bytes is not None:
            return value.buffer.free_bytes
        edge = accesses[-1][1]
        if any((other.elements, other.kind) != (edge.elements, edge.kind) for _, other in accesses):
            edge = max(reversed(accesses), key=lambda access: self._rank_after_fusion[access[0]])[1]
        if edge.kind is EdgeKind.WEAK:
            return 1
        if edge.elements is None:
            return self.of_buffer(value)
        count, item = evaluate(edge.elements, self._graph.dims), ITEM_BYTES.get(value.dtype or "")
        if count is None or item is None or count < 0:
            self.unknown += 1
            return 0
        return count * item

    @cached_property
    def _rank_after_fusion(self) -> dict[int, int]:
        return {at: rank for rank, at in enumerate(order_after_fusion(self._graph))}


def order_after_fusion(graph: Graph) -> list[int]:
    """Returns the order in which fusion leaves nodes: by lowest number, each preceded by what it still needs."""
    producer = graph.index.producer
    lowest = [min(map(int, _OPERATION.findall(node.name)), default=at) for at, node in enumerate(graph.nodes)]
    needs = [
        [producer[name] for name in sorted(edge.value for edge in node.reads if not edge.met) if name in producer]
        for node in graph.nodes
    ]
    return post_order(sorted(range(len(lowest)), key=lowest.__getitem__), needs)
