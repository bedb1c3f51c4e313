"""Finds a smallest set of nodes on which a test still holds."""

import time
from collections.abc import Callable, Iterator, Sequence

from fxlens.model import Graph

Test = Callable[[set[str]], bool]
_RADII = (1, 2, 4, 8, 16, 64)


def minimise(graphs: Sequence[Graph], seeds: set[str], holds: Test, seconds: float) -> tuple[set[str], bool]:
    """Returns the names of the nodes to keep, and whether no single one can go.

    `holds` must be true of all the nodes together.

    Most faults are local, so it first looks for a small neighbourhood of `seeds` that is enough. Delta debugging
    (Zeller and Hildebrandt, 2002) then removes ever smaller runs of what is left.
    """
    deadline = time.monotonic() + seconds
    everything = list(dict.fromkeys(node.name for graph in graphs for node in graph.nodes))
    start = next((near for near in _neighbourhoods(graphs, seeds) if holds(near)), set(everything))
    rest = [name for name in everything if name in start and name not in seeds]
    run = max(1, len(rest) // 2)
    while rest:
        size, at = len(rest), 0
        while at < len(rest):
            if time.monotonic() > deadline:
                return seeds.union(rest), False
            fewer = rest[:at] + rest[at + run :]
            if holds(seeds.union(fewer)):
                rest = fewer
            else:
                at += run
        if run == 1 and len(rest) == size:
            break
        run = max(1, min(run, len(rest)) // 2)
    return seeds.union(rest), True


def _neighbourhoods(graphs: Sequence[Graph], seeds: set[str]) -> Iterator[set[str]]:
    """Yields ever wider sets of nodes around `seeds`, along the edges and along the order.

    A sync or a change of device has no edge to what it affects.
    """
    yield seeds
    near = set(seeds)
    for radius in _RADII:
        for graph in graphs:
            index = graph.index
            level = {index.position[name] for name in seeds if name in index.position}
            reached = {at + step for at in level for step in range(-radius, radius + 1)}
            seen = set(level)
            for _ in range(radius):
                level = {other for at in level for other in index.predecessors[at]} - seen
                seen |= level
            near.update(graph.nodes[at].name for at in reached | seen if 0 <= at < len(graph.nodes))
        yield set(near)
