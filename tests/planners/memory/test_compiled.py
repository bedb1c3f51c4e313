import pickle

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

import fxlens
from fxlens.model import Bundle
from fxlens.settings import with_dims
from planners.analysis import analyse
from planners.memory import check, memory_profile, reordered
from planners.memory.alive import describe
from planners.memory.compiled.predict import Headroom
from planners.memory.difference import differences
from planners.memory.timeline import Part, Timeline
from tests.corpus import SCHEDULER, compiled_graph, inductor_peak, measured_peak, post_fusion_dump
from tests.planners.tools.ordering.inductor_truth import schedule

TRAINING = ["transformer/forward", "transformer/backward"]
CASES = ["mlp", "mutation", "multi_output", "dynamic_shapes", "self_loop", *TRAINING]


@pytest.mark.parametrize("case", CASES)
def test_replay_and_prediction_give_the_measured_peak(case):
    graph = compiled_graph(case)
    replayed, predicted = memory_profile(graph), memory_profile(reordered(graph, range(len(graph.nodes))))
    assert (replayed.basis, predicted.basis) == ("wrapper", "predicted")
    assert replayed.peak_bytes == predicted.peak_bytes == measured_peak(case)
    assert predicted.curve == replayed.curve
    assert replayed.unknown_sizes == predicted.unknown_sizes == 0


def test_reuse_depends_on_the_size_that_the_code_was_compiled_for():
    graph = with_dims(compiled_graph("dynamic_shapes"), {"s77": 320})
    assert memory_profile(graph).peak_bytes == measured_peak("dynamic_shapes, run at 320")
    assert memory_profile(replace(graph, wrapper=[])).peak_bytes == measured_peak("dynamic_shapes, compiled for 320")


def test_a_symbol_without_a_value_is_asked_for():
    (graph,) = fxlens.load(post_fusion_dump("dynamic_shapes")).graphs
    result = check(graph)
    assert result.details is None
    assert "--dim s77=" in result.not_checked[0].reason


def test_a_backward_dump_alone_is_a_lower_bound():
    (graph,) = fxlens.load(SCHEDULER / "transformer/backward" / "ir_post_fusion.txt.gz").graphs
    profile = memory_profile(graph)
    assert profile.unknown_sizes > 0 and 0 < profile.peak_bytes <= measured_peak("transformer/backward")
    assert "lower bound" in profile.notes[0]


@pytest.mark.parametrize("read", [0, 1])
def test_a_kernel_allocates_both_results_whichever_of_them_is_read(read):
    x = torch.randn(16, 32)
    (scheduled,) = schedule(lambda x: x.topk(4)[read] + 1, x)
    assert memory_profile(scheduled.graph()).curve[0] == sum(result.nbytes for result in x.topk(4))


def test_another_graphs_wrapper_is_not_replayed():
    graph = replace(compiled_graph("mlp"), wrapper=compiled_graph("mutation").wrapper)
    profile = memory_profile(graph)
    assert (profile.basis, profile.peak_bytes) == ("predicted", measured_peak("mlp"))
    assert any("belongs to another" in note for note in profile.notes)


@pytest.mark.parametrize("case", CASES)
def test_the_listed_buffers_account_for_the_whole_gap_to_inductor(case):
    graph = compiled_graph(case)
    profile = memory_profile(graph)
    assert (max(profile.curve), max(profile.inductor_curve)) == (measured_peak(case), inductor_peak(case))
    for at, (real, estimate) in enumerate(zip(profile.curve, profile.inductor_curve, strict=True)):
        found = differences(graph, profile, at)
        assert sum(entry.real_bytes - entry.inductor_bytes for entry in found) == real - estimate


@pytest.mark.parametrize(
    ("case", "words"),
    [
        ("mlp", "overwrites it in place"),
        ("multi_output", "nothing reads it"),
        ("self_loop", "only inside its kernel"),
        ("dynamic_shapes", "held for buf6"),
        ("mutation", "C++ call"),
    ],
)
def test_each_kind_of_difference_is_named(case, words):
    graph = compiled_graph(case)
    profile = memory_profile(graph)
    assert any(words in entry.reason for at in range(len(graph.nodes)) for entry in differences(graph, profile, at))


def test_a_training_step_carries_saved_tensors_across():
    graphs = list(map(compiled_graph, TRAINING))
    forward, backward = (result.memory for result in analyse(Bundle(graphs)).graphs)
    step = Timeline.of_step(Part(graphs[0], forward), Part(graphs[1], backward))
    assert step.curve == forward.curve + backward.curve
    assert max(step.curve) == max(map(measured_peak, TRAINING))
    assert [block.size for block in forward.blocks if block.category == "output"] == [4]  # The loss.
    assert any(block.first < len(forward.curve) < block.last for block in step.blocks)


def test_a_saved_tensor_names_its_producer_in_the_forward_graph():
    forward, backward = list(map(compiled_graph, TRAINING))
    timeline = Timeline.of(backward, memory_profile(backward), forward)
    tensors = {block.name: describe(timeline, block) for block in timeline.blocks}
    assert tensors["addmm_2"].op == "extern_kernels.addmm"
    assert forward.index.node(tensors["addmm_2"].forward_producer).outputs[0].shape == (256, 256)


def test_a_profile_survives_pickling():
    profile = memory_profile(compiled_graph("mutation"))
    for original in (profile, replace(profile, peak_bytes=2**80)):
        assert pickle.loads(pickle.dumps(original)) == original


@given(st.randoms(use_true_random=False))
def test_headroom_agrees_with_a_plain_list(chance):
    curve = [(at * 37) % 50 for at in range(700)] + [100]
    headroom = Headroom(curve)
    for _ in range(30):
        size, first = chance.randint(1, 30), chance.randrange(700)
        stop = chance.randint(first + 1, 700)
        fits = max(curve[first:stop]) + size <= 100
        assert headroom.hold(size, first, stop - 1) == fits
        curve[first:stop] = [held + size * fits for held in curve[first:stop]]
