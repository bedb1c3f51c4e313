"""Our own search: it lowers the peak from above and raises a bound from below, until the two meet."""

from __future__ import annotations

import time
from collections.abc import Generator, Iterator

import numpy as np

from planners.ordering.beam import Stretch
from planners.ordering.cuts import Cuts, simple_bound
from planners.ordering.problem import Order, Problem

_LONGEST_STRETCH = 2048
_LARGEST_EXACT = 20_000


class Search:
    """`order`, `peak` and `bound` are valid whenever `run` yields."""

    def __init__(self, problem: Problem, starts: list[Order], deadline: float) -> None:
        self.problem = problem
        self.order = min(starts, key=problem.peak)
        self.peak = problem.peak(self.order)
        self.bound = simple_bound(problem)
        self.solver_proved = False
        self._starts = starts
        self._deadline = deadline

    @property
    def is_over(self) -> bool:
        return self.bound >= self.peak or time.monotonic() > self._deadline

    def run(self) -> Iterator[str]:
        """Yields what it is doing, often."""
        if self.is_over:
            return
        self._cuts = Cuts(self.problem)
        for activity in self._phases():
            if self.is_over:
                return
            yield activity

    def _phases(self) -> Iterator[str]:
        for start in sorted(self._starts, key=self.problem.peak):
            yield from self._descend(start, width=2)
        yield from self._raise_bound()
        yield from self._descend(self.order, width=16)
        watched: list[int] = []
        width, seconds = 16, 2.0
        while True:
            if self.problem.size <= _LARGEST_EXACT:
                yield from self._prove(watched, min(time.monotonic() + seconds, self._deadline))
            width, seconds = min(width * 4, 4096), seconds * 2
            yield from self._descend(self.order, width)

    def _offer(self, order: Order) -> None:
        if (peak := self.problem.peak(order)) < self.peak:
            self.order, self.peak = order, peak

    def _height(self, order: Order) -> tuple[int, int]:
        """Repeated layers reach the same peak many times, and to lower one of them is progress."""
        curve = self.problem.curve(order)
        peak = int(curve.max())
        return peak, int(np.count_nonzero(curve == peak))

    def _descend(self, order: Order, width: int) -> Generator[str, None, Order]:
        """Lowers the highest step of `order` for as long as that works."""
        while True:
            self._offer(order)
            yield "Searching for a better order"
            curve = self.problem.curve(order)
            top = int(curve.argmax())
            cut = self._cuts.at(order[top])
            self.bound = max(self.bound, cut.least_bytes)
            yield "Searching for a better order"
            better = min(cut.applied(order), key=self._height)
            if self._height(better) >= self._height(order):
                found = yield from self._around(order, top, width)
                if found is None:
                    return order
                better = found
            order = better

    def _around(self, order: Order, top: int, width: int) -> Generator[str, None, Order | None]:
        """Searches ever longer stretches around step `top` for an order in which they stay below it."""
        curve = self.problem.curve(order)
        reach = 16
        while reach <= _LONGEST_STRETCH:
            start, end = max(top - reach, 0), min(top + reach, len(order))
            stretch = Stretch(self.problem, order, start, end, int(curve[start]) - self.problem.during[order[start]])
            for by_peak in (True, False):
                if found := stretch.search(int(curve[top]), self.bound, width, by_peak, self._deadline):
                    return order[:start] + found + order[end:]
                yield "Searching for a better order"
            if end - start == len(order):
                break
            reach *= 4
        return None

    def _raise_bound(self) -> Iterator[str]:
        """A node's cut is no higher than its step in any order, so few nodes can raise the bound."""
        ceiling = np.full(self.problem.size, self.peak)
        for order in (self.order, *self._starts):
            ceiling[order] = np.minimum(ceiling[order], self.problem.curve(order))
        give_up = time.monotonic() + (self._deadline - time.monotonic()) / 4
        for node in np.argsort(-ceiling, kind="stable").tolist():
            if ceiling[node] <= self.bound or time.monotonic() > give_up:
                return
            self.bound = max(self.bound, self._cuts.least_bytes(node))
            yield "Raising the lower bound"

    def _prove(self, watched: list[int], until: float) -> Iterator[str]:
        """Solves the relaxation, and watches the nodes at which its answer turns out too high, again and again."""
        yield "Asking the exact solver"
        from planners.ordering import exact

        candidate = self.order
        while time.monotonic() < until:
            curve = self.problem.curve(candidate)
            highest = (candidate[at] for at in np.argsort(-curve, kind="stable").tolist() if curve[at] > self.bound)
            watched += [node for node in highest if node not in watched][:2]
            verdict = exact.solve(self.problem, watched, self.order, self.bound, self.peak, until)
            self.solver_proved |= verdict.bound > self.bound
            self.bound = verdict.bound
            yield "Asking the exact solver"
            if verdict.order is None:
                return
            candidate = verdict.order
            lowered = yield from self._descend(candidate, width=2)
            if lowered[int(self.problem.curve(lowered).argmax())] not in watched:
                candidate = lowered
