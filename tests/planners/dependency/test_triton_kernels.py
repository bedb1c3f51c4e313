"""Launches of a user-defined kernel, as PyTorch traces, runs and decomposes them. A Python function is the kernel."""

import pytest
import torch
from torch._higher_order_ops.triton_kernel_wrap import (
    kernel_side_table,
    triton_kernel_wrapper_functional,
    triton_kernel_wrapper_mutation,
)
from torch._inductor.fx_passes.post_grad import decompose_triton_kernel_wrapper_functional
from torch._inductor.virtualized import V
from torch.fx.experimental.proxy_tensor import make_fx

from fxlens.capturing.fx_graphs import fx_graph
from planners import dependency
from planners.findings import Gap
from planners.memory import memory_profile
from tests.planners.dependency import real


class AddInto:
    arg_names = ("source", "total")

    def __getitem__(self, grid):
        return lambda source, total: total.add_(source)


KERNEL = AddInto()


def launch(wrapper, source, total, **more):
    return wrapper(
        kernel_idx=kernel_side_table.add_kernel(KERNEL),
        constant_args_idx=kernel_side_table.add_constant_args({}),
        grid=[(1, 1, 1)],
        tma_descriptor_metadata={},
        kwargs={"source": source, "total": total},
        **more,
    )


def added(source, total):
    return launch(triton_kernel_wrapper_functional, source, total, tensors_to_clone=["total"])["total"]


def fills_a_new_tensor(x):
    return added(x, x * 2) * x


def reads_the_old_contents(x):
    doubled = x * 2
    return added(x, doubled) * doubled


def reads_a_view_of_them(x):
    doubled = x * 2
    row = doubled[0]
    return added(x, doubled) * row


def launches_twice(x):
    return added(x, added(x, x * 2)).sin()


def leaves_its_input_alone(x):
    return added(x * 2, x).sin()


def updates_its_input(x):
    x.copy_(result := added(x * 2, x))
    return result.sin()


def outcome(module):
    module.recompile()
    x = torch.arange(4.0).view(2, 2)
    return torch.cat([module(x), x]).tolist()


def reinplace_blindly(module):
    """Does what Inductor's reinplacing does, but without asking whether it is safe."""
    for node in real.calls(module, triton_kernel_wrapper_functional):
        node.update_kwarg("tensors_to_clone", [])
        for item in list(node.users):
            item.replace_all_uses_with(node.kwargs["kwargs"][item.args[1]])
            module.graph.erase_node(item)
    for node in real.calls(module, torch.ops.aten.copy_.default):
        node.replace_all_uses_with(node.args[0])
        module.graph.erase_node(node)


def decompose(module):
    with V.set_fake_mode(next(iter(module.graph.nodes)).meta["val"].fake_mode), V.fake_mode:
        decompose_triton_kernel_wrapper_functional(module.graph)


@pytest.mark.parametrize("read", [fx_graph, real.read])
@pytest.mark.parametrize("passes", [[reinplace_blindly], [decompose], [reinplace_blindly, decompose]])
@pytest.mark.parametrize(
    "program",
    [
        fills_a_new_tensor,
        reads_the_old_contents,
        reads_a_view_of_them,
        launches_twice,
        leaves_its_input_alone,
        updates_its_input,
    ],
)
def test_reinplacing_a_kernel_is_reported_exactly_when_it_changes_the_numbers(program, passes, read):
    module = make_fx(program, tracing_mode="fake")(torch.ones(2, 2))
    before, expected = read(module), outcome(module)
    for run in passes:
        run(module)
    is_changed = outcome(module) != expected
    result = dependency.check_edit(before, read(module), ())
    assert [finding.rule for finding in result.findings] == ["unsafe-mutation"] * is_changed
    assert not result.not_checked


def test_a_copy_that_is_taken_from_a_kernel_with_unknown_writes_leaves_the_result_incomplete():
    def program(x):
        launch(triton_kernel_wrapper_mutation, x * 2, total := x.clone())
        return total * x

    module = make_fx(program, tracing_mode="fake")(torch.ones(2, 2))
    before, expected = fx_graph(module), outcome(module)
    assert not dependency.check_edit(before, fx_graph(module), ()).not_checked
    [clone] = real.calls(module, torch.ops.aten.clone.default)
    clone.replace_all_uses_with(clone.args[0])
    module.graph.erase_node(clone)
    assert outcome(module) != expected
    result = dependency.check_edit(before, fx_graph(module), ())
    assert not result.findings and [gap.kind for gap in result.not_checked] == [Gap.UNKNOWN_OP]


@pytest.mark.parametrize("read", [fx_graph, real.read])
def test_the_result_of_a_functional_launch_is_counted(read):
    x = torch.ones(2, 2)
    profile = memory_profile(read(make_fx(lambda x: added(x, x), tracing_mode="fake")(x)))
    assert (profile.peak_bytes, profile.unknown_sizes) == (added(x, x).nbytes, 0)


@pytest.mark.parametrize("moved", [torch.ops.aten.sin.default, torch.ops.aten.cos.default])
def test_a_read_that_moves_across_a_launch_is_not_called_fine(moved):
    def program(x):
        total, other = x * 2, x * 3
        before = total.sin(), other.cos()
        launch(triton_kernel_wrapper_mutation, x, total)
        return total + before[0] + before[1]

    module = make_fx(program, tracing_mode="fake")(torch.ones(2, 2))
    before, expected = fx_graph(module), outcome(module)
    real.calls(module, triton_kernel_wrapper_mutation)[0].append(real.calls(module, moved)[0])
    is_changed = outcome(module) != expected
    assert is_changed == (moved is torch.ops.aten.sin.default)
    result = dependency.check_edit(before, fx_graph(module), ())
    assert not result.findings and [gap.kind for gap in result.not_checked] == [Gap.UNKNOWN_OP] * is_changed
