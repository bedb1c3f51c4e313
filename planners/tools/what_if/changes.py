"""A graph with another size, dtype or order."""

from collections import Counter
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from fxlens.model import Graph, Node, Value
from fxlens.model.sizes import ITEM_BYTES, format_type
from planners.facts.aliasing import owner_of
from planners.facts.constraints import constraints
from planners.memory.eager import first_computed
from planners.memory.ledger import is_resident_name
from planners.memory.model import runs_ahead
from planners.memory.timeline import saved_origins


def dtypes(graph: Graph) -> list[str]:
    """Returns the graph's dtypes, the commonest first."""
    return [dtype for dtype, _ in Counter(value.dtype for value in _values(graph)).most_common() if dtype in ITEM_BYTES]


def is_in_module(node: Node, module: str) -> bool:
    return f"{node.module}.".startswith(f"{module}.")


def with_dtype(graph: Graph, old: str, new: str, module: str = "", forward: Graph | None = None) -> Graph:
    """Changes every tensor of dtype `old` to `new`; with `module`, only those that it and its children make.

    For a backward graph that includes what the module saved, which `forward` tells. The casts that the change would
    add or spare are not modelled.
    """

    def value(before: Value) -> Value:
        if before.items:
            return replace(before, items=[value(item) for item in before.items])
        if before.dtype != old:
            return before
        recorded = before.storage_bytes
        scaled = None if recorded is None else f"({recorded})*{ITEM_BYTES[new]}//{ITEM_BYTES[old]}"
        return replace(before, dtype=new, storage_bytes=scaled)

    changing = _made_in(graph, module) | _saved_by(graph, module, forward) if module else None

    def values(before: list[Value]) -> list[Value]:
        return [value(one) if changing is None or one.name in changing else one for one in before]

    return replace(
        graph,
        nodes=[replace(node, outputs=values(node.outputs)) for node in graph.nodes],
        inputs=values(graph.inputs),
        subgraphs={name: with_dtype(body, old, new, module) for name, body in graph.subgraphs.items()},
        wrapper=[],
    )


def _made_in(graph: Graph, module: str) -> set[str]:
    """A fused node may span modules, and its members say which makes what."""
    parts = (part if part.module else node for node in graph.nodes for part in node.members or [node])
    return {value.name for part in parts if is_in_module(part, module) for value in part.outputs}


def _saved_by(graph: Graph, module: str, forward: Graph | None) -> set[str]:
    """Returns the inputs of a backward graph that the module made in forward."""
    if forward is None:
        return set()
    made = _made_in(forward, module)
    if origins := saved_origins(forward, graph):
        owners = {name: owner_of(forward, storage) for name, storage in origins.items()}
        return {
            name
            for name, (at, _) in owners.items()
            if at is not None and any(one.name in made for one in forward.nodes[at].outputs)
        }
    # Without the generated code, only the name of the FX node that a buffer came from links the two graphs.
    named = {origin for node in forward.nodes if made & {one.name for one in node.outputs} for origin in node.origins}
    others = {edge.value for node in graph.nodes if not is_in_module(node, module) for edge in node.reads}
    saved = (one.name for one in graph.inputs if not is_resident_name(one.name))
    return {name for name in saved if name in named or name not in others}


def symbol_meaning(graphs: Iterable[Graph], symbol: str) -> str | None:
    """Says which dimension of which input a symbol is, from the first of the graphs that shows it."""
    for graph in graphs:
        given = [*graph.inputs, *(value for node in graph.nodes if node.op == "placeholder" for value in node.outputs)]
        for value in given:
            if symbol in (value.shape or ()):
                return f"dimension {(value.shape or ()).index(symbol)} of {value.name}, {format_type(value)}"
    return None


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
