"""Each change is also made to the real program, which is then measured."""

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from benchmarks.node_by_node import measured_curve
from fxlens.settings import with_dims
from planners.memory import memory_profile, reordered
from planners.memory.timeline import Timeline
from planners.tools.what_if import changes as what_if
from planners.tools.what_if.recompute import Recomputation, Recomputer
from tests.planners.memory.traced import printed

X = torch.randn(16, 32)


def traced(function, x=X, mode="fake"):
    return make_fx(function, tracing_mode=mode)(x)


def measured(function, x=X):
    return max(measured_curve(traced(function, x), [x]))


def scores(x):
    return (x @ x.t()).softmax(-1) @ x


def keeps(x):
    idle = x.repeat(4, 1)
    total = idle.sum()
    large = (x * total).repeat(8, 1).sin().sum()
    return (idle * large).sum()


def recomputes(x):
    total = x.repeat(4, 1).sum()
    large = (x * total).repeat(8, 1).sin().sum()
    return (x.repeat(4, 1) * large).sum()


def recomputer(function):
    graph = printed(traced(function))
    timeline = Timeline.of(graph, memory_profile(graph))
    return Recomputer(timeline), {block.name: block for block in timeline.blocks}


def test_another_size_gives_the_measured_peak():
    graph = printed(traced(scores, mode="symbolic"))
    rows, columns = graph.nodes[0].outputs[0].shape
    for size in (8, 100):
        profile = memory_profile(with_dims(graph, {columns: 32, rows: size}))
        assert (profile.peak_bytes, profile.resident_bytes) == (measured(scores, torch.randn(size, 32)), size * 32 * 4)
    assert what_if.symbol_meaning([graph], columns).startswith("dimension 1 of x_1")


def test_another_dtype_gives_the_measured_peak():
    graph = what_if.with_dtype(printed(traced(scores)), "f32", "bf16")
    assert memory_profile(graph).peak_bytes == measured(scores, X.bfloat16())


def test_a_moved_node_takes_its_users_along():
    def function(x):
        early = x.repeat(4, 1).t()
        return x.repeat(8, 1).sin().sum() * early

    module = traced(function)
    graph = printed(module)
    order, carried = what_if.moved(what_if.needs_of(graph), 1, graph.index.position["sum_1"])
    nodes = list(module.graph.nodes)
    for at in order[:-1]:
        nodes[-1].prepend(nodes[at])
    module.graph.lint()
    assert carried == 1
    assert memory_profile(reordered(graph, order)).curve == measured_curve(module, [X])
    assert max(measured_curve(module, [X])) < measured(function)


def test_the_best_recomputation_gives_the_peak_of_the_rewritten_program():
    best, *_ = recomputer(keeps)[0].best()
    assert (best.block.name, best.peak_bytes) == ("repeat", measured(recomputes))
    assert best.peak_bytes < measured(keeps)


def test_a_recomputed_tensor_may_read_another():
    def both(x, again=False):
        first = x.repeat(4, 1)
        second = first.sin()
        large = (x * second.sum()).repeat(8, 1).sin().sum()
        if again:
            first = x.repeat(4, 1)
            second = first.sin()
        return (second * large).sum() * first.sum()

    def rewritten(x):
        return both(x, again=True)

    planner, blocks = recomputer(lambda x: both(x))
    plans = [planner.plan(blocks[name]) for name in ("repeat", "sin")]
    assert max(planner.curve(plans)) == measured(rewritten) < max(planner.curve(plans[1:]))


def test_recomputing_keeps_the_producers_inputs_alive():
    def function(x):
        idle = x.repeat(4, 1).sin()
        return idle * (x * idle.sum()).repeat(8, 1).sin().sum()

    planner, blocks = recomputer(function)
    assert planner.best() == []
    assert [block.name for block in planner.plan(blocks["sin"]).prolonged] == ["repeat"]


@pytest.mark.parametrize(
    "producer",
    [
        torch.rand_like,
        torch._standard_gamma,
        lambda x: torch.binomial(x, x),
        lambda x: torch.ops.aten.native_dropout_backward(x, x > 0.5, 2.0),
    ],
)
def test_a_tensor_is_offered_unless_it_draws_random_numbers(producer):
    state = torch.get_rng_state()
    producer(X.abs())
    draws = not torch.equal(state, torch.get_rng_state())

    planner, blocks = recomputer(lambda x: producer(x) * x.repeat(8, 1).sin().sum())
    idle = max((block for block in blocks.values() if block.first < blocks["repeat"].first), key=lambda b: b.first)
    assert isinstance(planner.plan(idle), Recomputation) != draws


def test_an_overwritten_tensor_is_not_recomputed():
    def function(x):
        changed = x.sin()
        changed.add_(1)
        return x.repeat(8, 1).sin().sum() * changed

    planner, blocks = recomputer(function)
    assert "overwritten" in planner.plan(blocks["sin"])


def test_what_a_collective_still_reads_is_not_offered_for_recomputation():
    def function(x):
        sent = x.sin()
        gathered = torch.ops._c10d_functional.all_gather_into_tensor(sent, 2, "0")
        meanwhile = x.repeat(8, 1).sum()
        return torch.ops._c10d_functional.wait_tensor(gathered), sent * meanwhile

    planner, blocks = recomputer(function)
    assert "held for a collective" in planner.plan(blocks["sin"])
