"""Any order that the constraints allow must compute what the recorded one does."""

import random

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from fxlens.capturing.live import bundle_of
from fxlens.model import Edge, Graph, Node, Ref, Value, ValueKind
from planners.facts.constraints import constraints
from planners.facts.orders import nearest_valid, reachable
from planners.tools.ordering.export import export_order
from tests.planners.tools.ordering.random_graphs import tensor


def writes_through_views(x, y):
    base = x * 2
    early = base.sum()
    row = base.reshape(-1)[:4]
    row.add_(1)
    middle = base.t().sin()
    y.mul_(3)
    torch.relu_(base.split(2)[1])
    return early, middle, base.cos(), y + 1


def draws_random_numbers(x, y):
    dropped = torch.nn.functional.dropout(x, 0.5)
    return torch.rand_like(y) + 1, dropped, torch.randn_like(x), torch.bernoulli(y.sigmoid())


def updates_statistics(x, y):
    mean, variance = y[0].clone(), y[1].abs()
    earlier = mean * 2
    normed = torch.nn.functional.batch_norm(x, mean, variance, training=True)
    return earlier, normed, mean + 1, variance + 1


def run(module):
    torch.manual_seed(0)
    arguments = torch.randn(4, 4), torch.randn(4, 4)
    return module(*arguments), arguments


@pytest.mark.parametrize("function", [writes_through_views, draws_random_numbers, updates_statistics])
@pytest.mark.parametrize("trace", [torch.fx.symbolic_trace, lambda f: make_fx(f)(torch.ones(4, 4), torch.ones(4, 4))])
def test_random_allowed_orders_give_the_same_results(function, trace):
    module = trace(function)
    expected = run(module)
    (graph,) = bundle_of(module).graphs
    size = len(graph.nodes)
    before = constraints(graph, list(range(size)))
    orders = {tuple(nearest_valid(before, random.Random(seed).sample(range(size), size))) for seed in range(25)}
    assert len(orders) > 1
    for order in orders:
        script = {}
        exec(export_order(graph, order), script)
        torch.testing.assert_close(run(script["apply_order"](module)), expected, rtol=0, atol=0)


def call(name, target, *reads):
    outputs = [Value(name, ValueKind.TENSOR)]
    return Node(name, "call_function", target, [*map(Ref, reads)], reads=[*map(Edge, reads)], outputs=outputs)


def must_precede(kind, *nodes):
    graph = Graph("graph", kind, list(nodes))
    before = constraints(graph, list(range(len(nodes))))
    return {(nodes[other].name, node.name) for at, node in enumerate(nodes) for other in reachable(at, before)}


def test_collectives_keep_their_order_and_their_input_until_the_wait():
    pairs = must_precede(
        "fx",
        call("x", "aten.ones.default"),
        call("y", "aten.ones.default"),
        call("first", "_c10d_functional.all_reduce.default", "x"),
        call("second", "_c10d_functional.all_gather_into_tensor.default", "y"),
        call("wait", "_c10d_functional.wait_tensor.default", "first"),
        call("write", "aten.zero_.default", "x"),
    )
    assert {("first", "second"), ("wait", "write")} <= pairs
    assert ("x", "y") not in pairs


def test_what_a_collective_writes_in_place_is_read_only_after_the_wait():
    pairs = must_precede(
        "fx",
        call("x", "aten.ones.default"),
        call("reduce", "_c10d_functional.all_reduce_.default", "x"),
        call("wait", "_c10d_functional.wait_tensor.default", "reduce"),
        call("read", "aten.sin.default", "x"),
    )
    assert ("wait", "read") in pairs


@pytest.mark.parametrize(
    "target", ["streams.wait_event", "torch.cuda.synchronize", "torch._C._set_grad_enabled", "mylib.log.default"]
)
def test_nothing_crosses_a_sync_or_a_change_of_mode(target):
    ones = "aten.ones.default"
    pairs = must_precede("fx", call("a", ones), call("b", ones), call("sync", target), call("c", ones))
    assert pairs == {("a", "sync"), ("b", "sync"), ("sync", "c"), ("a", "c"), ("b", "c")}


def test_an_unknown_op_may_write_its_arguments():
    pairs = must_precede(
        "fx",
        call("x", "aten.ones.default"),
        call("read", "aten.sin.default", "x"),
        call("custom", "mylib.scale.default", "x"),
        call("user", "aten.sin.default", "custom"),
    )
    assert ("read", "custom") in pairs


def test_scheduler_kernels_with_effects_keep_their_order():
    targets = {
        "reduce": "_c10d_functional.all_reduce_.default",
        "seeds": "aten.randint.low_out",
        "product": "extern_kernels.mm",
        "gather": "_c10d_functional.all_gather_into_tensor.default",
        "shuffle": "aten.randperm.default",
    }
    nodes = [Node(name, "ExternKernelSchedulerNode", op, outputs=[tensor(name, 1)]) for name, op in targets.items()]
    assert must_precede("scheduler", *nodes) == {("reduce", "gather"), ("seeds", "shuffle")}
