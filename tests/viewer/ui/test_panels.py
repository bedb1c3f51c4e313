import pickle
import re

import pytest
import streamlit as st
from msgspec.structs import replace

import fxlens
from benchmarks.snapshot_files import Allocator, stack
from fxlens.model import Bundle, Graph, Node, Run, SourceLine
from fxlens.model.runs import Allocation
from planners.analysis import all_rules
from planners.devices import DeviceResults, Transfer
from tests.viewer.graphs import chain
from tests.viewer.sharing import graphs
from tests.viewer.ui.contexts import opened
from viewer.service.document import Document
from viewer.service.view_state import ViewState
from viewer.ui.kit import tree
from viewer.ui.kit.context import Context
from viewer.ui.kit.events import handle
from viewer.ui.kit.paging import page_of
from viewer.ui.page import findings_pane
from viewer.ui.page.overview import draw_overview
from viewer.ui.page.start import _QUESTIONS
from viewer.ui.panels import communication
from viewer.ui.panels.devices import _transfers
from viewer.ui.panels.memory.budget import draw_verdicts, recorded_need
from viewer.ui.panels.memory.run import tab


@pytest.mark.parametrize(
    ("sizes", "total"), [([1024, 1024], "2 KiB"), ([1024, None], "at least 1 KiB"), ([None, None], "unknown")]
)
def test_a_transfer_of_unknown_size_is_not_counted_as_nothing(sizes, total):
    transfers = [Transfer(node="n0", source="cpu", target="cuda:0", size=size, non_blocking=None) for size in sizes]
    details = DeviceResults(devices=["cpu", "cuda:0"], transfers=transfers)
    assert f"2 transfers: cpu → cuda:0 {total}'" in str(_transfers(opened(chain(3)), details))


def test_the_listing_of_a_subgraph_starts_at_its_top():
    context = opened(replace(chain(300), subgraphs={"body": chain(300)}))
    context.select_node("n250")
    assert 250 in page_of(context, "code", range(300))[0]
    handle(context, {"type": "subgraph", "key": "body"})
    assert page_of(context, "code", range(300))[0][0] == 0


def test_the_overview_lists_more_findings_at_a_click(monkeypatch):
    drawn = []
    monkeypatch.setattr(st, "session_state", {})
    monkeypatch.setattr(tree, "mount", lambda library, data, key, on_event: drawn.append((str(data), on_event)))
    context = opened(graphs.chain(16, loops=range(0, 16, 2)))
    draw_overview(context, complete=True)
    text, send = drawn[0]
    send({"type": "more", "list": re.search(r"'list': '(\w+)'", text)[1]})
    draw_overview(context, complete=True)
    assert [text.count("● self-loop") for text, _ in drawn] == [5, 8]


def test_a_rank_that_fits_the_budget_does_not_hide_one_that_does_not(monkeypatch):
    texts = []
    monkeypatch.setattr(st, "text", texts.append)
    document = Document.analysed(Bundle([graphs.chain(rank=0), graphs.chain(rank=1, shape=(4096,))]))
    context = Context(document, ViewState(options={"memory.budget": "8KiB"}), change_settings=None)
    draw_verdicts(context, recorded_need(context))
    own, other = texts[0].splitlines()
    assert own.startswith("✓ Within") and other.startswith("✗ In rank 1")


def test_a_run_that_fits_the_budget_does_not_hide_one_that_does_not(monkeypatch):
    texts = []
    monkeypatch.setattr(st, "text", texts.append)
    monkeypatch.setattr(tab, "draw_tree", lambda *_: None)
    runs = [Run("steps", allocations=[Allocation(size, "cpu", 0)]) for size in (1024, 16384)]
    document = Document.analysed(Bundle([replace(chain(3), rank=rank, run=run) for rank, run in enumerate(runs)]))
    context = Context(document, ViewState(options={"memory.budget": "8KiB"}), change_settings=None)
    tab.draw_run_tab(context, context.analysis.run_memory)
    own, other = texts[0].splitlines()
    assert own.startswith("✓ Within") and other.startswith("✗ In rank 1")


def test_the_start_page_sorts_samples_by_rules_that_exist():
    assert {rule for question in _QUESTIONS for rule in question.rules} <= set(all_rules())


@pytest.fixture
def drawn(monkeypatch):
    """The trees that were drawn, as text."""
    trees = []
    monkeypatch.setattr(st, "session_state", {})
    monkeypatch.setattr(tree, "mount", lambda library, data, key, on_event: trees.append(str(data)))
    return trees


def test_a_row_of_communication_has_its_source_line(drawn):
    call = Node("all_reduce", "call_function", "c10d.allreduce_.default", source=SourceLine("/job/train.py", 12))
    communication.draw(opened(Graph("run", "fx", [call], run=Run("steps"))))
    assert "'train.py:12'" in drawn[0]


@pytest.mark.parametrize("ran_out", [False, True])
def test_a_snapshot_says_if_it_did_not_run_out_of_memory(ran_out, drawn, tmp_path, monkeypatch):
    monkeypatch.setattr(findings_pane, "expected_findings", lambda context: set())
    allocator = Allocator(capacity=20 << 20)
    for _ in range(1 + ran_out):
        allocator.allocate(15 << 20, stack(7))
    (tmp_path / "snapshot.pickle").write_bytes(pickle.dumps(allocator.snapshot()))
    findings_pane.draw_findings_pane(opened(*fxlens.load(tmp_path / "snapshot.pickle").graphs), complete=True)
    assert ("does not end in an out-of-memory error" in drawn[0]) != ran_out
