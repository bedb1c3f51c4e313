"""Which graphs are one compile, and which inputs are tangents, on dumps and captures that PyTorch made."""

import pytest
import torch
from msgspec.structs import replace

import fxlens
from fxlens import fxl
from fxlens.model import Bundle
from fxlens.model.saved_tensors import training_pairs
from fxlens.model.stages import Stages
from planners.analysis import analyse
from tests.fxlens.readers.dumps import ARCHIVE, dump, files, read, write
from viewer.service.sharing.privacy import without_source
from viewer.text.graph_titles import graph_titles


def compiles(bundle):
    """For each graph, the position of the first graph of its compile."""
    keys = [graph.compile for graph in bundle.graphs]
    return [keys.index(key) for key in keys]


def unidentified(bundle):
    """The bundle as the first release recorded it."""
    graphs = [
        replace(graph, origin="", function=None, inputs=[replace(value, role=None) for value in graph.inputs])
        for graph in bundle.graphs
    ]
    return replace(bundle, graphs=graphs)


def debug_folders(under=""):
    return {under + name: content for name, content in files().items() if "/torchinductor/model__" in name}


@pytest.fixture(scope="module")
def captured(tmp_path_factory):
    def encode(x):
        return x.sin()

    def decode(x):
        return x.cos().sum()

    torch.compiler.reset()
    path = tmp_path_factory.mktemp("capture") / "two.fxl"
    with fxlens.capture(path):
        x = torch.ones(3, requires_grad=True)
        torch.compile(decode, backend="aot_eager")(torch.compile(encode, backend="aot_eager")(x)).backward()
    return fxlens.load(path)


def test_a_capture_records_the_function_of_every_stage(captured):
    assert {(graph.compile_id, graph.function) for graph in captured.graphs} == {("0/0", "encode"), ("1/0", "decode")}
    titles = graph_titles(captured)
    assert {"0/0 · encode() · dynamo", "1/0 · decode() · backward · AOT"} <= set(titles)


def test_two_captures_that_number_their_compiles_alike_stay_apart(captured, tmp_path):
    for name in ("before", "after"):
        fxlens.save(captured, tmp_path / f"{name}.fxl")
    both, count = fxlens.load(tmp_path), len(captured.graphs)
    assert compiles(both) == compiles(captured) + [at + count for at in compiles(captured)]
    assert len(set(graph_titles(both))) == 2 * count


def test_a_log_and_a_trace_of_one_run_are_not_stages_of_each_other():
    bundle = fxlens.load(ARCHIVE)
    stages, graphs = Stages(bundle), bundle.graphs
    links = [(graphs[before], graph) for at, graph in enumerate(graphs) if (before := stages.previous(at)) is not None]
    logged = [(before.file, graph.file) for before, graph in links if graph.compile_id]
    assert len({file for _, file in logged}) == 2
    assert all(one == other for one, other in logged)


def test_a_log_that_holds_two_runs_has_twice_the_compiles():
    log = dump("stderr.log")
    assert len(set(compiles(read(log + log)))) == 2 * len(set(compiles(read(log)))) == 4


def test_debug_folders_pair_within_their_run_and_are_titled_by_folder(tmp_path):
    bundle = fxlens.load(write(tmp_path, debug_folders("good/") | debug_folders("bad/")))
    pairs = [[bundle.graphs[at].file for at in pair] for pair in training_pairs(bundle.graphs)]
    assert len(pairs) == 8
    assert all(("/good/" in forward) == ("/good/" in backward) for forward, backward in pairs)
    titles = graph_titles(bundle)
    assert len(set(titles)) == len(titles)
    assert {title.partition("/")[0] for title in titles} == {"good", "bad"}


def test_a_subfolder_with_a_missing_stage_joins_the_compile_above_it(tmp_path):
    before, after = (dump("_inference_", f"ir_{stage}_fusion.txt") for stage in ("pre", "post"))
    folder = write(tmp_path, {"ir_pre_fusion.txt": before, "again/ir_post_fusion.txt": after})
    assert compiles(fxlens.load(folder)) == [0, 0]


def test_a_file_of_the_first_release_gets_its_identity_when_it_is_loaded(captured, tmp_path):
    dumped = fxlens.load(write(tmp_path, debug_folders()))
    for bundle in (captured, dumped):
        loaded = fxl.loads(fxl.dumps(unidentified(bundle)))
        assert compiles(loaded) == compiles(bundle)
        assert [graph.function for graph in loaded.graphs] == [graph.function for graph in bundle.graphs]
        assert [graph.index.tangents for graph in loaded.graphs] == [
            {"tangents_1"} if graph.phase in ("backward", "joint") else set() for graph in bundle.graphs
        ]


def test_memory_goes_by_the_role_of_an_input_and_not_by_its_name():
    text = dump("_backward_", "fx_graph_readable.py")
    [graph], [renamed] = read(text).graphs, read(text.replace("tangents_1", "incoming")).graphs
    nodes = [replace(node, role=known.role) for node, known in zip(renamed.nodes, graph.nodes, strict=True)]
    bundle = Bundle([graph, replace(renamed, nodes=nodes, phase=None)])
    own, theirs = ([block.category for block in one.memory.blocks] for one in analyse(bundle).graphs)
    assert own == theirs
    assert own[0] == "temporary"


def test_hiding_the_source_hides_folders_but_keeps_compiles_apart(tmp_path):
    bundle = fxlens.load(write(tmp_path, debug_folders("secret_project/")))
    hidden = without_source(bundle)
    assert compiles(hidden) == compiles(bundle)
    assert not any("secret_project" in graph.origin for graph in hidden.graphs)
