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
from tests.planners.memory.compiled_cases import DATA, MEASURED, graphs_of
from tests.planners.tools.ordering.inductor_truth import schedule


@pytest.mark.parametrize(("case", "index"), MEASURED)
def test_replay_and_prediction_give_the_measured_peak(case, index):
    graph = graphs_of(case)[index]
    replayed, predicted = memory_profile(graph), memory_profile(reordered(graph, range(len(graph.nodes))))
    assert (replayed.basis, predicted.basis) == ("wrapper", "predicted")
    assert replayed.peak_bytes == predicted.peak_bytes == MEASURED[case, index]
    assert predicted.curve == replayed.curve
    assert replayed.unknown_sizes == predicted.unknown_sizes == 0


def test_reuse_depends_on_the_size_that_the_code_was_compiled_for():
    graph = with_dims(graphs_of("dynamic_shapes")[0], {"s77": 320})
    assert memory_profile(graph).peak_bytes == 985_600  # From measure.py: compiled for 96, run at 320.
    assert memory_profile(replace(graph, wrapper=[])).peak_bytes == 821_760  # The same, compiled for 320.


def test_a_symbol_without_a_value_is_asked_for():
    (graph,) = fxlens.load(DATA / "dynamic_shapes" / "ir_post_fusion.txt.gz").graphs
    result = check(graph)
    assert result.details is None
    assert "--dim s77=" in result.not_checked[0].reason


def test_a_backward_dump_alone_is_a_lower_bound():
    (graph,) = fxlens.load(DATA / "transformer_training" / "backward" / "ir_post_fusion.txt.gz").graphs
    profile = memory_profile(graph)
    assert profile.unknown_sizes > 0
    assert "lower bound" in profile.notes[0]


@pytest.mark.parametrize("read", [0, 1])
def test_a_kernel_allocates_both_results_whichever_of_them_is_read(read):
    x = torch.randn(16, 32)
    (scheduled,) = schedule(lambda x: x.topk(4)[read] + 1, x)
    assert memory_profile(scheduled.graph()).curve[0] == sum(result.nbytes for result in x.topk(4))


def test_another_graphs_wrapper_is_not_replayed():
    graph = replace(graphs_of("mlp")[0], wrapper=graphs_of("mutation")[0].wrapper)
    profile = memory_profile(graph)
    assert (profile.basis, profile.peak_bytes) == ("predicted", MEASURED["mlp", 0])
    assert any("belongs to another" in note for note in profile.notes)


@pytest.mark.parametrize(("case", "index"), MEASURED)
def test_the_listed_buffers_account_for_the_whole_gap_to_inductor(case, index):
    graph = graphs_of(case)[index]
    profile = memory_profile(graph)
    for at, (real, estimate) in enumerate(zip(profile.curve, profile.inductor_curve, strict=True)):
        found = differences(graph, profile, at)
        assert sum(entry.real_bytes - entry.inductor_bytes for entry in found) == real - estimate


@pytest.mark.parametrize(
    ("case", "words"),
    [
        ("mlp", "overwrites it in place"),
        ("multi_output", "nothing reads it"),
        ("self_loop_after_fusion", "only inside its kernel"),
        ("dynamic_shapes", "held for buf6"),
        ("mutation", "C++ call"),
    ],
)
def test_each_kind_of_difference_is_named(case, words):
    (graph,) = graphs_of(case)
    profile = memory_profile(graph)
    assert any(words in entry.reason for at in range(len(graph.nodes)) for entry in differences(graph, profile, at))


def test_a_training_step_carries_saved_tensors_across():
    graphs = graphs_of("transformer_training")
    forward, backward = (result.memory for result in analyse(Bundle(graphs)).graphs)
    step = Timeline.of_step(Part(graphs[0], forward), Part(graphs[1], backward))
    assert step.curve == forward.curve + backward.curve
    assert [block.size for block in forward.blocks if block.category == "output"] == [4]  # The loss.
    assert any(block.first < len(forward.curve) < block.last for block in step.blocks)


def test_a_saved_tensor_names_its_producer_in_the_forward_graph():
    forward, backward = graphs_of("transformer_training")
    timeline = Timeline.of(backward, memory_profile(backward), forward)
    tensors = {block.name: describe(timeline, block) for block in timeline.blocks}
    assert tensors["addmm_2"].op == "extern_kernels.addmm"
    assert forward.index.node(tensors["addmm_2"].forward_producer).outputs[0].shape == (256, 256)


def test_a_profile_survives_pickling():
    profile = memory_profile(graphs_of("mutation")[0])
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
