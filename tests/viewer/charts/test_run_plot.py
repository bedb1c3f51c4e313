import pickle

import pytest

import fxlens
from benchmarks.snapshot_files import stack, training
from viewer.canvas import scope
from viewer.canvas.folding import Group
from viewer.charts.run import add_compared, run_plot
from viewer.report.exhibits import exhibits_of
from viewer.report.outcome import Outcome
from viewer.service.document import Document


def opened(allocator, folder):
    (path := folder / "snapshot.pickle").write_bytes(pickle.dumps(allocator.snapshot()))
    document = Document.analysed(fxlens.load(path))
    return document, document.bundle.graphs[0], document.analysis.graphs[0].run_memory


def totals(plot):
    return [sum(sizes) for sizes in zip(*(layer.bytes for layer in plot.layers), strict=True)]


@pytest.fixture(scope="module")
def long_history(tmp_path_factory):
    allocator = training(6000, layers=8)
    allocator.free(allocator.allocate(300 << 20, stack(99)))
    return allocator, *opened(allocator, tmp_path_factory.mktemp("run"))


def test_a_thinned_plot_keeps_a_spike_of_one_node(long_history):
    allocator, _, graph, memory = long_history
    plot = run_plot(graph, memory)
    assert len(plot.positions) < len(graph.nodes) / 2
    assert max(totals(plot)) == plot.peak.bytes == allocator.peak_requested
    assert max(size for _, size in plot.lines[0].points) == allocator.peak_reserved


def test_a_zoom_shows_each_node_and_ignores_a_range_outside_the_run(long_history):
    _, _, graph, memory = long_history
    assert run_plot(graph, memory, span=(100, 140)).positions == list(range(100, 141))
    assert run_plot(graph, memory, span=(10**9, -5)).last == len(graph.nodes) - 1


def test_a_run_folds_by_step_and_phase_and_loses_no_node(long_history):
    _, _, graph, _ = long_history
    folding = scope.whole(graph, ())
    span = next(span for span in graph.run.spans if (span.step, span.phase) == (57, "backward"))
    labels = [group.label for group in folding.groups_around(span.start) if group.kind != "stack"]
    assert labels[:2] == ["step 57", "backward"]

    def slots(part):
        return [slot for each in part.parts for slot in slots(each)] if isinstance(part, Group) else [part]

    assert slots(folding.root) == list(range(len(graph.nodes)))


def test_another_run_is_stretched_so_that_the_phases_meet(tmp_path):
    _, small, small_memory = opened(training(60, layers=4), tmp_path)
    _, large, large_memory = opened(training(120, layers=8), tmp_path)
    plot = run_plot(large, large_memory)
    assert add_compared(plot, large, small, small_memory, "small")
    for own, other in zip(large.run.spans, small.run.spans, strict=True):
        assert all(own.start - 0.5 <= at < own.stop for at, _ in plot.lines[0].points[other.start : other.stop])


def test_the_report_plots_the_request_that_failed_and_the_budget(tmp_path):
    allocator = training(60, layers=4)
    allocator.capacity = allocator.reserved
    assert allocator.allocate(64 << 20, stack(77)) is None
    document, _, _ = opened(allocator, tmp_path)
    exhibits = exhibits_of(Outcome.of(document, budget=1 << 30))
    plot = exhibits.data.runs[0]
    assert (plot.failed.bytes, plot.budget) == (64 << 20, 1 << 30)
    assert plot.headline.figure.startswith("≥")
    assert exhibits.shown[int(plot.marks[0].key)].finding.rule == "out-of-memory"
