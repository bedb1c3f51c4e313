"""Ordering for peak memory, free of everything else that a graph holds."""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from planners.memory.profile import Block

Order = list[int]
Integers = NDArray[np.int64]


class Lifetime(NamedTuple):
    """Bytes that the last of `users` frees. A producer of -1 means that they are there from the start."""

    size: int
    producer: int
    users: tuple[int, ...]


class Problem:
    """At its step a node needs what is alive before it, plus `during[node]`. Then it frees what it used last."""

    def __init__(self, before: list[list[int]], blocks: Iterable[Block], savings: dict[int, int] | None = None) -> None:
        """`savings` are the bytes of a node's results that need no room of their own until it has finished."""
        self.size = len(before)
        self.before = before
        self.after = reverse(before)
        self.at_start = 0
        self.during = [0] * self.size
        self.stays = [0] * self.size
        """What a node allocates that outlives its step."""
        merged: dict[tuple[int, tuple[int, ...]], int] = {}
        for block in blocks:
            users = tuple(sorted({user for user in block.users if user != block.first}))
            if block.first < 0:
                self.at_start += block.size
            else:
                self.during[block.first] += block.size
                self.stays[block.first] += block.size if users or block.kept else 0
            if users and block.size and not block.kept:
                key = max(block.first, -1), users
                merged[key] = merged.get(key, 0) + block.size
        for node, saved in (savings or {}).items():
            self.during[node] -= saved
        self.lifetimes = [Lifetime(size, *key) for key, size in merged.items()]
        self.uses: list[list[int]] = [[] for _ in before]
        """For each node, its places in `lifetimes`."""
        for at, lifetime in enumerate(self.lifetimes):
            for user in lifetime.users:
                self.uses[user].append(at)

    def curve(self, order: Sequence[int] | Integers) -> Integers:
        steps = np.asarray(order, dtype=np.int64)
        during, stays, sizes, users, starts = self._arrays
        change = stays[steps]
        if len(sizes):
            np.subtract.at(change, np.maximum.reduceat(positions_in(steps)[users], starts), sizes)
        alive_before: Integers = self.at_start + np.cumsum(change) - change
        return alive_before + during[steps]

    def peak(self, order: Sequence[int] | Integers) -> int:
        return int(self.curve(order).max())

    @cached_property
    def _arrays(self) -> tuple[Integers, ...]:
        counts = integers(len(lifetime.users) for lifetime in self.lifetimes)
        return (
            integers(self.during),
            integers(self.stays),
            integers(lifetime.size for lifetime in self.lifetimes),
            integers(chain.from_iterable(lifetime.users for lifetime in self.lifetimes)),
            np.cumsum(counts) - counts,
        )


def integers(numbers: Iterable[int]) -> Integers:
    return np.fromiter(numbers, dtype=np.int64)


def positions_in(order: Sequence[int] | Integers) -> Integers:
    positions = np.empty(len(order), dtype=np.int64)
    positions[order] = np.arange(len(order))
    return positions


def respects(order: Order, before: list[list[int]]) -> bool:
    step = positions_in(order).tolist()
    return all(step[needed] < step[node] for node in order for needed in before[node])


def reverse(edges: list[list[int]]) -> list[list[int]]:
    turned: list[list[int]] = [[] for _ in edges]
    for node, ends in enumerate(edges):
        for end in ends:
            turned[end].append(node)
    return turned


def reachable(start: int, edges: list[list[int]]) -> set[int]:
    """Without `start` itself."""
    found: set[int] = set()
    stack = [start]
    while stack:
        for node in edges[stack.pop()]:
            if node not in found:
                found.add(node)
                stack.append(node)
    return found


def nearest_valid(before: list[list[int]], wanted: Sequence[int]) -> Order | None:
    """Kahn's algorithm, taking the ready node that comes first in `wanted`. None if there is a cycle."""
    rank = positions_in(wanted).tolist()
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
