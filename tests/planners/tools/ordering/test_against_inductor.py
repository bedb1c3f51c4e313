"""Our estimate and our copies of Inductor's orders, against PyTorch's own functions."""

import pytest
import torch

from benchmarks.inductor_peer import InductorPeer
from fxlens.readers.inductor import simulator
from fxlens.readers.source import Source
from planners.analysis import analyse
from planners.facts.constraints import edges_of
from planners.memory.inductor import inductor_estimate
from planners.memory.profile import curve_of
from planners.tools.ordering import best_order
from planners.tools.ordering.heuristics import Heuristics
from tests.planners.tools.ordering.inductor_truth import schedule
from tests.planners.tools.ordering.random_graphs import random_graph


@pytest.mark.parametrize("seed", range(30))
def test_random_graphs_get_the_same_curve_and_orders(seed):
    graph = random_graph(seed, 120, reach=4 + 8 * seed)
    peer = InductorPeer(graph)
    peer.prepare()
    estimate = inductor_estimate(graph)
    assert estimate.curve == peer.curve()
    ours = Heuristics.as_inductor(graph, edges_of(graph), estimate.charges, list(range(120)))
    assert [ours.lpmf(), ours.bfs(), ours.dfs()] == [peer.order(method) for method in ("lpmf", "bfs", "dfs")]


def awkward(x, weight, rows, state):
    """Slices, a scatter, a write into an input, several results, and a concatenation that is returned."""
    query, key = (x @ weight).chunk(2, -1)
    scattered = (query.sin() @ key.T).index_put((rows,), x.sum(1), accumulate=True)
    state.add_(x.detach().mean(0))
    return torch.cat([scattered @ x, scattered.sort().values @ x, x.cos()], 1)


@pytest.fixture(scope="module")
def compiled():
    """The forward and the backward graph, with symbolic sizes."""
    arguments = torch.randn(12, 8), torch.randn(8, 20, requires_grad=True), torch.tensor([1, 3, 3]), torch.zeros(8)
    graphs = schedule(awkward, *arguments, backward=True, dynamic=True)
    assert len(graphs) == 2
    return graphs


@pytest.mark.parametrize("phase", [0, 1])
def test_a_real_dump_gets_inductors_figures(compiled, phase):
    truth = compiled[phase]
    graph = truth.graph()
    estimate = inductor_estimate(graph)
    assert set(graph.outputs) == truth.outputs
    assert estimate.curve == curve_of(estimate.blocks, len(graph.nodes)) == truth.curve
    assert not graph.notes
    assert not analyse(graph).all_findings()

    (from_json,) = simulator.read(Source.from_text("simulator.json", truth.simulator))
    assert inductor_estimate(from_json).peak_bytes == truth.peaks["baseline"]
    found = best_order(graph, "inductor")
    peaks = {method.name: method.peak("inductor") for method in found.methods}
    assert {name: peaks[name] for name in truth.peaks} == truth.peaks
    assert found.after() <= min(truth.peaks.values())
