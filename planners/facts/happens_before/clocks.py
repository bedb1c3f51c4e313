"""Vector clocks that share what they have in common.

With a plain table for each, a graph that forks and joins S streams copies S entries S times. Here a clock is an
immutable tree of ticks, so a copy is free and a join visits only the branches in which two clocks differ.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from planners.facts.happens_before.steps import Lane

_BITS = 4
_WIDTH = 1 << _BITS
Tree = tuple[Any, ...]
"""A tuple of subtrees, or at the lowest level of ticks. The bits of a lane's number are the path to its tick."""


class Clocks:
    """Makes the clocks of a walk that meets at most `most` lanes."""

    def __init__(self, most: int) -> None:
        self.numbers: dict[Lane, int] = {}
        self.lanes: list[Lane] = []
        self.shifts = range(max(most - 1, 1).bit_length() - 1 & -_BITS, -1, -_BITS)
        """For each level from the root down: which bits of a number choose the branch."""
        self.zeros: list[Tree] = [(0,) * _WIDTH]
        """The tree that knows nothing, for each level from the lowest up."""
        for _ in self.shifts[1:]:
            self.zeros.append((self.zeros[-1],) * _WIDTH)

    def new(self, lane: Lane, tick: int) -> Clock:
        self.numbers[lane] = len(self.lanes)
        self.lanes.append(lane)
        return Clock(self, lane, tick, self.zeros[-1], 0)


class Clock:
    """How far the work of each lane is known to be done. Its own lane's `tick` enters the tree only when needed."""

    __slots__ = ("_clocks", "_in_tree", "_joined", "_lane", "_tree", "tick")

    def __init__(self, clocks: Clocks, lane: Lane, tick: int, tree: Tree, in_tree: int) -> None:
        self.tick = tick
        self._clocks, self._lane, self._tree, self._in_tree = clocks, lane, tree, in_tree
        self._joined = clocks.zeros[-1]

    def of(self, lane: Lane) -> int:
        if lane == self._lane:
            return self.tick
        number, found = self._clocks.numbers[lane], self._tree
        for shift in self._clocks.shifts:
            found = found[number >> shift & _WIDTH - 1]
        return found  # type: ignore[return-value]

    def copy(self) -> Clock:
        return Clock(self._clocks, self._lane, self.tick, self._whole(), self.tick)

    def join(self, other: Clock) -> bool:
        """Merges `other` into this clock, and returns whether it gained anything."""
        if (theirs := other._whole()) is self._joined:
            return False
        own, self._joined = self._whole(), theirs
        self._tree, gained = _merged(own, theirs, self._clocks.zeros, len(self._clocks.zeros) - 1)
        return gained

    def ahead_of(self, earlier: Clock | None) -> Iterator[Lane]:
        """Yields the lanes of which this clock knows more than an earlier copy of it."""
        clocks = self._clocks
        before = earlier._whole() if earlier else clocks.zeros[-1]
        return (clocks.lanes[number] for number in _differences(self._whole(), before, clocks.shifts[0], 0))

    def _whole(self) -> Tree:
        if self._in_tree != self.tick:
            number = self._clocks.numbers[self._lane]
            self._tree, self._in_tree = _with_tick(self._tree, number, self.tick, self._clocks.shifts[0]), self.tick
        return self._tree


def _with_tick(tree: Tree, number: int, tick: int, shift: int) -> Tree:
    at = number >> shift & _WIDTH - 1
    return (*tree[:at], _with_tick(tree[at], number, tick, shift - _BITS) if shift else tick, *tree[at + 1 :])


def _merged(own: Tree, theirs: Tree, zeros: list[Tree], level: int) -> tuple[Tree, bool]:
    """Also returns whether `own` gained. Of two equal branches it takes theirs, so that clocks come to share them."""
    if level == 0:
        ticks = tuple([one if one > other else other for one, other in zip(own, theirs, strict=True)])
        return theirs if ticks == theirs else own if ticks == own else ticks, ticks != own
    branches, gained, zero = list(own), False, zeros[level - 1]
    for at, other in enumerate(theirs):
        if other is zero or other is own[at]:
            continue
        branches[at], grew = (other, True) if own[at] is zero else _merged(own[at], other, zeros, level - 1)
        gained |= grew
    return tuple(branches), gained


def _differences(one: Tree, other: Tree, shift: int, first: int) -> Iterator[int]:
    for at, (own, theirs) in enumerate(zip(one, other, strict=True)):
        if shift and own is not theirs:
            yield from _differences(own, theirs, shift - _BITS, first + (at << shift))
        elif not shift and own != theirs:
            yield first + at
