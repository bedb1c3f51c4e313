"""The bound, the solver and the search, against trying every order."""

import time

import pytest

from fxlens.model import Edge
from planners.facts.constraints import edges_of
from planners.facts.orders import respects
from planners.memory import memory_profile, reordered
from planners.memory.inductor import inductor_estimate
from planners.tools.ordering import best_order, exact, search_orders
from planners.tools.ordering.cuts import Cuts, simple_bound
from planners.tools.ordering.problem import Problem
from planners.tools.ordering.result import Ordering, Progress
from tests.planners.tools.ordering.random_graphs import every_order, random_graph


@pytest.fixture(scope="module", params=range(40))
def case(request):
    """A graph, its problem, and Inductor's curve for each valid order."""
    graph = random_graph(request.param, 7)
    edges = edges_of(graph)
    curves = [(order, inductor_estimate(reordered(graph, order)).curve) for order in every_order(edges)]
    return graph, Problem(edges, inductor_estimate(graph).blocks), curves


def lowest_peak(curves):
    return min(max(curve) for _, curve in curves)


def test_the_problem_scores_orders_as_the_estimate_does(case):
    _, problem, curves = case
    assert all(problem.curve(order).tolist() == curve for order, curve in curves[::7])


def test_a_cut_is_the_least_that_its_node_needs_in_any_order(case):
    _, problem, curves = case
    cuts = Cuts(problem)
    for node in range(problem.size):
        cut = cuts.at(node)
        assert cut.least_bytes == min(curve[order.index(node)] for order, curve in curves)
        assert all(respects(order, problem.before) for order in cut.applied(curves[-1][0]))
    assert simple_bound(problem) <= lowest_peak(curves)


@pytest.mark.parametrize("watched", [[1, 4, 5], list(range(7))])
def test_the_solver_finds_the_optimum_of_the_watched_steps(case, watched):
    _, problem, curves = case
    least = min(max(curve[order.index(node)] for node in watched) for order, curve in curves)
    with pytest.raises(StopIteration) as end:
        solving = exact.solve(problem, watched, curves[0][0], 0, 10_000, time.monotonic() + 60)
        while True:
            next(solving)
    verdict = end.value.value
    assert verdict.bound == least
    assert respects(verdict.order, problem.before)
    assert max(problem.curve(verdict.order)[verdict.order.index(node)] for node in watched) == least


def test_the_search_finds_and_proves_the_optimum(case):
    graph, problem, curves = case
    found = best_order(graph, "inductor", 60)
    assert found.proof is not None
    assert found.after() == found.lower_bound_bytes == lowest_peak(curves)
    assert respects(found.order, problem.before)


@pytest.mark.parametrize("seed", range(15))
def test_the_bound_on_real_memory_holds_with_reuse_and_shared_calls(seed):
    graph = random_graph(seed, 6)
    for node in graph.nodes:
        node.outputs[0].device = "cpu" if seed % 2 else "cuda:0"
        node.outputs[0].buffer.overwritable = [edge.value for edge in node.reads if edge.keeps_alive]
    least = min(memory_profile(reordered(graph, order)).peak_bytes for order in every_order(edges_of(graph)))
    found = best_order(graph, "real", 60)
    assert 0 < found.lower_bound_bytes <= least <= found.after() <= found.before()
    assert found.after() == memory_profile(reordered(graph, found.order)).peak_bytes


def test_out_of_time_nothing_is_claimed():
    found = best_order(random_graph(1, 300), "inductor", 0)
    assert found.proof is None
    assert found.lower_bound_bytes < found.after() == min(method.peak("inductor") for method in found.methods)


def test_progress_comes_before_the_result():
    *progress, result = search_orders(random_graph(1, 40), "inductor", 1)
    assert isinstance(result, Ordering)
    assert progress
    assert all(isinstance(step, Progress) and step.lower_bound_bytes <= result.after() for step in progress)


def test_unknown_sizes_prove_nothing():
    graph = random_graph(3, 7)
    graph.nodes[2].outputs[0].shape = ("s0",)
    found = best_order(graph, "real")
    assert (found.unknown_sizes, found.proof) == (1, None)
    refused = best_order(graph, "inductor")
    assert "needs every size" in refused.obstacle and refused.proof is None


def test_a_use_before_its_definition_is_put_right():
    graph = random_graph(3, 7)
    graph.nodes[6].reads = []
    graph.nodes[0].reads.append(Edge("buf6_0"))
    found = best_order(graph, "inductor")
    assert respects(found.order, edges_of(graph))
    assert not found.methods[0].allowed


def test_a_long_chain_needs_no_recursion():
    graph = random_graph(0, 3000, reach=2)
    assert respects(best_order(graph, "inductor", 0).order, edges_of(graph))
