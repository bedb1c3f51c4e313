"""Orders of a graph whose nodes are numbers, and whose edges are a list for each node."""

import heapq
from collections.abc import Sequence

Order = list[int]


def steps_in(order: Sequence[int]) -> list[int]:
    """Returns each node's position in `order`."""
    steps = [0] * len(order)
    for step, node in enumerate(order):
        steps[node] = step
    return steps


def respects(order: Order, before: list[list[int]]) -> bool:
    step = steps_in(order)
    return all(step[needed] < step[node] for node in order for needed in before[node])


def reverse(edges: list[list[int]]) -> list[list[int]]:
    turned: list[list[int]] = [[] for _ in edges]
    for node, ends in enumerate(edges):
        for end in ends:
            turned[end].append(node)
    return turned


def reachable(start: int, edges: list[list[int]]) -> set[int]:
    """Returns the nodes that can be reached from `start`, without `start` itself."""
    found: set[int] = set()
    stack = [start]
    while stack:
        for node in edges[stack.pop()]:
            if node not in found:
                found.add(node)
                stack.append(node)
    return found


def nearest_valid(before: list[list[int]], wanted: Sequence[int]) -> Order | None:
    """Sorts by Kahn's algorithm, taking the ready node that comes first in `wanted`. A cycle gives None."""
    rank = steps_in(wanted)
    after = reverse(before)
    waiting = [len(needed) for needed in before]
    ready = [at for at, node in enumerate(wanted) if not waiting[node]]
    order = []
    while ready:
        node = wanted[heapq.heappop(ready)]
        order.append(node)
        for user in after[node]:
            waiting[user] -= 1
            if not waiting[user]:
                heapq.heappush(ready, rank[user])
    return order if len(order) == len(before) else None


def post_order(starts: list[int], needs: list[list[int]]) -> Order:
    """Orders depth first from each start in turn, so that a node comes after all that it needs."""
    order = []
    seen = [False] * len(needs)
    stack = [(-1, iter(starts))]
    while stack:
        for node in stack[-1][1]:
            if not seen[node]:
                seen[node] = True
                stack.append((node, iter(needs[node])))
                break
        else:
            order.append(stack.pop()[0])
    return order[:-1]
