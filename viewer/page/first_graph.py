"""Which graph of an upload the page opens on."""

from fxlens.model import Graph
from fxlens.model.scheduler import is_simulated
from planners.findings import Severity
from viewer.document import Document


def first_graph(document: Document) -> int:
    """The first with an error, or else with a warning, or else the highest peak of the latest telling stage."""
    analysis, graphs = document.analysis, document.bundle.graphs
    for severity in (Severity.ERROR, Severity.WARNING):
        for finding in analysis.spanning.findings:
            if finding.severity is severity and finding.graphs:
                return finding.graphs[0]
        for at, result in enumerate(analysis.graphs):
            if result.findings and result.findings[0].severity is severity:
                return at
    if len(graphs) == 2 and _are_two_versions(*graphs):
        return 1

    def interest(at: int) -> tuple[bool, bool, bool, int]:
        graph, memory = graphs[at], analysis.graphs[at].memory
        fused = graph.stage == "post_fusion" and not is_simulated(graph)  # The simulator's JSON names no ops.
        return fused, graph.stage == "post_grad", graph.phase != "joint", memory.peak_bytes if memory else 0

    return max(range(len(graphs)), key=interest)


def _are_two_versions(one: Graph, other: Graph) -> bool:
    """Such as a graph before and after a pass."""
    return len({(graph.kind, graph.stage, graph.phase, graph.rank, graph.compile_id) for graph in (one, other)}) == 1
