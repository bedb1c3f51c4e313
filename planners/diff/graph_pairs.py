"""Which graph of one upload to compare with which graph of another."""

from collections import deque
from collections.abc import Callable, Hashable, Sequence

from fxlens.model import Graph

_KEYS: tuple[Callable[[Graph], Hashable], ...] = (
    lambda graph: (graph.kind, graph.stage, graph.after_pass, graph.phase, graph.rank, graph.compile_id),
    lambda graph: (graph.kind, graph.stage, graph.after_pass, graph.phase, graph.rank),
    lambda graph: (graph.kind, graph.stage, graph.after_pass, graph.phase),
    lambda graph: (graph.kind, graph.stage, graph.after_pass, graph.phase == "backward"),
)


def pair_graphs(before: Sequence[Graph], after: Sequence[Graph]) -> list[tuple[int, int]]:
    """Places in the two lists, in the order of `after`. Like is paired with like, the first with the first."""
    if len(before) == len(after) == 1:
        return [(0, 0)]
    partner: dict[int, int] = {}
    for key in _KEYS:
        free: dict[Hashable, deque[int]] = {}
        for at in sorted(set(range(len(before))) - set(partner.values())):
            free.setdefault(key(before[at]), deque()).append(at)
        for at, graph in enumerate(after):
            if at not in partner and (alike := free.get(key(graph))):
                partner[at] = alike.popleft()
    return [(partner[at], at) for at in sorted(partner)]
