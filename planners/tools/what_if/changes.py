"""A graph with another size, dtype or order."""

from collections import Counter
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from fxlens.model import Graph, Node, Value
from fxlens.model.sizes import ITEM_BYTES
from fxlens.settings import with_dims
from planners.facts.constraints import constraints
from planners.memory.eager import first_computed
from planners.memory.model import memory_profile, runs_ahead


def peak_against(graph: Graph, symbol: str, sizes: Iterable[int]) -> dict[int, tuple[int, int]]:
    """Maps each value of `symbol` to the peak and the resident bytes."""
    profiles = ((size, memory_profile(with_dims(graph, {symbol: size}))) for size in sizes)
    return {size: (profile.peak_bytes, profile.resident_bytes) for size, profile in profiles if profile}


def dtypes(graph: Graph) -> list[str]:
    """Returns the graph's dtypes, the commonest first."""
    return [dtype for dtype, _ in Counter(value.dtype for value in _values(graph)).most_common() if dtype in ITEM_BYTES]


def is_in_module(node: Node, module: str) -> bool:
    return f"{node.module}.".startswith(f"{module}.")


def with_dtype(graph: Graph, old: str, new: str, module: str = "") -> Graph:
    """Changes every tensor of dtype `old` to `new`; with `module`, only those that it and its children make.

    The casts that the change would add or spare are not modelled.
    """

    def value(before: Value) -> Value:
        if before.items:
            return replace(before, items=[value(item) for item in before.items])
        if before.dtype != old:
            return before
        recorded = before.storage_bytes
        scaled = None if recorded is None else f"({recorded})*{ITEM_BYTES[new]}//{ITEM_BYTES[old]}"
        return replace(before, dtype=new, storage_bytes=scaled)

    def node(before: Node) -> Node:
        if module and not is_in_module(before, module):
            return before
        return replace(before, outputs=[value(output) for output in before.outputs])

    return replace(
        graph,
        nodes=[node(before) for before in graph.nodes],
        inputs=graph.inputs if module else [value(before) for before in graph.inputs],
        subgraphs={name: with_dtype(body, old, new, module) for name, body in graph.subgraphs.items()},
        wrapper=[],
    )


def needs_of(graph: Graph) -> list[list[int]] | None:
    """Returns what each node must follow, for inputs and side effects, or None if the recorded order is invalid."""
    return None if runs_ahead(graph) else constraints(graph, list(range(len(graph.nodes))))


def movable_range(graph: Graph) -> range:
    """Returns the positions after the inputs and before the output."""
    return range(first_computed(graph), len(graph.nodes) - (graph.nodes[-1].op == "output"))


def moved(needs: list[list[int]], at: int, target: int) -> tuple[list[int], int]:
    """Returns the order with node `at` just past node `target`, and how many nodes it must take along."""
    carried = {at}
    if target > at:
        for other in range(at + 1, target + 1):
            if not carried.isdisjoint(needs[other]):
                carried.add(other)
    else:
        wanted = set(needs[at])
        for other in range(at - 1, target - 1, -1):
            if other in wanted:
                carried.add(other)
                wanted.update(needs[other])
    low, high = sorted((at, target))
    stretch = sorted(range(low, high + 1), key=lambda other: (other in carried) == (target > at))
    return [*range(low), *stretch, *range(high + 1, len(needs))], len(carried) - 1


def _values(graph: Graph) -> Iterator[Value]:
    for value in graph.index.values.values():
        yield from value.items or [value]
