"""The least memory that any order can need at one node: a minimum cut, and so a lower bound on the peak.

What has run by a node's step is a set that is closed under "waits for". Memory is what that set allocated, less
each storage whose users are all in it. The lightest closed set is a minimum cut (Picard, "Maximal closure of a
graph and applications to combinatorial problems", 1976).
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from ortools.graph.python.max_flow import SimpleMaxFlow

from planners.facts.orders import Order
from planners.tools.ordering.problem import Integers, Problem, integers


class Cut(NamedTuple):
    node: int
    least_bytes: int
    must_run: NDArray[np.bool_]
    """The smallest set of nodes to run first that reaches `least_bytes`."""
    may_run: NDArray[np.bool_]
    """The largest such set."""

    def applied(self, order: Order) -> Iterator[Order]:
        """Yields `order` with nodes moved across the cut's node: as few as possible, then the two extremes."""
        at = order.index(self.node)
        steps = integers(order)
        must, may = self.must_run[steps], self.may_run[steps]
        for first in (must | (may & (np.arange(len(order)) < at)), must, may):
            later = ~first
            later[at] = False
            yield [*steps[first].tolist(), self.node, *steps[later].tolist()]


class Cuts:
    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._known: dict[int, int] = {}
        weights = list(problem.stays)
        needs = [(node, needed) for node, before in enumerate(problem.before) for needed in before]
        for lifetime in problem.lifetimes:
            if len(lifetime.users) == 1:
                weights[lifetime.users[0]] -= lifetime.size
            else:  # A vertex of its own stands for its being freed.
                needs += [(len(weights), user) for user in lifetime.users]
                weights.append(-lifetime.size)
        self._source, self._sink = len(weights), len(weights) + 1
        self._gains = sum(-weight for weight in weights if weight < 0)
        self._unbounded = sum(map(abs, weights)) + 1
        vertices, weight = np.arange(len(weights)), integers(weights)
        self._from_source, self._to_sink = np.maximum(-weight, 0), np.maximum(weight, 0)
        self._flow = SimpleMaxFlow()
        self._add(np.full_like(vertices, self._source), vertices, self._from_source)
        self._add(vertices, np.full_like(vertices, self._sink), self._to_sink)
        tails, heads = integers(pair[0] for pair in needs), integers(pair[1] for pair in needs)
        self._add(tails, heads, np.full_like(tails, self._unbounded))

    def least_bytes(self, node: int) -> int:
        return self._known[node] if node in self._known else self.at(node).least_bytes

    def at(self, node: int) -> Cut:
        problem, flow = self._problem, self._flow
        forced = {needed: int(self._from_source[needed]) for needed in problem.before[node]}
        forced[self._source + node] = int(self._to_sink[node])  # The arcs to the sink follow those from the source.
        for arc in forced:
            flow.set_arc_capacity(arc, self._unbounded)
        if flow.solve(self._source, self._sink) != flow.OPTIMAL:
            raise ArithmeticError("The minimum cut overflowed.")
        least = problem.at_start + flow.optimal_flow() - self._gains + problem.during[node]
        must_run, may_run = np.zeros(self._sink + 1, dtype=bool), np.ones(self._sink + 1, dtype=bool)
        must_run[flow.get_source_side_min_cut()] = True
        may_run[flow.get_sink_side_min_cut()] = False
        for arc, capacity in forced.items():
            flow.set_arc_capacity(arc, capacity)
        self._known[node] = least
        return Cut(node, least, must_run[: problem.size], may_run[: problem.size])

    def _add(self, tails: Integers, heads: Integers, capacities: Integers) -> None:
        self._flow.add_arcs_with_capacity(tails.astype(np.int32), heads.astype(np.int32), capacities)


def simple_bound(problem: Problem) -> int:
    """Returns a lower bound on the peak, in linear time.

    What one node reads and writes is alive together, and so are the results at the end.
    """
    ending = problem.at_start + sum(problem.stays) - sum(lifetime.size for lifetime in problem.lifetimes)
    shortfall = max(stays - during for stays, during in zip(problem.stays, problem.during, strict=True))
    touched = max(
        during + sum(problem.lifetimes[at].size for at in uses)
        for during, uses in zip(problem.during, problem.uses, strict=True)
    )
    return max(touched, problem.at_start, ending - max(shortfall, 0))
