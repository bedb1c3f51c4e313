"""What every part of the page is handed: the document, the view, and the ways to change them."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import TypeVar

from fxlens.model import Graph, Node
from fxlens.settings import Settings
from planners.analysis import GraphAnalysis
from planners.findings import Finding
from viewer.document import Document
from viewer.finding_keys import finding_key
from viewer.view_state import ViewState

_Result = TypeVar("_Result")


@dataclass
class Context:
    """Call the methods that change something from a widget's callback, or follow them with `st.rerun()`."""

    document: Document
    view: ViewState
    change_settings: Callable[[Settings], None]
    """Analyses the upload again. On a mistake the page shows the message and keeps what it has."""
    dark: bool = False

    @property
    def outer_graph(self) -> Graph:
        return self.document.bundle.graphs[self.view.graph]

    @property
    def graph(self) -> Graph:
        """The graph on the canvas: the outer one, or the subgraph that is open."""
        graph = self.outer_graph
        for key in self.view.subgraph:
            graph = graph.subgraphs[key]
        return graph

    @property
    def analysis(self) -> GraphAnalysis:
        """That of the outer graph."""
        return self.document.analysis.graphs[self.view.graph]

    @property
    def findings(self) -> dict[str, Finding]:
        """By key: this graph's, and those that span graphs; the worst first."""
        own, spanning = self.analysis.findings, self.document.analysis.spanning.findings

        def keyed() -> dict[str, Finding]:
            ranked = sorted([*own, *spanning], key=lambda finding: finding.severity.order)
            return {finding_key(finding): finding for finding in ranked}

        return self.cached(("findings", len(own), len(spanning)), keyed)

    @property
    def finding(self) -> Finding | None:
        return self.findings.get(self.view.finding or "")

    @property
    def node(self) -> Node | None:
        position = self.graph.index.position.get(self.view.node or "")
        return None if position is None else self.graph.nodes[position]

    def cached(self, key: Hashable, compute: Callable[[], _Result]) -> _Result:
        """`Document.cached`, for a result that belongs to the outer graph."""
        return self.document.cached((self.view.graph, key), compute)

    def select_graph(self, position: int, subgraph: tuple[str, ...] = ()) -> None:
        view = self.view
        if (position, subgraph) != (view.graph, view.subgraph):
            view.graph, view.subgraph = position, subgraph
            view.node = view.finding = view.anchor = view.path_end = view.open_groups = view.plot_range = None
            view.mode = "overview"

    def select_node(self, name: str, graph: int | None = None, subgraph: tuple[str, ...] = ()) -> None:
        """Selects a node everywhere; the canvas brings it into view. `graph` defaults to the current one."""
        self.select_graph(self.view.graph if graph is None else graph, subgraph)
        self.view.node = name
        if (finding := self.finding) and name not in finding.nodes:
            self.view.finding = None

    def select_finding(self, finding: Finding, graph: int | None = None) -> None:
        holder = finding.graphs[0] if finding.graphs else self.view.graph if graph is None else graph
        self.select_graph(holder, finding.subgraph)
        self.view.finding = finding_key(finding)
        self.view.anchor = None
        if finding.nodes:
            self.view.node, self.view.mode = finding.nodes[0], "focus"
