import random

import pytest
import torch
from torch._functorch._aot_autograd.streams import wrap_all_sync_nodes_with_control_deps
from torch.fx.experimental.proxy_tensor import make_fx

from planners.analysis import analyse
from planners.facts.shared_elements import Overlaps
from tests.planners.streams.programs import aten, found, on, printed, streams, tensor, traced

collectives = torch.ops._c10d_functional


@torch.library.custom_op("fxlens_test::spill", mutates_args=("host",))
def spill(rows: torch.Tensor, host: torch.Tensor) -> None:
    host.copy_(rows)


def offload(between, read=lambda host, x: host.sum()):
    def program(x):
        with on(1):
            host = (x * 2).to("cpu", non_blocking=True)
        between(x)
        return read(host, x)

    return traced(program, tensor(8))


def item_on(stream):
    def fetch(x):
        with on(stream):
            aten._local_scalar_dense(x.amax())

    return fetch


@pytest.mark.parametrize(
    ("between", "is_safe"),
    [
        (lambda x: None, False),
        (lambda x: streams.synchronize_stream(0), False),
        (lambda x: streams.wait_stream(0, 1), False),
        (item_on(0), False),
        (item_on(1), True),
        (lambda x: streams.synchronize_stream(1), True),
        (lambda x: streams.synchronize_device("cuda", 0), True),
        (lambda x: (streams.record_event(2, 1), streams.synchronize_event(2)), True),
        (lambda x: (streams.wait_stream(0, 1), aten.nonzero(x)), True),
    ],
)
def test_only_a_sync_that_reaches_the_host_makes_a_copy_readable(between, is_safe):
    assert found(offload(between)) == ([] if is_safe else [("host-read-before-sync", "_to_copy", "sum_1")])


def test_returning_a_view_of_the_copy_is_no_read_and_inductor_syncs_by_itself():
    assert found(offload(lambda x: None, lambda host, x: host[2:].view(2, 3))) == []
    assert found(offload(lambda x: None), from_inductor=True) == []


def test_a_host_scalar_is_read_as_the_kernel_is_launched():
    module = offload(lambda x: None, lambda host, x: x * host[0])
    assert found(module) == [("host-read-before-sync", "_to_copy", "mul_1")]


def test_a_custom_op_is_not_checked_until_it_is_declared():
    module = traced(lambda x, host: (spill(x, host), host.sum(), host.amax())[1:], tensor(8), tensor(8, device="cpu"))
    assert found(module) == []
    assert any("fxlens_test.spill" in entry.reason for entry in analyse(printed(module)).graphs[0].not_checked)
    declare = '[ops."fxlens_test.spill"]\nwrites = [1]\n'
    assert found(module, declare) == [("host-read-before-sync", "spill", "sum_1")]
    assert found(module, declare + "syncs = true") == []


def test_functionalisation_says_what_a_custom_op_writes():
    def program(x, host):
        _, written = torch.ops.higher_order.auto_functionalized_v2(
            torch.ops.fxlens_test.spill.default, rows=x, _host_base_index=0, _all_bases=[host]
        )
        return written.sum()

    module = traced(program, tensor(8), tensor(8, device="cpu"))
    assert found(module) == [("host-read-before-sync", "auto_functionalized_v2", "sum_1")]


@pytest.mark.parametrize("wrapped", [False, True])
@pytest.mark.parametrize("devices", [False, True])
@pytest.mark.parametrize("recorded_in_time", [False, True])
def test_an_event_holds_only_what_came_before_it(recorded_in_time, devices, wrapped):
    def program(x):
        if not recorded_in_time:
            streams.record_event(2, 1)
        with on(1):
            product = x @ x
        if recorded_in_time:
            streams.record_event(2, 1)
        streams.wait_event(2, 0)
        return product.t().sin(), product.cos()

    module = traced(program, tensor(4, 4))
    if wrapped:
        wrap_all_sync_nodes_with_control_deps(module)
    assert found(module, None, devices) == ([] if recorded_in_time else [("stream-race", "mm", "sin")])


def test_the_first_wait_for_the_callers_work_counts_and_the_second_does_not():
    def program(x):
        for _ in range(2):
            streams.wait_event(7, 0)
            streams.wait_stream(1, 3)
        return x.sin()

    assert found(traced(program, tensor(4))) == [
        ("redundant-sync", "wait_event_1"),
        ("redundant-sync", "wait_stream_1"),
    ]


@pytest.mark.parametrize(("start", "expected"), [(4, []), (3, [("stream-race", "add_", "mul_")])])
def test_slices_race_only_where_they_meet(start, expected):
    def program(x):
        with on(1):
            aten.slice(x, 1, 0, 4).add_(1)
        aten.slice(x, 1, start, 8).mul_(2)

    assert found(traced(program, tensor(8, 8))) == expected


@pytest.mark.parametrize("dim", [0, 1])
@pytest.mark.parametrize(("start", "races"), [(100, False), (99, True)])
def test_slices_of_a_symbolic_size_race_only_where_they_meet(dim, start, races):
    def program(x):
        torch._check(x.shape[dim] > 200)
        with on(1):
            aten.slice(x, dim, 0, 100).add_(1)
        aten.slice(x, dim, start, 200).mul_(2)

    with torch.fx.traceback.preserve_node_meta():
        module = make_fx(program, tracing_mode="symbolic")(torch.empty(256, 300))
    assert isinstance(printed(module).nodes[0].outputs[0].shape[dim], str)
    assert [rule for rule, *_ in found(module, None, False)] == ["stream-race"] * races


def test_a_long_slice_elsewhere_hides_no_race():
    def program(x, long):
        torch._check(x.shape[3] > 3)
        with on(1):
            aten.slice(x, 3, 0, 2).add_(1)
        aten.slice(x, 3, 1, 3).mul_(2)
        return aten.slice(long, 0, 0, 4_000_000)

    with torch.fx.traceback.preserve_node_meta():
        module = make_fx(program, tracing_mode="symbolic")(torch.empty(5, 6, 7, 8), torch.empty(5_000_000))
    assert [rule for rule, *_ in found(module, None, False)] == ["stream-race"]


@pytest.mark.parametrize("strides", [True, False])
def test_overlap_is_that_of_the_elements_in_a_real_tensor(strides):
    def view(x, chance):
        for _ in range(3):
            dim = chance.randrange(x.dim())
            at = chance.randrange(x.shape[dim])
            x = chance.choice(
                [
                    aten.slice(x, dim, at, at + 3, chance.randint(1, 2)),
                    x.transpose(0, dim),
                    x.split(2, dim)[at // 2],
                    x.select(dim, at - x.shape[dim]).unsqueeze(0),
                    x.view(-1) if x.is_contiguous() else x,
                ]
            )
        return x

    numbers = torch.arange(96).view(4, 4, 6)
    module = make_fx(lambda x: [view(x, random.Random(seed)) for seed in range(20)])(numbers)
    elements = {
        node.name: set(real.flatten().tolist())
        for node, real in zip(module.graph.output_node().args[0], module(numbers), strict=True)
    }
    overlaps = Overlaps(printed(module, devices=strides))
    answers = {(one, other): overlaps.between(one, other) for one in elements for other in elements}
    assert answers == {(one, other): bool(elements[one] & elements[other]) for one, other in answers}
    assert set(answers.values()) == {True, False}


@pytest.mark.parametrize("device", ["cpu", "cuda:0"])
@pytest.mark.parametrize(
    ("use", "reader"),
    [
        (lambda result: result.t(), None),
        (lambda result: collectives.wait_tensor(result.t()).sin(), None),
        (lambda result: (collectives.wait_tensor(result), result.sin()), None),
        (lambda result: (result.t().sin(), result.cos(), collectives.wait_tensor(result)), "sin"),
    ],
)
def test_a_collectives_result_needs_its_wait(use, reader, device):
    module = traced(lambda x: use(collectives.all_gather_into_tensor(x, 2, "0")), tensor(4, 4, device=device))
    assert found(module) == ([("missing-wait", "all_gather_into_tensor", reader)] if reader else [])


def test_an_in_place_collective_covers_the_old_name_too():
    module = traced(lambda x: (collectives.all_reduce_(x, "sum", "0"), x.sin()), tensor(4))
    assert found(module) == [("missing-wait", "all_reduce_", "sin")]


def test_a_wrapped_sync_is_reported_once():
    module = traced(lambda x: (x.sin(), streams.wait_stream(0, 0))[0].cos(), tensor(4))
    wrap_all_sync_nodes_with_control_deps(module)
    assert found(module) == [("redundant-sync", "control_deps")]
