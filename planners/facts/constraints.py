"""Everything that a new order must respect, as a list of what each node waits for."""

from collections.abc import Iterator

from fxlens.model import Graph, Node
from fxlens.ops import Effects, effects, op_name
from fxlens.ops.kinds import is_explicit_wait
from planners.facts.orders import Order
from planners.facts.side_effects import SEQUENCES, Tie, fx_ties, is_asynchronous, scheduler_ties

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
        ties, pairs = [scheduler_ties(node) for node in graph.nodes], []
    else:
        known = [effects(node, graph.modules) if node.op in _CALLS else Effects() for node in graph.nodes]
        asynchronous = is_asynchronous(graph)
        ties = [
            fx_ties(graph, at, known[at] is not None, asynchronous) if node.op in _CALLS else _fixed(node)
            for at, node in enumerate(graph.nodes)
        ]
        pairs = list(_around_writes(graph, order, known, ties))
    for node, needed in (*pairs, *_in_sequence(order, ties), *_around_barriers(order, ties, before)):
        if node != needed:
            before[node].append(needed)
    return [needed if len(needed) < 2 else list(dict.fromkeys(needed)) for needed in before]


def _fixed(node: Node) -> Tie:
    """Pins the placeholders, which are the function's signature, and the output, which ends it."""
    return Tie.BARRIER if node.op in ("placeholder", "output") else Tie.NONE


def _in_sequence(order: Order, ties: list[Tie]) -> Iterator[_Pair]:
    latest: dict[Tie, int] = {}
    for node in order:
        if ties[node] is not Tie.NONE:
            for sequence in SEQUENCES:
                if sequence in ties[node]:
                    yield node, latest.get(sequence, node)
                    latest[sequence] = node


def _around_barriers(order: Order, ties: list[Tie], edges: list[list[int]]) -> Iterator[_Pair]:
    barrier = None
    since: set[int] = set()
    for node in order:
        if barrier is not None and since.isdisjoint(edges[node]):
            yield node, barrier
        if ties[node] is not Tie.NONE and Tie.BARRIER in ties[node]:
            followed = {needed for other in since for needed in edges[other]}
            yield from ((node, other) for other in sorted(since - followed))
            barrier, since = node, set()
        else:
            since.add(node)


def _around_writes(graph: Graph, order: Order, known: list[Effects | None], ties: list[Tie]) -> Iterator[_Pair]:
    """Yields the pairs that keep each access to a storage between the two writes that it was between."""
    written = [_written(graph, node, found, tie) for node, found, tie in zip(graph.nodes, known, ties, strict=True)]
    if not any(written):
        return
    group = _may_share(graph, known, ties)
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


def _written(graph: Graph, node: Node, found: Effects | None, tie: Tie) -> list[str]:
    if found is None or (tie is Tie.COLLECTIVE and is_explicit_wait(node.target)):
        return [edge.value for edge in node.reads]
    if node.op == "call_module":  # Two calls of one module may both update its buffers.
        return [*found.writes, f"self.{node.target}"] if "Norm" in graph.modules[node.target].type else [*found.writes]
    if op_name(node).endswith(("batch_norm", "instance_norm")):  # Their schemas do not mark the running statistics.
        return [edge.value for edge in node.reads[1:]]
    return list(found.writes)


def _may_share(graph: Graph, known: list[Effects | None], ties: list[Tie]) -> dict[str, str]:
    """Groups the values that may share memory. Unlike the memory pass, it errs towards sharing."""
    parent: dict[str, str] = {}

    def root(name: str) -> str:
        while (above := parent.get(name, name)) != name:
            parent[name] = parent.get(above, above)
            name = parent[name]
        return name

    for node, found, tie in zip(graph.nodes, known, ties, strict=True):
        # A collective still reads its inputs until its result has been waited for.
        # A `contiguous` that copied when it was traced returns its input when that comes in another layout.
        if found is None or tie is Tie.COLLECTIVE or node.target == "aten.contiguous.default":
            shared = [edge.value for edge in node.reads]
        else:
            shared = [name for name in found.aliases if name]
        shared += [part.storage for value in node.outputs for part in (value, *value.items) if part.storage]
        if node.op == "get_attr":
            shared.append(f"self.{node.target}")
        for name in shared:
            parent[root(node.name)] = root(name)
    return {name: root(name) for name in list(parent)}
