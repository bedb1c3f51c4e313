"""Everything that a new order must respect, as a list of what each node waits for."""

from collections.abc import Iterator

from fxlens.model import Graph, Node
from fxlens.ops import Effects, effects, op_name
from fxlens.ops.kinds import is_explicit_wait
from planners.facts.orders import Order
from planners.facts.side_effects import SEQUENCES, SideEffect, fx_side_effects, is_asynchronous, scheduler_side_effects

_Pair = tuple[int, int]
"""A node, and one that must run before it."""
_CALLS = ("call_function", "call_method", "call_module")


def edges_of(graph: Graph) -> list[list[int]]:
    """Returns the graph's own edges of every kind, without self-loops."""
    return [
        [other for other in needed if other != at] if at in needed else needed
        for at, needed in enumerate(graph.index.predecessors)
    ]


def constraints(graph: Graph, order: Order) -> list[list[int]]:
    """Returns what each node must follow: its edges, and the side effects and in-place writes as `order` has them.

    `order` must respect the edges.
    """
    before = [list(needed) for needed in edges_of(graph)]
    if graph.kind == "scheduler":
        kinds, pairs = [scheduler_side_effects(node) for node in graph.nodes], []
    else:
        known = [effects(node, graph.modules) if node.op in _CALLS else Effects() for node in graph.nodes]
        asynchronous = is_asynchronous(graph)
        kinds = [
            fx_side_effects(graph, at, known[at] is not None, asynchronous) if node.op in _CALLS else _fixed(node)
            for at, node in enumerate(graph.nodes)
        ]
        pairs = list(_around_writes(graph, order, known, kinds))
    for node, needed in (*pairs, *_in_sequence(order, kinds), *_around_barriers(order, kinds, before)):
        if node != needed:
            before[node].append(needed)
    return [needed if len(needed) < 2 else list(dict.fromkeys(needed)) for needed in before]


def _fixed(node: Node) -> SideEffect:
    """Pins the placeholders, which are the function's signature, and the output, which ends it."""
    return SideEffect.BARRIER if node.op in ("placeholder", "output") else SideEffect.NONE


def _in_sequence(order: Order, kinds: list[SideEffect]) -> Iterator[_Pair]:
    latest: dict[SideEffect, int] = {}
    for node in order:
        if kinds[node] is not SideEffect.NONE:
            for sequence in SEQUENCES:
                if sequence in kinds[node]:
                    yield node, latest.get(sequence, node)
                    latest[sequence] = node


def _around_barriers(order: Order, kinds: list[SideEffect], edges: list[list[int]]) -> Iterator[_Pair]:
    barrier = None
    since: set[int] = set()
    for node in order:
        if barrier is not None and since.isdisjoint(edges[node]):
            yield node, barrier
        if kinds[node] is not SideEffect.NONE and SideEffect.BARRIER in kinds[node]:
            followed = {needed for other in since for needed in edges[other]}
            yield from ((node, other) for other in sorted(since - followed))
            barrier, since = node, set()
        else:
            since.add(node)


def _around_writes(graph: Graph, order: Order, known: list[Effects | None], kinds: list[SideEffect]) -> Iterator[_Pair]:
    """Yields the pairs that keep each access to a storage between the two writes that it was between."""
    written = [_written(graph, node, found, kind) for node, found, kind in zip(graph.nodes, known, kinds, strict=True)]
    if not any(written):
        return
    group = _may_share(graph, known, kinds)
    writer: dict[str, int] = {}
    readers: dict[str, list[int]] = {}
    for at in order:
        writes = {group.get(name, name) for name in written[at]}
        reads = {group.get(edge.value, edge.value) for edge in graph.nodes[at].reads}
        for storage in sorted(reads | writes):
            if storage in writer:
                yield at, writer[storage]
            if storage in writes:
                yield from ((at, reader) for reader in readers.pop(storage, []))
                writer[storage] = at
            else:
                readers.setdefault(storage, []).append(at)


def _written(graph: Graph, node: Node, found: Effects | None, kind: SideEffect) -> list[str]:
    if found is None or (kind is SideEffect.COLLECTIVE and is_explicit_wait(node.target)):
        return [edge.value for edge in node.reads]
    if node.op == "call_module":  # Two calls of one module may both update its buffers.
        return [*found.writes, f"self.{node.target}"] if "Norm" in graph.modules[node.target].type else [*found.writes]
    if op_name(node).endswith(("batch_norm", "instance_norm")):  # Their schemas do not mark the running statistics.
        return [edge.value for edge in node.reads[1:]]
    return list(found.writes)


def _may_share(graph: Graph, known: list[Effects | None], kinds: list[SideEffect]) -> dict[str, str]:
    """Groups the values that may share memory. Unlike the memory pass, it errs towards sharing."""
    from networkx.utils import UnionFind

    groups = UnionFind()
    for node, found, kind in zip(graph.nodes, known, kinds, strict=True):
        # A collective still reads its inputs until its result has been waited for.
        # A `contiguous` that copied when it was traced returns its input when that comes in another layout.
        if found is None or kind is SideEffect.COLLECTIVE or node.target == "aten.contiguous.default":
            shared = [edge.value for edge in node.reads]
        else:
            shared = [name for name in found.aliases if name]
        shared += [part.storage for value in node.outputs for part in (value, *value.items) if part.storage]
        if node.op == "get_attr":
            shared.append(f"self.{node.target}")
        if shared:
            groups.union(node.name, *shared)
    return {name: groups[name] for name in list(groups)}
