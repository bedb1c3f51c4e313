from xml.etree import ElementTree

import torch

from fxlens.model import Mesh, Value
from viewer.charts.mesh import mesh_svg


def texts(shape, placements, mesh):
    return list(ElementTree.fromstring(mesh_svg(Value("x", shape=shape), placements, mesh, {})).itertext())


def test_each_rank_shows_the_rows_that_chunk_gives_it():
    parts = [part for half in torch.arange(11).chunk(2) for part in half.chunk(2)]
    shown = texts((11, 4), ("S(0)[0]", "S(0)[1]"), Mesh((2, 2)))
    assert [text for text in shown if text.startswith("d0")] == [f"d0 {part[0]}:{part[-1] + 1}" for part in parts]


def test_a_large_mesh_is_cut_down_and_its_names_stay_text():
    shown = texts((8,), ("P(sum)",), Mesh((1024,), ("<b>",)))
    assert shown[0] == "<b>=1024: P(sum) (4 of 1024 ranks)" and shown[-2:] == ["rank 1023", "one term"]


def test_an_invalid_placement_has_no_picture():
    assert mesh_svg(Value("x", shape=(8,)), ("S(1)",), Mesh((2,)), {}) is None
