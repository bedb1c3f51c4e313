"""What one browser tab has open."""

import secrets
from dataclasses import dataclass, field

import streamlit as st

from fxlens.model import Graph
from fxlens.model.scheduler import is_simulated
from fxlens.model.walks import deepest_subgraph
from fxlens.settings import Settings
from planners.findings import Severity
from viewer.canvas.colours import COLOURINGS
from viewer.service.deployment import is_team_server
from viewer.service.document import Document
from viewer.service.held import publish
from viewer.service.opening import Opening
from viewer.service.view_state import DEEPEST, ViewState
from viewer.ui.kit.context import Context, Submission


@dataclass
class Pending:
    """An upload on its way in. What is open stays until this one has a graph to show."""

    opening: Opening
    address: dict[str, str]
    view: ViewState = field(default_factory=ViewState)
    """One without a selection opens on the worst finding."""
    same_upload: bool = False
    """Only the settings changed."""
    shown: bool = False
    chosen: tuple[object, ...] = ()
    """The selection that the page made by itself, which it may still improve on."""


@dataclass
class Session:
    document: Document | None = None
    view: ViewState = field(default_factory=ViewState)
    address: dict[str, str] = field(default_factory=dict)
    """The part of the URL that names what is open."""
    upload: str = ""
    """Changes with the upload."""
    pending: Pending | None = None
    error: str | None = None
    started: bool = False
    """Whether the tab has opened what its URL names."""
    has_drawn: bool = False
    uploads: int = 0
    """How many there have been. It goes into the uploader's key."""
    submission: Submission = field(default_factory=Submission)
    visitor: str = ""
    """The digest of the identity that opened the tab. It is set only on a team server."""
    drawn_at: float = 0

    @property
    def complete(self) -> bool:
        """Whether every pass has run on the open document."""
        return not (self.pending and self.pending.shown)

    def context(self) -> Context:
        assert self.document
        dark = st.context.theme.type == "dark"
        return Context(self.document, self.view, self.change_settings, dark, self.submission)

    def change_settings(self, settings: Settings) -> None:
        assert self.document
        opening = Opening.of_change(self.document, settings)
        self.begin(Pending(opening, self.address, self.view, same_upload=True))

    def open(self, opening: Opening) -> None:
        """Starts to show a new upload."""
        self.begin(Pending(opening, _new_address(opening)))

    def keep_for_reload(self, opening: Opening) -> None:
        """Makes a reload show `opening`, which is the open upload with other settings or without its source."""
        if "sample" in self.address or ("open" in self.address and not is_team_server()):
            self.address = _new_address(opening)

    def begin(self, pending: Pending) -> None:
        self.pending, self.error = pending, None
        self.submission.form = self.submission.error = None

    def close(self) -> None:
        self.document, self.pending, self.error, self.address = None, None, None, {}

    def show(self, document: Document, view: ViewState, same_upload: bool = False) -> None:
        self.document, self.view = document, view
        is_automatic = _chooses_nothing(view)
        if is_automatic and not same_upload:
            view.graph = first_graph(document)
            ranks = document.analysis.spanning.details.get("sharding")
            if ranks and any(stage.doubt for stage in ranks.stages):  # No finding points to what may be a hang.
                view.suggested_panel = "ranks"
        self.upload = self.upload if same_upload else secrets.token_hex(4)
        _make_valid(view, document)
        has_plot = document.analysis.graphs[view.graph].run_memory is not None  # A run's plot is its overview.
        if is_automatic and has_overview(document) and not has_plot and not _has_fault(document):
            view.overview = True
        elif not (view.overview or view.subgraph or view.node or view.finding):
            view.overview = False
            self.context().select_worst()

    def return_to(self, view: ViewState) -> None:
        """Shows an earlier view of the open document, after Back or Forward."""
        assert self.document
        last = self.view
        if self.pending and not self.pending.shown:
            self.pending = None
        if (view.graph, view.subgraph, view.mode) == (last.graph, last.subgraph, last.mode) and not view.overview:
            view.open_groups, view.suggested_panel = last.open_groups, last.suggested_panel
        view.reveals = last.reveals + (view.node != last.node)
        self.error = None
        self.show(self.document, view, same_upload=True)

    def catch_up(self) -> None:
        """Takes over what the pending upload has produced so far."""
        if not (pending := self.pending):
            return
        opening = pending.opening
        finished = opening.finished.is_set()
        if opening.document and not pending.shown:
            automatic = _chooses_nothing(pending.view)
            self.address, pending.shown = pending.address, True
            if pending.same_upload:
                self.keep_for_reload(opening)
            self.show(opening.document, pending.view, pending.same_upload)
            pending.chosen = self._selection() if automatic else ()
        elif opening.document and pending.chosen == self._selection():
            kept = ViewState(panel=self.view.panel, colour=self.view.colour, options=self.view.options)
            self.show(opening.document, kept, pending.same_upload)
            pending.chosen = self._selection()
        if finished and self.submission.form and not pending.shown:
            self.pending, self.submission.error = None, opening.error
        elif finished:
            self.pending, self.error = None, str(opening.error) if opening.error else None

    def _selection(self) -> tuple[object, ...]:
        view = self.view
        return view.graph, view.node, view.finding, view.mode, view.search, view.overview


def current() -> Session:
    session: Session = st.session_state.setdefault("session", Session())
    return session


def _new_address(opening: Opening) -> dict[str, str]:
    """A team server holds an upload only in its tab's session, where `page.address` looks for it after a reload."""
    return {"open": secrets.token_urlsafe(16) if is_team_server() else publish(opening)}


def _chooses_nothing(view: ViewState) -> bool:
    return view.overview is None and not (view.graph or view.subgraph or view.node or view.finding)


def has_overview(document: Document) -> bool:
    graphs = document.bundle.graphs
    return len(graphs) > 1 or any(graph.run or graph.compile_events for graph in graphs)


def _has_fault(document: Document) -> bool:
    return any(finding.severity is not Severity.INFO for finding in document.analysis.all_findings())


def _make_valid(view: ViewState, document: Document) -> None:
    """Resets the parts of a view that do not fit the document.

    A view may come from a URL that was edited, or from another revision.
    """
    if not 0 <= view.graph < len(document.bundle.graphs):
        view.graph = 0
    view.depth = min(max(view.depth, 0), DEEPEST)
    if view.colour not in COLOURINGS:
        view.colour = ViewState().colour
    graph, view.subgraph = deepest_subgraph(document.bundle.graphs[view.graph], view.subgraph)
    if view.node not in graph.index.position:
        view.node = None
    if view.plot_range and not 0 <= view.plot_range[0] < view.plot_range[1]:
        view.plot_range = None
    if view.overview and not has_overview(document):
        view.overview = False


def first_graph(document: Document) -> int:
    """Picks the graph to open first.

    It is the first with an error, or else with a warning, or else the fullest run, or else the one with the highest
    peak in the latest informative stage.
    """
    analysis, graphs = document.analysis, document.bundle.graphs
    for severity in (Severity.ERROR, Severity.WARNING):
        for finding in analysis.spanning.findings:
            if finding.severity is severity and finding.graphs:
                return finding.graphs[0]
        for at, result in enumerate(analysis.graphs):
            if result.findings and result.findings[0].severity is severity:
                return at
    if runs := document.leading_runs():
        return max(runs, key=lambda at: runs[at].peak.bytes)
    if len(graphs) == 2 and _are_two_versions(*graphs):
        return 1

    def interest(at: int) -> tuple[bool, bool, bool, int]:
        graph, memory = graphs[at], analysis.graphs[at].memory
        fused = graph.stage == "post_fusion" and not is_simulated(graph)  # The simulator's JSON names no ops.
        return fused, graph.stage == "post_grad", graph.phase != "joint", memory.peak_bytes if memory else 0

    return max(range(len(graphs)), key=interest)


def _are_two_versions(one: Graph, other: Graph) -> bool:
    """Whether two graphs are versions of one, such as before and after a pass."""
    return one.identity.slot._replace(after_pass=None) == other.identity.slot._replace(after_pass=None)
