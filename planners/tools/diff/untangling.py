"""Repairs a pairing that took a branch for its twin.

Such a mistake shows as pairs that cross. Each stretch with crossings is paired again, in order, and the new pairs
stand if they need no more changes than the old. So a true reordering stays one.
"""

import heapq
from collections.abc import Iterator
from itertools import accumulate

from planners.tools.diff.outline import MISSING, REMOVED, Outline

_LONGEST = 2_000
_STEPS_PER_ITEM = 30
"""Keeps the time linear where a stretch has too many changes to search."""


def untangle(before: Outline, after: Outline, partner: list[int]) -> None:
    """Undoes needless crossings in `partner`, which maps each item of `before` to its number in `after` or MISSING."""
    for olds, news in list(_tangles(partner, len(after.items))):
        if len(olds) <= _LONGEST:
            partner[olds.start : olds.stop] = _Tangle(before, after, partner, olds, news).best()


def _tangles(partner: list[int], size: int) -> Iterator[tuple[range, range]]:
    """Yields the ranges of both graphs that hold crossing pairs, each between two pairs that cross no other."""
    pairs = [*((old, new) for old, new in enumerate(partner) if new != MISSING), (len(partner), size)]
    news = [new for _, new in pairs]
    highest, lowest = accumulate(news, max), reversed(list(accumulate(reversed(news), min)))
    first_old, first_new, crossed = 0, 0, False
    for (old, new), high, low in zip(pairs, highest, lowest, strict=True):
        if high != low:
            crossed = True
            continue
        if crossed:
            yield range(first_old, old), range(first_new, new)
        first_old, first_new, crossed = old + 1, new + 1, False


class _Tangle:
    """A stretch of crossing pairs. A choice lists the partners of `olds`, or of the first few."""

    def __init__(self, before: Outline, after: Outline, partner: list[int], olds: range, news: range) -> None:
        self._before, self._after, self._partner = before, after, partner
        self._olds, self._news = olds, news

    def best(self) -> list[int]:
        crossed = self._partner[self._olds.start : self._olds.stop]
        choices = (self._with_moves(choice, crossed) for choice in self._in_order(self._changes(crossed)))
        return min([*choices, crossed], key=self._changes)

    def _in_order(self, most_changes: int) -> Iterator[list[int]]:
        """Yields choices without a crossing, cheapest first, by Dijkstra's search over the grid of an edit distance."""
        olds, news = self._olds, self._news
        waiting: list[tuple[int, int, list[int]]] = [(0, news.start, [])]
        seen = set()
        steps = _STEPS_PER_ITEM * len(olds)
        while waiting and steps > 0:
            changes, new, choice = heapq.heappop(waiting)
            old = olds.start + len(choice)
            if changes > most_changes:
                return
            while old in olds and new in news and self._is_same_op(old, new) and not self._differs(old, new, choice):
                choice.append(new)
                old, new, steps = old + 1, new + 1, steps - 1
            steps -= 1 + len(choice) // 50  # Each step copies the choice.
            if old not in olds and new not in news:
                steps -= len(choice)
                yield choice
            elif (old, new) not in seen:
                seen.add((old, new))
                if old in olds and new in news and self._is_same_op(old, new):
                    heapq.heappush(waiting, (changes + self._differs(old, new, choice), new + 1, [*choice, new]))
                if old in olds:
                    heapq.heappush(waiting, (changes + 1, new, [*choice, MISSING]))
                if new in news:
                    heapq.heappush(waiting, (changes + 1, new + 1, choice))

    def _with_moves(self, choice: list[int], crossed: list[int]) -> list[int]:
        """Extends `choice` so that a node that only moved keeps its partner."""
        taken = {MISSING, *choice}
        for at, new in enumerate(crossed):
            if choice[at] == MISSING and new not in taken and not self._differs(self._olds[at], new, choice):
                choice[at] = new
        return choice

    def _changes(self, choice: list[int]) -> int:
        """Counts the changes other than moves that `choice` implies, in the stretch and among its users."""
        pairs = [(old, new) for old, new in zip(self._olds, choice, strict=True) if new != MISSING]
        unpaired = len(self._olds) + len(self._news) - 2 * len(pairs)
        return unpaired + sum(self._differs(old, new, choice) for old, new in pairs) + len(self._rewired_users(choice))

    def _rewired_users(self, choice: list[int]) -> set[int]:
        """Finds the users outside the stretch whose inputs change.

        Only the stretch's own slots are compared, since the output node may have thousands.
        """
        before, after = self._before, self._after
        rewired = set()
        for old, new in zip(self._olds, choice, strict=True):
            for user, slot in before.uses[old]:
                if user not in self._olds and (other := self._partner[user]) != MISSING:
                    inputs = after.inputs[other]
                    by_slot = len(inputs) == len(before.inputs[user])
                    if new == MISSING or not (inputs[slot] == new if by_slot else other in after.users[new]):
                        rewired.add(user)
        return rewired

    def _is_same_op(self, old: int, new: int) -> bool:
        return self._before.labels[old] == self._after.labels[new]

    def _differs(self, old: int, new: int, choice: list[int]) -> int:
        """Counts in how many ways two items differ: in their inputs, and in their constants."""
        before, after, start = self._before, self._after, self._olds.start

        def became(at: int) -> int:
            if at == MISSING:
                return at
            other = choice[at - start] if 0 <= at - start < len(choice) else self._partner[at]
            return REMOVED if other == MISSING else other

        rewired = list(map(became, before.inputs[old])) != after.inputs[new]
        return rewired + (before.own[old] != after.own[new])
