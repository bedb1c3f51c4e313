import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fxlens import Unreadable
from fxlens.model import Bundle, Graph, Mesh, Node, Value, ValueKind
from fxlens.model.placements import local_shape, normalised, split_placements
from fxlens.settings.sharding import parse_mesh, with_sharding


def test_every_spelling_of_pytorchs():
    from torch.distributed.tensor._ops._math_ops import _NormPartial
    from torch.distributed.tensor.placement_types import Partial, Replicate, Shard, _MaskPartial, _StridedShard

    mask = _MaskPartial("sum", offset_shape=torch.Size([8, 32]))
    placements = [Replicate(), Shard(1), Partial("max"), _StridedShard(0, split_factor=2), _NormPartial(2), mask]
    words = tuple(map(str, placements))
    assert split_placements("".join(words)) == words
    assert normalised(split_placements(repr(placements))) == normalised(words)
    assert split_placements("S(0)[1]S(0)[0]") == ("S(0)[1]", "S(0)[0]")
    assert [split_placements(text) for text in ("", "S", "S(0)x", "Rubbish")] == [None] * 4


@given(st.integers(1, 40), st.integers(1, 5), st.integers(1, 5))
def test_the_largest_shard_is_the_first_chunk(rows, outer, inner):
    value = Value("x", shape=("s0", 3), placements=("S(0)[0]", "S(0)[1]"))
    assert (
        local_shape(value, Mesh((outer, inner)), {"s0": rows})
        == torch.empty(rows, 3).chunk(outer)[0].chunk(inner)[0].shape
    )


def test_a_shard_without_a_mesh_is_unknown():
    shapes = [local_shape(Value("x", shape=(8,), placements=(word,)), None, {}) for word in ("S(0)", "P(sum)")]
    assert shapes == [None, (8,)]


def test_a_mesh_is_read_with_or_without_names():
    assert parse_mesh(" dp = 2, tp=4 ") == Mesh((2, 4), ("dp", "tp"))
    assert parse_mesh("2x4") == parse_mesh("(2, 4)") == Mesh((2, 4))


def sharded(mesh, placements, recorded=None):
    values = [Value(name, ValueKind.TENSOR, "f32", (8, 8), placements=recorded) for name in ("l_x_", "l_w_")]
    graph = Graph("g", "fx", [Node(value.name, "placeholder", outputs=[value]) for value in values])
    return with_sharding(Bundle([graph]), mesh, placements).graphs[0]


def test_the_last_pattern_that_matches_wins():
    graph = sharded("tp=4", {"*": "R", "L_w_": "Shard(-1)"})
    assert [node.outputs[0].placements for node in graph.nodes] == [("R",), ("S(1)",)]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("tp=four", {}), "not of the form"),
        (("tp=2,tp=2", {}), "name of its own"),
        (("tp=0", {}), "at least one"),
        ((None, {"l_x_": "R"}), "need a mesh"),
        (("tp=4", {"y": "R"}), "The inputs are l_x_ and l_w_"),
        (("tp=4", {"l_x_": "S(2)"}), "no dimension 2"),
        (("tp=4", {"l_x_": "RR"}), "each mesh dimension"),
        (("tp=4", {"l_x_": "rows"}), "not a list of placements"),
        (("tp=4", {"l_x_": "R"}, ("S(0)",)), "records its own"),
    ],
)
def test_mistakes_are_named(arguments, cause):
    with pytest.raises(Unreadable, match=cause):
        sharded(*arguments)
