import copy
import io
import pickle
import sys
import tracemalloc
import zipfile
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.fx._graph_pickler import GraphPickler, Options
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.passes.split_module import split_module

from fxlens.errors import Unreadable
from fxlens.readers.fx import pickles, pt2
from fxlens.readers.fx.pickles.unpickler import InertUnpickler
from fxlens.readers.source import Source
from tests.fxlens.readers.fx.graphs import (
    ConvNet,
    example,
    read,
    read_all,
    recorded_tensors,
    saved,
    structure,
    tensor_facts,
    value_facts,
)

WRITERS = {
    **{f"protocol {number}": lambda thing, number=number: pickle.dumps(thing, number) for number in (0, 2, 3, 5)},
    "torch.save": saved,
    "legacy torch.save": lambda thing: saved(thing, _use_new_zipfile_serialization=False),
}


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("name", ["traced", "aten"])
def test_nodes_and_parameters_are_pytorchs(name, writer):
    gm, _ = example(name)
    graph = read(WRITERS[writer](gm))
    assert structure(graph) == structure(gm)
    for node in gm.graph.find_nodes(op="get_attr"):
        assert value_facts(graph.index.values[node.name], {}) == tensor_facts(getattr(gm, node.target))


def test_a_module_keeps_its_class_its_attributes_and_the_shapes_of_its_tensors():
    modules = read(saved(example("traced")[0])).modules
    assert modules["stem.0"].tensors == {"weight": "f32[4, 3, 3, 3]", "bias": "f32[4]"}
    assert (modules["stem.2"].type, modules["stem.2"].attributes["inplace"]) == (
        "torch.nn.modules.activation.ReLU",
        True,
    )


def test_a_cycle_that_pytorch_cannot_load():
    gm = copy.deepcopy(example("traced")[0])
    nodes = list(gm.graph.nodes)
    nodes[2].args = (nodes[3],)
    gm.recompile()
    data = pickle.dumps(gm)
    with pytest.raises(UnboundLocalError):
        pickle.loads(data)
    assert structure(read(data)) == structure(gm)


def test_a_class_that_cannot_be_imported():
    gm, _ = example("traced")
    data = pickle.dumps(gm, 2).replace(b"ctorch.nn.modules.conv\n", b"cnowhere\n")
    assert read(data).modules["stem.0"].type == "nowhere.Conv2d"


def test_graphs_inside_containers_and_inside_each_other():
    gm, _ = example("traced")
    parts = split_module(gm, gm, lambda node: int(node.op != "call_module"))
    whole, split = read_all(saved({"step": 3, "whole": gm, "split": [parts]}))
    assert (whole.name, split.name) == ("whole", "split")
    assert structure(split.subgraphs["submod_1"]) == structure(parts.submod_1)


def test_graph_pickler_keeps_symbolic_shapes_and_storages():
    gm = make_fx(lambda x: (x.view(-1)[1:] * 2).sort()[0], tracing_mode="symbolic")(torch.randn(5, 7))
    keep = Options(ops_filter=None, node_metadata_key_filter=lambda key: key == "val")
    graph = read(GraphPickler.dumps(gm, keep))
    assert structure(graph) == structure(gm)
    values = graph.index.values
    assert isinstance(values["mul"].shape[0], str)
    for name, tensor in recorded_tensors(gm).items():
        assert value_facts(values[name], graph.dims) == tensor_facts(tensor)
    assert values["x_1"].storage == values["slice_1"].storage != values["mul"].storage
    assert [item.dtype for item in values["sort"].items] == ["f32", "i64"]


@pytest.mark.parametrize("writer", ["protocol 2", "protocol 5", "torch.save"])
def test_weights_are_not_loaded(writer, tmp_path):
    gm = torch.fx.symbolic_trace(torch.nn.Sequential(torch.nn.Linear(2048, 1024)))
    path = tmp_path / "big"
    path.write_bytes(WRITERS[writer](gm))
    tracemalloc.start()
    (graph,) = pickles.read(Source("big", lambda: path.open("rb")))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert graph.modules["0"].tensors["weight"] == "f32[1024, 2048]"
    assert peak < path.stat().st_size / 8


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_nothing_is_run_or_imported(tmp_path, monkeypatch):
    marker = tmp_path / "marker"
    (tmp_path / "marker_module.py").write_text(f"open({str(marker)!r}, 'w')\nclass Conv2d: ...")
    monkeypatch.syspath_prepend(tmp_path)
    gm = copy.deepcopy(example("traced")[0])
    gm.extra = Touch(marker)
    data = pickle.dumps(gm, 2)
    assert structure(read(data.replace(b"ctorch.nn.modules.conv\n", b"cmarker_module\n"))) == structure(gm)
    assert not marker.exists() and "marker_module" not in sys.modules
    pickle.loads(data)
    assert marker.exists()


@pytest.mark.parametrize(
    ("thing", "cause"),
    [(ConvNet().state_dict(), "state_dict"), (ConvNet(), "ConvNet module that was never traced"), ([1], "neither")],
)
@pytest.mark.parametrize("writer", ["protocol 5", "torch.save"])
def test_refusals_name_the_cause(thing, cause, writer):
    with pytest.raises(Unreadable, match=cause):
        read(WRITERS[writer](thing))


@pytest.mark.parametrize("writer", ["protocol 2", "protocol 5", "torch.save"])
def test_every_truncation_is_refused(writer):
    data = WRITERS[writer](example("traced")[0])
    for length in range(100, len(data), 397):
        with pytest.raises(Unreadable, match="cut off"):
            read(data[:length])


def test_an_ordinary_zip_is_left_alone():
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr("run/data.pkl", pickle.dumps(1))
        archive.writestr("run/models/model.json", "{}")
    source = Source.from_bytes("run.zip", stream.getvalue())
    assert not pickles.recognises(source) and not pt2.recognises(source)


@pytest.mark.parametrize(
    "body",
    [
        b"(" * 100_000,
        b"}N" + b"\x85" * 200_000 + b"Ns.",
        b"}N" + b"2\x86" * 200 + b"Ns.",
        b"Nr\xff\xff\xff\x7f.",
        b"\x8e\xff\xff\xff\xff\xff\x00\x00\x00",
    ],
    ids=["marks", "deep key", "doubling key", "far memo", "huge bytes"],
)
def test_bombs_are_refused(body):
    with pytest.raises(Unreadable):
        read(b"\x80\x04" + body)


def test_an_attribute_that_doubles_again_and_again_is_refused():
    gm = copy.deepcopy(example("traced")[0])
    bomb = [0]
    for _ in range(35):
        bomb = [bomb, bomb]
    gm.get_submodule("stem.0").extra = bomb
    with pytest.raises(Unreadable, match="repeats its objects"):
        read(pickle.dumps(gm))


PLAIN = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(st.text(), inner),
    max_leaves=12,
)


@given(PLAIN, st.integers(0, 5))
def test_plain_data_loads_as_pickle_loads_it(thing, protocol):
    assert InertUnpickler(io.BytesIO(pickle.dumps(thing, protocol))).load() == thing


def test_the_limit_on_opcodes_can_be_set(monkeypatch):
    monkeypatch.setenv("FXLENS_MAX_PICKLE_STEPS", "20")
    with pytest.raises(Unreadable, match=r"more than 20 opcodes.*FXLENS_MAX_PICKLE_STEPS"):
        read(pickle.dumps(example("traced")[0]))
