"""An exact solver on a relaxation: only the steps of a few watched nodes count towards the peak.

Every real order is a solution of the relaxation, so its optimum is a lower bound, and if it has no solution under
the best known peak, that peak is optimal. For each watched node the model chooses the set of nodes that ran
before it; the sets must form a chain, as the prefixes of one order do.
"""

from __future__ import annotations

import time
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor, wait
from itertools import combinations
from typing import Any, NamedTuple

from ortools.sat.python import cp_model

from planners.facts.orders import Order, reachable, steps_in
from planners.tools.ordering.problem import Problem


class Verdict(NamedTuple):
    bound: int
    """No order has a lower peak."""
    order: Order | None
    """An order in which all watched nodes stay under the peak to beat, if one was found."""


class _Prefix:
    """What ran before one watched node. Only the nodes that may run on either side of it get a variable."""

    def __init__(self, problem: Problem, model: Any, node: int) -> None:
        self.node = node
        self.earlier = reachable(node, problem.before)
        settled = self.earlier | reachable(node, problem.after) | {node}
        self.free = {other: model.new_bool_var("") for other in range(problem.size) if other not in settled}
        for other, ran in self.free.items():
            for needed in problem.before[other]:
                if needed in self.free:
                    model.add_implication(ran, self.free[needed])

        fixed = problem.at_start + problem.during[node] + sum(problem.stays[other] for other in self.earlier)
        weights = {other: problem.stays[other] for other in self.free}
        terms, sizes = [], []
        for size, _, users in problem.lifetimes:
            if not (pending := [user for user in users if user not in self.earlier]):
                fixed -= size
            elif len(pending) == 1 and pending[0] in self.free:
                weights[pending[0]] -= size
            elif all(user in self.free for user in pending):
                freed = model.new_bool_var("")
                model.add_bool_and(self.free[user] for user in pending).only_enforce_if(freed)
                terms.append(freed)
                sizes.append(-size)
        self.memory = (
            cp_model.LinearExpr.weighted_sum([*self.free.values(), *terms], [*weights.values(), *sizes]) + fixed
        )


def solve(
    problem: Problem, watched: list[int], order: Order, bound: int, to_beat: int, deadline: float
) -> Generator[None, None, Verdict]:
    """Asks CP-SAT for an order that stays under `to_beat` at the watched nodes.

    `order` guides the search, and orders the nodes that fall between two watched ones.
    """
    model = cp_model.CpModel()
    peak = model.new_int_var(bound, to_beat - 1, "peak")
    step = steps_in(order)
    prefixes = []
    for node in sorted(watched, key=step.__getitem__):
        if time.monotonic() > deadline:
            return Verdict(bound, None)
        yield
        prefixes.append(prefix := _Prefix(problem, model, node))
        model.add(prefix.memory <= peak)
        for other, ran in prefix.free.items():
            model.add_hint(ran, step[other] < step[node])
    for first, second in combinations(prefixes, 2):
        if time.monotonic() > deadline:
            return Verdict(bound, None)
        yield
        _nest(model, first, second, prefixes)
    model.minimize(peak)

    solver = cp_model.CpSolver()
    solver.parameters.num_workers = 1
    # Without the implications in its linear relaxation, the solver would have to find each minimum cut by search.
    solver.parameters.linearization_level = 2
    solver.parameters.add_lp_constraints_lazily = False
    solver.parameters.max_time_in_seconds = max(deadline - time.monotonic(), 0.01)
    solver.parameters.catch_sigint_signal = False
    status = yield from _run(solver, model)
    if status == cp_model.INFEASIBLE:
        return Verdict(to_beat, None)
    if status not in (cp_model.OPTIMAL, cp_model.FEASIBLE):
        return Verdict(bound, None)

    # A node belongs in the first gap between watched nodes whose end it precedes.
    gap = [2 * len(prefixes)] * problem.size
    for prefix in prefixes:
        for other in (*prefix.earlier, *(other for other, ran in prefix.free.items() if solver.boolean_value(ran))):
            gap[other] -= 2
    for prefix in prefixes:
        gap[prefix.node] -= 1
    proven = solver.value(peak) if status == cp_model.OPTIMAL else bound
    return Verdict(proven, sorted(order, key=gap.__getitem__))


def _run(solver: Any, model: Any) -> Generator[None, None, Any]:
    """Runs the solver on a thread, so that the caller can show progress and stop it by closing the generator."""
    with ThreadPoolExecutor(1) as thread:
        solving = thread.submit(solver.solve, model)
        try:
            while not wait([solving], timeout=0.1).done:
                yield
        finally:
            solver.stop_search()
    return solving.result()


def _nest(model: Any, first: _Prefix, second: _Prefix, prefixes: list[_Prefix]) -> None:
    """Adds the constraint that whatever ran before the earlier of two nodes also ran before the later."""
    if first.node in second.earlier:
        if not any(first.node in between.earlier and between.node in second.earlier for between in prefixes):
            _include(model, first, second, [])
        return
    first_leads, second_leads = second.free[first.node], first.free[second.node]
    model.add_exactly_one(first_leads, second_leads)
    _include(model, first, second, [~first_leads])
    _include(model, second, first, [~second_leads])


def _include(model: Any, inner: _Prefix, outer: _Prefix, unless: list[Any]) -> None:
    # What is fixed for only one of the two follows from the edges, once their own order is chosen.
    for other in inner.free.keys() & outer.free.keys():
        model.add_bool_or([*unless, ~inner.free[other], outer.free[other]])
