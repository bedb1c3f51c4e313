import io
import zipfile
from functools import cache
from pathlib import Path

import pytest
import torch
from torch._export.serde import schema as torch_schema
from torch._export.serde.serialize import _SERIALIZE_TO_TORCH_DTYPE

from fxlens.errors import Unreadable
from fxlens.model.sizes import dtype_abbreviation
from fxlens.readers.fx.pt2 import schema
from tests.fxlens.readers.fx.graphs import (
    ConvNet,
    branching,
    read,
    recorded_tensors,
    saved,
    structure,
    tensor_facts,
    value_facts,
)


class Branching(torch.nn.Module):
    def forward(self, x, power, label):
        y = x.masked_fill(x > 1, -torch.inf).to(torch.float16)
        return branching(x) ** power, y.chunk(2)[1], torch.zeros(3, device="cpu")


@cache
def program(name):
    image = torch.randn(6, 3, 8, 8)
    if name == "branching":
        return torch.export.export(Branching(), (image, 2, "label"))
    shapes = ({0: 2 * torch.export.Dim("half", min=2, max=64)},) if name == "dynamic" else None
    exported = torch.export.export(ConvNet().eval(), (image,), dynamic_shapes=shapes)
    return exported.run_decompositions() if name == "core" else exported


@cache
def archive(name):
    return saved(program(name), torch.export.save)


def calls(graph):
    """The archive writes a tuple as a list."""
    return [
        str((node.target, node.args, node.kwargs)).replace("is_tuple=True", "is_tuple=False") for node in graph.nodes
    ]


@pytest.mark.parametrize("name", ["static", "dynamic", "core", "branching"])
def test_the_graph_is_the_one_that_was_saved(name):
    gm, graph = program(name).graph_module, read(archive(name))
    assert structure(graph) == structure(gm)
    printed = read(gm.code)
    assert calls(graph) == calls(printed)
    for node, tensor in recorded_tensors(gm).items():
        assert value_facts(graph.index.values[node], graph.dims) == tensor_facts(tensor)
    assert {name: structure(body) for name, body in graph.subgraphs.items()} == {
        name: structure(body) for name, body in gm.named_children()
    }


def test_a_symbol_takes_its_hint_from_an_expression():
    graph = read(archive("dynamic"))
    ((symbol, hint),) = graph.dims.items()
    assert (hint, graph.index.values["image"].shape[0]) == (3, f"2*{symbol}")


def test_modules_roles_and_the_users_source_lines():
    graph = read(archive("static"))
    conv = graph.index.node("conv2d")
    assert (conv.module, Path(conv.source.file).name) == ("stem.0", "graphs.py")
    assert "self.stem(image)" in conv.source.code
    roles = [graph.index.node(name).role for name in ("p_scale", "b_stem_1_running_mean", "image")]
    assert roles == ["parameter", "buffer", "argument"]


def test_the_older_layout_reads_as_its_printed_form():
    data = Path(__file__).parent / "data"
    graph = read((data / "model.pt2").read_bytes())
    # That release does not save the name of a node with several results.
    text = (data / "export.txt").read_text()
    printed = read(text.replace("split_1", "split").replace("split_2", "split_1").replace("conditional", "cond"))
    assert calls(graph) == calls(printed)
    assert (graph.dims, graph.index.node("linear").module) == ({"s0": 5}, "layers.0")


def test_the_tables_cover_pytorchs_schema():
    dtypes = {int(number): dtype_abbreviation(str(dtype)) for number, dtype in _SERIALIZE_TO_TORCH_DTYPE.items()}
    assert dtypes == schema.DTYPES
    assert set(torch_schema.Argument.__annotations__) == {"as_none", *schema.Argument.__struct_fields__}


@pytest.mark.parametrize(
    ("content", "cause"),
    [("{", "damaged"), ('{"graph_module": 3}', "not as torch.export writes"), (None, "no exported program")],
)
def test_bad_archives_are_refused(content, cause):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as broken:
        broken.writestr("model/archive_format", "pt2")
        if content:
            broken.writestr("model/models/model.json", content)
    with pytest.raises(Unreadable, match=cause):
        read(stream.getvalue())


def test_a_truncated_archive_is_refused():
    with pytest.raises(Unreadable, match="cut off"):
        read(archive("static")[:-2000])
