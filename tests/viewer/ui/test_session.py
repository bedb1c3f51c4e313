import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import fxlens
import samples
from fxlens.capturing.live import bundle_of
from fxlens.flight_recorder import run_of
from fxlens.model import Bundle
from fxlens.readers import read_paths
from fxlens.settings import Settings, apply_settings
from viewer.service.document import Document
from viewer.service.view_state import ViewState
from viewer.text.graph_titles import graph_titles
from viewer.ui.kit.session import Session


class Branch(torch.nn.Module):
    def forward(self, x):
        return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))


@pytest.fixture(scope="module")
def branching():
    return Document.analysed(bundle_of(torch.export.export(Branch(), (torch.ones(4),))))


def shown(document, **choices):
    session = Session()
    session.show(document, ViewState(**choices))
    return session.view


def test_a_link_to_a_subgraph_opens_it_also_with_nothing_selected(branching):
    assert shown(branching, subgraph=("true_graph_0",)).subgraph == ("true_graph_0",)


def test_a_path_to_a_subgraph_ends_at_its_first_missing_key(branching):
    assert shown(branching, subgraph=("true_graph_0", "gone"), node="sin").subgraph == ("true_graph_0",)
    assert shown(branching, subgraph=("gone", "true_graph_0"), node="sin").subgraph == ()


@pytest.mark.parametrize(("depth", "allowed"), [(-3, 0), (10**12, 8)])
def test_an_edited_link_gets_only_choices_that_the_toolbar_has(branching, depth, allowed):
    view = shown(branching, depth=depth, colour="plaid")
    assert (view.depth, view.colour) == (allowed, "kind")


def test_of_two_versions_the_page_opens_on_the_later_and_names_their_files(tmp_path):
    x = torch.ones(64)
    fxlens.save(make_fx(lambda x: x.clone().sin())(x), tmp_path / "before.fxl")
    fxlens.save(make_fx(lambda x: x.sin())(x), tmp_path / "after.fxl")
    document = Document.analysed(read_paths([tmp_path / "before.fxl", tmp_path / "after.fxl"]))
    assert graph_titles(document.bundle)[shown(document).graph].startswith("after.fxl")


def test_a_healthy_upload_opens_on_its_overview_unless_the_link_chose_a_graph(tmp_path):
    for name, function in (("before", lambda x: x.clone().sin()), ("after", lambda x: x.sin())):
        (tmp_path / f"{name}.txt").write_text(make_fx(function)(torch.ones(4)).code)
    document = Document.analysed(read_paths([tmp_path / "before.txt", tmp_path / "after.txt"]))
    automatic, first = shown(document), shown(document, graph=0, overview=False)
    assert (automatic.graph, automatic.overview) == (1, True)
    assert (first.graph, first.overview) == (0, False)


def test_typed_shapes_reach_a_version_of_their_graph_and_no_other(tmp_path):
    functions = {"a": lambda x: x.clone().sin(), "b": lambda x: x.sin(), "c": lambda x: x.exp().neg().cos().abs()}
    for name, function in functions.items():
        (tmp_path / f"{name}.txt").write_text(make_fx(function)(torch.ones(4)).code)

    def shapes(names, typed):
        bundle = apply_settings(read_paths([tmp_path / f"{name}.txt" for name in names]), Settings(graph_inputs=typed))
        return [graph.nodes[0].outputs[0].shape for graph in bundle.graphs]

    assert shapes("ab", {0: "f32[3]"}) == [(3,), (3,)]
    assert shapes("ab", {0: "f32[3]", 1: "f32[5]"}) == [(3,), (5,)]
    assert shapes("ac", {0: "f32[3]"}) == [(3,), None]


def test_a_hang_opens_where_the_rank_stopped_and_numbers_collectives_as_the_finding_does():
    recorded = fxlens.load(next(sample.path for sample in samples.catalogue() if sample.key == "stalled_rank"))
    runs = [run_of(graph.run.recorder, graph.rank) for graph in recorded.runs if graph.run.recorder]
    document = Document.analysed(Bundle(runs))
    [finding] = document.analysis.all_findings()
    # Rank 2 had five batches, and each step does one all-reduce over tp and then one over dp.
    assert "all-reduce 6 of tp" in finding.message
    culprit, waiter = shown(document), shown(document, graph=3)
    assert (culprit.graph, culprit.node, bool(culprit.finding)) == (2, "all_reduce_5_dp", True)
    assert waiter.node == "all_reduce_6_tp"
