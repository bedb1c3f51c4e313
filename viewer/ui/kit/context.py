"""What every part of the page is handed: the document, the view, and the ways to change them."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import streamlit as st

from fxlens.errors import FxlensError
from fxlens.model import Graph, Node
from fxlens.model.walks import subgraph_at
from fxlens.settings import Settings
from planners.analysis import GraphAnalysis
from planners.findings import Finding, Severity
from viewer.canvas.scope import last_reached
from viewer.charts.run import peak_on
from viewer.service.document import Document, finding_key
from viewer.service.view_state import ViewState

_Result = TypeVar("_Result")
RUN_DEVICE = "run.device"
"""The option that names the device whose memory a run shows."""
_MOST_NODES_OPENED_AT_PEAK = 200
"""A larger graph without a fault opens folded, so that it is seen whole."""


@dataclass
class Submission:
    """The form that last changed the settings, and why they were refused, if they were."""

    form: str | None = None
    error: FxlensError | None = None


@dataclass
class Context:
    """The open document and view, as a panel sees them.

    Call the methods that change something from a widget's callback, or follow them with `st.rerun()`.
    """

    document: Document
    view: ViewState
    change_settings: Callable[[Settings], None]
    """Analyses the upload again. On a mistake the page shows the message and keeps what it has."""
    dark: bool = False
    submission: Submission = field(default_factory=Submission)

    def submit(self, form: str, settings: Settings) -> None:
        """Changes the settings for a form that shows a mistake itself, through `settings_form.draw_error`."""
        self.change_settings(settings)
        self.submission.form = form

    @property
    def outer_graph(self) -> Graph:
        return self.document.bundle.graphs[self.view.graph]

    @property
    def graph(self) -> Graph:
        """The graph on the canvas: the outer one, or the subgraph that is open."""
        return subgraph_at(self.outer_graph, self.view.subgraph)

    @property
    def analysis(self) -> GraphAnalysis:
        """The analysis of the outer graph, even while a subgraph is open."""
        return self.document.analysis.graphs[self.view.graph]

    @property
    def findings(self) -> dict[str, Finding]:
        """The findings of this graph and those that span graphs, by key and with the worst first."""
        own, spanning = self.analysis.findings, self.document.analysis.spanning.findings

        def keyed() -> dict[str, Finding]:
            ranked = sorted([*own, *spanning], key=lambda finding: finding.severity.order)
            return {finding_key(finding): finding for finding in ranked}

        return self.cached(("findings", len(own), len(spanning)), keyed)

    @property
    def findings_here(self) -> dict[str, Finding]:
        """The findings whose nodes are in the graph on the canvas."""
        return {
            key: finding
            for key, finding in self.findings.items()
            if finding.subgraph == self.view.subgraph and self._holds(finding)
        }

    @property
    def placements(self) -> Mapping[str, tuple[str, ...]]:
        """The placements that the sharding pass propagated, by value name."""
        return {} if self.view.subgraph else self.outer_placements

    @property
    def outer_placements(self) -> Mapping[str, tuple[str, ...]]:
        return getattr(self.analysis.details.get("sharding"), "placements", {})

    @property
    def finding(self) -> Finding | None:
        return self.findings.get(self.view.finding or "")

    @property
    def position(self) -> int:
        """The position of the selected node in the graph on the canvas, or -1."""
        return self.graph.index.position.get(self.view.node or "", -1)

    @property
    def node(self) -> Node | None:
        return None if self.position < 0 else self.graph.nodes[self.position]

    def cached(self, key: Hashable, compute: Callable[[], _Result]) -> _Result:
        """Caches a result that belongs to the outer graph, through `Document.cached`."""
        return self.document.cached((self.view.graph, key), compute)

    def select_graph(self, position: int, subgraph: tuple[str, ...] = ()) -> None:
        view = self.view
        view.overview = False
        if (position, subgraph) != (view.graph, view.subgraph):
            view.graph, view.subgraph = position, subgraph
            view.node = view.finding = view.plot_range = None
            self.show("overview")

    def open_graph(self, position: int) -> None:
        """Goes to a graph as if it had just been uploaded."""
        self.select_graph(position)
        self.select_worst()

    def show(self, mode: str, anchor: str | None = None, path_end: str | None = None) -> None:
        """Chooses what the canvas holds."""
        view = self.view
        view.mode, view.anchor, view.path_end = mode, anchor, path_end
        view.open_groups = view.revealed = None

    def select_node(self, name: str, graph: int | None = None, subgraph: tuple[str, ...] = ()) -> None:
        """Selects a node everywhere; the canvas brings it into view. `graph` defaults to the current one."""
        self.select_graph(self.view.graph if graph is None else graph, subgraph)
        self.select_in_place(name)
        self.reveal()

    def select_in_place(self, name: str) -> None:
        """Selects a node of the graph on the canvas, and leaves the camera alone."""
        self.view.node, self.view.overview = name, False
        if not (self.finding and name in self.finding.nodes):
            self.view.finding = next((key for key, found in self.findings_here.items() if name in found.nodes), None)

    def reveal(self) -> None:
        """Has the canvas unfold the selection and show it large enough to read."""
        self.view.revealed = None
        self.view.reveals += 1

    def select_finding(self, finding: Finding, graph: int | None = None) -> None:
        holder = finding.graphs[0] if finding.graphs else self.view.graph if graph is None else graph
        self.select_graph(holder, finding.subgraph)
        self.view.finding = finding_key(finding)
        if finding.nodes:
            self.view.node = finding.nodes[0]
            # A node of a snapshot has no edges, so its focus would hold it alone.
            is_alone = self.analysis.run_memory and self.node and not self.node.reads and not self.node.execution
            self.show("overview" if is_alone else "focus")
            self.reveal()
        else:
            self._select_where_the_rank_stopped()

    def _select_where_the_rank_stopped(self) -> None:
        graph = self.outer_graph
        if graph.run and graph.run.recorder and graph.nodes:
            self.show("overview")
            [self.view.node] = last_reached(graph)
            self.reveal()

    def select_peak(self) -> None:
        if memory := self.analysis.memory:
            self.select_node(self.outer_graph.nodes[memory.peak_position].name)
        elif run := self.analysis.run_memory:
            self.select_node(self.outer_graph.nodes[peak_on(run, self.view.options.get(RUN_DEVICE)).node or 0].name)
            if (shown := self.view.plot_range) and not shown[0] <= self.position <= shown[1]:
                self.view.plot_range = None

    def show_overview(self) -> None:
        self.select_graph(self.view.graph)
        self.show("overview")
        self.view.node = self.view.finding = None
        self.view.overview = True

    def select_worst(self) -> None:
        """Selects the current graph's worst error or warning, or else where it stopped or the peak of a small one."""
        worst = next(filter(self._holds, self.findings.values()), None)
        if worst and worst.severity is not Severity.INFO:
            self.select_finding(worst)
        elif self.outer_graph.run and self.outer_graph.run.recorder:
            self._select_where_the_rank_stopped()
        elif self.outer_graph.run or len(self.outer_graph.nodes) <= _MOST_NODES_OPENED_AT_PEAK:
            self.select_peak()

    def _holds(self, finding: Finding) -> bool:
        """Whether this graph has the finding's nodes. Those of a cross-graph finding are in its first graph."""
        return not finding.graphs or finding.graphs[0] == self.view.graph


def keep_option(context: Context, name: str, key: str, shown: object) -> dict[str, Any]:
    """Returns the arguments for a widget that shows `shown` and keeps the user's choice in the link."""

    def change() -> None:
        chosen = st.session_state[key]
        set_option(context, name, "" if chosen is None else str(chosen).strip())

    st.session_state[key] = shown
    return {"key": key, "on_change": change}


def set_option(context: Context, name: str, text: str) -> None:
    """Sets one of the view's options. An empty text takes the option out of the link."""
    if text:
        context.view.options[name] = text
    else:
        context.view.options.pop(name, None)


def chosen_option(context: Context, name: str, offered: Sequence[str]) -> str:
    """Returns the link's choice for an option, or the first of `offered` if the link holds some other text."""
    wanted = context.view.options.get(name, "")
    return wanted if wanted in offered else offered[0]


def draw_choice(context: Context, name: str, key: str, titles: Mapping[str, str], default: str | None = None) -> str:
    """Draws a row of buttons for an option, and returns the chosen key of `titles`: at first `default` or the first."""
    chosen = chosen_option(context, name, [default, *titles] if default else list(titles))
    kept = keep_option(context, name, key, chosen)
    st.segmented_control(
        "Show", list(titles), format_func=titles.__getitem__, required=True, label_visibility="collapsed", **kept
    )
    return chosen
