"""A change of settings must give what a new analysis gives, and leave the other compiles alone."""

import pytest
import torch
from msgspec.structs import replace

import fxlens
import samples
from fxlens.errors import Unreadable
from fxlens.model import Bundle
from fxlens.readers import read_sources
from fxlens.readers.source import Source
from fxlens.settings import Settings
from tests.viewer.service.texts import chain
from viewer.service import opening_jobs, worker
from viewer.service.document import Document
from viewer.service.opening import Opening
from viewer.service.transport import Packed


@pytest.fixture(scope="module")
def bundle():
    bare = str(torch.fx.symbolic_trace(torch.nn.ReLU()).graph)
    texts = [chain(20), chain(5, "s0", "y"), bare, chain(5, name="z")]
    graphs = [read_sources([Source.from_text("graph.txt", text)]).graphs[0] for text in texts]
    graphs = [replace(graph, compile_id=f"{at}/0", origin="job") for at, graph in enumerate(graphs)]
    step = next(sample for sample in samples.catalogue() if sample.key == "transformer")
    return Bundle([*graphs, *fxlens.load(step.path).graphs])


@pytest.fixture
def sent(monkeypatch):
    """Runs the worker's jobs here, and lists the places of the graphs that each was sent whole."""
    jobs = []

    def stream(function, packed, settings, subject):
        jobs.append([at for at, graph in enumerate(packed.unpack().graphs) if len(graph.nodes) > 1])
        yield from opening_jobs.analyse_packed(packed, settings)

    monkeypatch.setattr(worker, "stream", stream)
    return jobs


@pytest.mark.parametrize(
    ("before", "after", "places"),
    [
        (Settings(), Settings(dims={"s0": 64}), [1, 2]),
        (Settings(dims={"s0": 64}), Settings(dims={"s0": 64}, graph_inputs={2: "f32[4,4]"}), [2]),
        (Settings(graph_inputs={2: "f32[4,4]"}), Settings(), [2]),
        (Settings(mesh="tp=2"), Settings(mesh="tp=2", placements={"z0": "S(0)"}), [3]),
        (Settings(), Settings(declare="[workspace]\nrequested_bytes = 1"), None),
    ],
)
def test_only_the_concerned_graphs_are_sent(bundle, sent, before, after, places):
    old, fresh = Document.analysed(bundle, before), Document.analysed(bundle, after)
    new = Opening.of_change(old, after).result()
    everything = list(range(len(bundle.graphs)))
    assert sent == [places or everything]
    assert new.analysis == fresh.analysis and new.bundle.notes == fresh.bundle.notes
    assert [graph.nodes for graph in new.bundle.graphs] == [graph.nodes for graph in fresh.bundle.graphs]
    assert new.analysis != old.analysis or places is None
    assert new.bundle.graphs[0].nodes is bundle.graphs[0].nodes


def test_a_mistake_is_worded_as_for_the_whole_upload(bundle, sent):
    old = Document.analysed(bundle, Settings(mesh="tp=2"))
    with pytest.raises(Unreadable, match=r"no input is named w\. The inputs are x0, y0"):
        Opening.of_change(old, Settings(mesh="tp=2", placements={"w": "R"})).result()


def test_every_sample_crosses_to_the_server_unchanged():
    for sample in samples.catalogue():
        loaded = fxlens.load(sample.path)
        assert fxlens.fxl.dumps(Packed.of(loaded).unpack()) == fxlens.fxl.dumps(loaded)
