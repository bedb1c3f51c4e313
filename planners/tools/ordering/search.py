"""Our own search: it lowers the peak from above and raises a bound from below, until the two meet."""

from __future__ import annotations

import time
from collections.abc import Generator, Iterator
from functools import cached_property

import numpy as np

from planners.facts.orders import Order
from planners.tools.ordering.beam import Stretch
from planners.tools.ordering.cuts import Cuts, simple_bound
from planners.tools.ordering.problem import Problem

_LONGEST_REACH = 2048
_WIDEST_BEAM = 4096
_LARGEST_EXACT = 20_000


class Search:
    """A search for the order with the lowest peak. `order`, `peak` and `bound` are valid whenever `run` yields."""

    def __init__(self, problem: Problem, starts: list[Order], deadline: float) -> None:
        self.problem = problem
        self._starts = sorted(starts, key=problem.peak)
        self.order = self._starts[0]
        self.peak = problem.peak(self.order)
        self.bound = simple_bound(problem)
        self.solver_proved = False
        self._deadline = deadline
        self._activity = ""

    def run(self) -> Iterator[str]:
        """Runs the search, and often yields a description of what it is doing."""
        if self._is_over():
            return
        for _ in self._phases():
            if self._is_over():
                return
            yield self._activity

    @cached_property
    def _cuts(self) -> Cuts:
        return Cuts(self.problem)

    def _is_over(self) -> bool:
        return self.bound >= self.peak or time.monotonic() > self._deadline

    def _after_share(self, share: float) -> float:
        """Returns the deadline of a phase that gets `share` of the time left, so that none starves the others."""
        now = time.monotonic()
        return now + (self._deadline - now) * share

    def _phases(self) -> Iterator[None]:
        until = self._after_share(0.25)
        for start in self._starts:
            yield from self._descend(start, 2, until)
        yield from self._raise_bound(self._after_share(0.2))
        yield from self._descend(self.order, 16, self._after_share(0.15))
        watched: list[int] = []
        width, seconds = 16, 2.0
        while True:
            if self.problem.size <= _LARGEST_EXACT:
                yield from self._prove(watched, min(time.monotonic() + 2 * seconds, self._deadline))
            width = min(width * 4, _WIDEST_BEAM)
            yield from self._descend(self.order, width, time.monotonic() + seconds)
            seconds *= 2

    def _height(self, order: Order) -> tuple[int, int]:
        """Returns an order's peak and how often it is reached.

        Repeated layers reach the same peak many times, and to lower one of them is progress.
        """
        curve = self.problem.curve(order)
        peak = int(curve.max())
        return peak, int(np.count_nonzero(curve == peak))

    def _descend(self, order: Order, width: int, until: float) -> Generator[None, None, Order]:
        """Lowers the highest step of `order` for as long as that works: by its cut, or else by beam search."""
        self._activity = "Searching for a better order"
        while True:
            curve = self.problem.curve(order)
            top = int(curve.argmax())
            if curve[top] < self.peak:
                self.order, self.peak = order, int(curve[top])
            yield
            if time.monotonic() > until:
                return order
            cut = self._cuts.at(order[top])
            self.bound = max(self.bound, cut.least_bytes)
            yield
            moved = min(cut.applied(order), key=self._height)
            if self._height(moved) < self._height(order):
                order = moved
            elif better := (yield from self._around(order, top, width, until)):
                order = better
            else:
                return order

    def _around(self, order: Order, top: int, width: int, until: float) -> Generator[None, None, Order | None]:
        """Searches ever longer stretches around step `top` for an order in which they stay below it."""
        curve = self.problem.curve(order)
        reach = 16
        while reach <= _LONGEST_REACH and time.monotonic() < until:
            start, end = max(top - reach, 0), min(top + reach, len(order))
            stretch = Stretch(self.problem, order, start, end, int(curve[start]) - self.problem.during[order[start]])
            for by_peak in (True, False):
                if found := (yield from stretch.search(int(curve[top]), self.bound, width, by_peak, until)):
                    return order[:start] + found + order[end:]
            if end - start == len(order):
                break
            reach *= 4
        return None

    def _raise_bound(self, until: float) -> Iterator[None]:
        """Raises the lower bound with minimum cuts.

        A node's cut is no higher than its step in any order, so few nodes can raise the bound.
        """
        self._activity = "Raising the lower bound"
        ceiling = np.full(self.problem.size, self.peak)
        for order in (self.order, *self._starts):
            ceiling[order] = np.minimum(ceiling[order], self.problem.curve(order))
        for node in np.argsort(-ceiling, kind="stable").tolist():
            if ceiling[node] <= self.bound or time.monotonic() > until:
                return
            self.bound = max(self.bound, self._cuts.least_bytes(node))
            yield

    def _prove(self, watched: list[int], until: float) -> Iterator[None]:
        """Solves the relaxation, and watches the nodes at which its answer turns out too high, again and again."""
        from planners.tools.ordering import exact

        candidate = self.order
        while time.monotonic() < until:
            self._activity = "Asking the exact solver"
            curve = self.problem.curve(candidate)
            highest = (candidate[at] for at in np.argsort(-curve, kind="stable").tolist() if curve[at] > self.bound)
            watched += [node for node in highest if node not in watched][:2]
            verdict = yield from exact.solve(self.problem, watched, self.order, self.bound, self.peak, until)
            self.solver_proved |= verdict.bound > self.bound
            self.bound = verdict.bound
            yield
            if verdict.order is None:
                return
            candidate = verdict.order
            lowered = yield from self._descend(candidate, 2, until)
            if lowered[int(self.problem.curve(lowered).argmax())] not in watched:
                candidate = lowered
