"""Ordering for peak memory, free of everything else that a graph holds."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from planners.facts.orders import reverse
from planners.memory.profile import Block

Integers = NDArray[np.int64]


class Lifetime(NamedTuple):
    """Bytes that the last of `users` frees. A producer of -1 means that they are there from the start."""

    size: int
    producer: int
    users: tuple[int, ...]


class Problem:
    """An ordering problem.

    At its step a node needs what is alive before it, plus `during[node]`. Then it frees what it used last.
    """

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
            step_of = np.empty_like(steps)
            step_of[steps] = np.arange(len(steps))
            np.subtract.at(change, np.maximum.reduceat(step_of[users], starts), sizes)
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
