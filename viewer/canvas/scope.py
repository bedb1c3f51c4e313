"""Chooses which nodes a picture holds: all, those around a finding, or a trace through the graph."""

from collections import deque
from collections.abc import Collection, Iterable, Sequence

from fxlens.model import Graph
from planners.findings import Finding
from viewer.canvas.folding import Folding
from viewer.canvas.run_folding import RunFolding

_MOST_UNFOLDED = 12
_NEIGHBOURS_PER_STEP = 24
_NEIGHBOURS_PER_NODE = 8


def whole(graph: Graph, folded_inputs: Collection[int]) -> Folding:
    positions = [at for at in range(len(graph.nodes)) if at not in folded_inputs]
    return RunFolding(graph, positions) if graph.run and graph.run.spans else Folding(graph, positions)


def last_reached(graph: Graph) -> list[str]:
    """Names the node to show when a finding has none: where a recorded rank stopped, or else the last one."""
    recorder = graph.run.recorder if graph.run else None
    stop = max(recorder.stopped_at - recorder.first_node + 1, 1) if recorder else len(graph.nodes)
    return [node.name for node in graph.nodes[:stop][-1:]]


def around(
    graph: Graph,
    centre: Sequence[int],
    depth: int,
    folded_inputs: Collection[int],
    finding: Finding | None = None,
    most_unfolded: int = _MOST_UNFOLDED,
) -> Folding:
    """Folds `centre` and its neighbours. Of a large centre, such as a long cycle, only the key nodes stay unfolded."""
    index = graph.index
    ends = [
        index.position.get(name) for edge in (finding.edges if finding else ()) for name in (edge.producer, edge.user)
    ]
    core = list(dict.fromkeys([*centre, *(at for at in ends if at is not None)]))
    pinned = set(core if len(core) <= most_unfolded else _key_nodes(graph, core, finding, most_unfolded))
    inside = set(core)
    frontier = sorted(pinned)
    surrounded: set[int] = set()
    for _ in range(depth):
        surrounded |= inside
        reached = [
            neighbour
            for at in frontier
            for side in (index.predecessors, index.successors)
            for neighbour in _fresh(side[at], inside, folded_inputs)[:_NEIGHBOURS_PER_NODE]
        ]
        frontier = list(dict.fromkeys(reached))[:_NEIGHBOURS_PER_STEP]
        inside.update(frontier)
        pinned.update(frontier)

    def left_out(at: int) -> tuple[int, int]:
        if at not in surrounded:
            return 0, 0
        inputs, users = (_fresh(side[at], inside, folded_inputs) for side in (index.predecessors, index.successors))
        return len(inputs), len(users)

    return Folding(graph, sorted(inside), pinned, left_out)


def traced(graph: Graph, start: int, forwards: bool, folded_inputs: Collection[int]) -> Folding:
    """Folds all descendants of `start`, or all its ancestors."""
    steps = graph.index.successors if forwards else graph.index.predecessors
    reached = [at for at in _search(steps, start) if at == start or at not in folded_inputs]
    return Folding(graph, sorted(reached), set(reached[:_MOST_UNFOLDED]))


def shortest_path(graph: Graph, one: int, other: int) -> list[int]:
    """Returns the shortest path between two nodes in either direction; it is empty if neither depends on the other."""
    for start, end in ((one, other), (other, one)):
        came_from = _search(graph.index.successors, start)
        if end in came_from:
            path = [end]
            while path[-1] != start:
                path.append(came_from[path[-1]])
            return path[::-1]
    return []


def _search(steps: Sequence[Sequence[int]], start: int) -> dict[int, int]:
    """Searches breadth first, and maps each node reached, nearest first, to the node that led to it."""
    came_from = {start: start}
    waiting = deque([start])
    while waiting:
        at = waiting.popleft()
        for following in steps[at]:
            if following not in came_from:
                came_from[following] = at
                waiting.append(following)
    return came_from


def _fresh(neighbours: Iterable[int], seen: Collection[int], folded_inputs: Collection[int]) -> list[int]:
    return [at for at in neighbours if at not in seen and at not in folded_inputs]


def _key_nodes(graph: Graph, core: Sequence[int], finding: Finding | None, most: int) -> list[int]:
    """Picks the nodes to keep unfolded: the ends of edges against the order, or else the first and last nodes."""
    position = graph.index.position
    edges = [
        (position.get(edge.producer, -1), position.get(edge.user, -1)) for edge in (finding.edges if finding else ())
    ]
    backward = [at for producer, user in edges if producer >= user >= 0 for at in (user, producer)]
    return list(dict.fromkeys(backward))[: most // 2] or [*core[: most // 3], *core[-(most // 3) :]]
