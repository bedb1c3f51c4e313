"""From a graph to its best order: states the problem, runs the search, and scores what it finds in both models."""

import time
from collections.abc import Generator, Iterator

from msgspec.structs import replace

from fxlens.model import Graph
from fxlens.model.scheduler import is_from_code
from fxlens.ops.kinds import is_distributed
from planners.facts.constraints import constraints, edges_of
from planners.facts.orders import Order, nearest_valid, post_order, respects
from planners.facts.placements import with_propagated_placements
from planners.memory import memory_profile, reordered
from planners.memory.inductor import inductor_estimate, order_after_fusion
from planners.memory.model import profile_or_reason
from planners.memory.profile import Block, MemoryProfile
from planners.tools.ordering.compiled import compiled_problem
from planners.tools.ordering.heuristics import Heuristics
from planners.tools.ordering.polish import polish
from planners.tools.ordering.problem import Problem
from planners.tools.ordering.result import OURS, RECORDED, Method, Model, Ordering, Progress
from planners.tools.ordering.search import Search

_MOST_BYTES = 2**52  # The solvers work in 64 bits, and add sizes up.
_REPORT_EVERY = 0.2
_MOST_NODES_TO_SIMULATE = 20_000
"""Past this, only the recorded order and the chosen one are scored in both models."""


def plan(graph: Graph, model: Model, seconds: float) -> Iterator[Progress | Ordering]:
    started = time.monotonic()
    if model == "inductor" and graph.kind != "scheduler":
        yield Ordering(model, "Inductor's estimate exists only for scheduler graphs.")
        return
    if is_from_code(graph):
        yield Ordering(model, "Generated code does not show which orders are allowed. Add its ir_post_fusion.txt.")
        return
    graph = with_propagated_placements(graph)
    edges = edges_of(graph)
    start = nearest_valid(edges, range(len(edges)))
    profile, reason = profile_or_reason(graph)
    if start is None:
        yield Ordering(model, "The graph has a cycle, so no order can run it.")
    elif profile is None:
        yield Ordering(model, reason)
    elif profile.inductor_curve is None and (model == "inductor" or profile.basis == "inductor"):
        yield Ordering(model, "Inductor's estimate needs every size. Open the dump with the other files of its folder.")
    elif max(sum(block.size for block in profile.blocks), sum(profile.inductor_curve or []) >> 16) > _MOST_BYTES:
        yield Ordering(model, "The tensors add up to more than 4 PiB, which is past what the search can count.")
    else:
        yield from _Planner(graph, model, profile, edges, start, started, seconds).run()


class _Planner:
    def __init__(
        self,
        graph: Graph,
        model: Model,
        profile: MemoryProfile,
        edges: list[list[int]],
        start: Order,
        started: float,
        seconds: float,
    ) -> None:
        self._graph, self._profile, self._edges, self._start = graph, profile, edges, start
        self._started, self._seconds, self._reported = started, seconds, 0.0
        self._recorded = list(range(len(edges)))
        self._before = constraints(graph, start)
        self._estimate = inductor_estimate(graph) if graph.kind == "scheduler" else None
        self._has_real = profile.basis != "inductor"
        self._model: Model = model if self._has_real else "inductor"
        self._is_relaxed = self._model == "real" and self._estimate is not None
        """The search cannot score generated code exactly, and works on a problem that needs no more memory."""
        self._scored = {tuple(self._recorded): self._curves(profile)}

    def run(self) -> Iterator[Progress | Ordering]:
        problem = self._problem()
        is_huge = problem.size > _MOST_NODES_TO_SIMULATE
        methods = yield from self._known_methods(problem, is_huge)
        allowed = [self._start, *(method.order for method in methods if method.allowed)]
        starts = [list(order) for order in dict.fromkeys(map(tuple, allowed))]
        best = self._start if is_huge else min(starts, key=self._peak)
        lowest = self._peak(best)

        deadline = self._started + self._seconds / (2 if self._is_relaxed else 1)
        search = Search(problem, [post_order(order, problem.before) for order in starts], deadline)
        for activity in search.run():
            yield from self._report(activity, lowest if self._is_relaxed else search.peak, search.bound)
        best = min(best, [node for node in search.order if node < len(self._recorded)], key=self._peak)
        if self._is_relaxed:
            best = yield from self._polished(best, search.bound)
        yield self._result(best, [*methods, self._method(OURS, best)], search)

    def _known_methods(self, problem: Problem, is_huge: bool) -> Generator[Progress, None, list[Method]]:
        methods = [self._method(RECORDED, self._recorded)]
        for name, order in self._heuristic_orders().items():
            yield from self._report("Scoring the known orders", self._peak(self._recorded), 0)
            if not is_huge or tuple(order) in self._scored:
                methods.append(self._method(name, order))
            elif not self._is_relaxed:
                curves = {self._model: problem.curve(order).tolist()}
                methods.append(Method(name, order, curves, respects(order, self._before)))
        return methods

    def _polished(self, order: Order, bound: int) -> Generator[Progress, None, Order]:
        """Improves the relaxed search's order, judging by the full prediction."""
        polished, lowest = order, self._peak(order)
        tries = polish(self._before, order, self._predict)
        while lowest > bound and time.monotonic() < self._started + self._seconds and (tried := next(tries, None)):
            polished, lowest = tried[0], min(lowest, tried[1])
            yield from self._report("Trying moves around the peak", lowest, bound)
        return self._if_truly_lower(min(order, polished, key=self._peak))

    def _heuristic_orders(self) -> dict[str, Order]:
        graph, baseline = self._graph, self._start
        if self._estimate is None:
            heuristics, orders = Heuristics.for_blocks(self._before, self._eager_blocks(), baseline), {}
        else:
            # The simulator's file holds the baseline itself, and too few edges to work it out again.
            if graph.stage != "pre_fusion" and self._has_real:
                baseline = order_after_fusion(graph)
            heuristics = Heuristics.as_inductor(graph, self._edges, self._estimate.charges, baseline)
            orders = {"baseline": baseline}
        orders |= {"lpmf": heuristics.lpmf(), "bfs": heuristics.bfs(), "dfs": heuristics.dfs()}
        return {name: order for name, order in orders.items() if len(order) == len(baseline)}

    def _problem(self) -> Problem:
        if self._estimate is None:
            return Problem(self._before, self._eager_blocks())
        if self._model == "inductor":
            return Problem(self._before, self._estimate.blocks)
        return compiled_problem(self._graph, self._before)

    def _eager_blocks(self) -> list[Block]:
        """Returns the blocks of the eager model, where an input that nothing reads is dropped once the graph starts."""
        return [
            replace(block, users=[self._start[0]]) if block.first < 0 and not block.users else block
            for block in self._profile.blocks
        ]

    def _predict(self, order: Order) -> MemoryProfile | None:
        return memory_profile(reordered(self._graph, order))

    def _curves(self, profile: MemoryProfile | None) -> dict[Model, list[int]]:
        curves: dict[Model, list[int]] = {}
        if profile and self._has_real:
            curves["real"] = profile.curve
        if profile and profile.inductor_curve is not None:
            curves["inductor"] = profile.inductor_curve
        return curves

    def _score(self, order: Order) -> dict[Model, list[int]]:
        if (key := tuple(order)) not in self._scored:
            self._scored[key] = self._curves(self._predict(order))
        return self._scored[key]

    def _peak(self, order: Order) -> int:
        return max(self._score(order).get(self._model, [0]))

    def _method(self, name: str, order: Order) -> Method:
        return Method(name, order, self._score(order), respects(order, self._before))

    def _if_truly_lower(self, order: Order) -> Order:
        """Returns `order` only if its gain is real.

        Where the prediction for the recorded order is below what its code needs, that error is no gain.
        """
        unchanged = self._predict(self._start) if self._profile.basis == "wrapper" and order != self._start else None
        return self._start if unchanged and self._peak(order) >= unchanged.peak_bytes else order

    def _report(self, activity: str, peak: int, bound: int) -> Iterator[Progress]:
        if (now := time.monotonic()) - self._reported >= _REPORT_EVERY:
            self._reported = now
            yield Progress(activity, min((now - self._started) / (self._seconds or 1), 1.0), peak, bound)

    def _result(self, order: Order, methods: list[Method], search: Search) -> Ordering:
        by_inductor = self._estimate if self._model == "inductor" else None
        unknown = by_inductor.unknown_sizes if by_inductor else self._profile.unknown_sizes
        ordering = Ordering(self._model, None, methods, search.bound, None, unknown, list(self._notes(order)))
        peak = self._peak(order)
        if peak < search.problem.peak(post_order(order, search.problem.before)):
            ordering.lower_bound_bytes = 0
            ordering.notes.append("No lower bound is given, because its model overestimates this graph's memory.")
        elif peak == search.bound and not unknown:
            ordering.proof = "solver" if search.solver_proved else "bound"
        return ordering

    def _notes(self, order: Order) -> Iterator[str]:
        if self._start != self._recorded:
            yield "The recorded order runs a node before something that it needs. The new order does not."
        if not self._has_real:
            yield (
                "This file holds only Inductor's own sizes, so its estimate is the score. It also lacks the order-only "
                "edges: search ir_post_fusion.txt before you apply an order to a graph that writes in place."
            )
        elif self._estimate and order != self._recorded:
            yield "Real memory in a new order is a prediction of the code that Inductor would generate."
        if order != self._recorded and any(is_distributed(node.target) for node in self._graph.nodes):
            yield "Collectives keep their order, but how much computation overlaps them may change."
