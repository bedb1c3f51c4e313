"""Relates the traffic of the graphs of one compile: forward to backward, and each to the graph with placements."""

from fxlens.model import Bundle, Graph
from fxlens.model.graph import Phase
from planners.findings import PassResult
from planners.sharding.aot_comparison import correct, is_what_runs
from planners.sharding.groups import Span, inferred_spans, name_groups, recorded_spans
from planners.sharding.results import ShardingResults

_Member = tuple[int, Graph, ShardingResults]


def relate_phases(bundle: Bundle, results: list[PassResult]) -> None:
    compiles: dict[object, list[_Member]] = {}
    recorded: dict[object, dict[str, Span]] = {}  # By origin and rank, as a group outlives a compile.
    for at, (graph, result) in enumerate(zip(bundle.graphs, results, strict=False)):
        if result.details:
            key = at if graph.compile_id is None else graph.compile
            compiles.setdefault(key, []).append((at, graph, result.details))
            if result.details.mesh:
                recorded.setdefault(graph.compile[:2], {}).update(recorded_spans(graph))
    for members in compiles.values():
        placed = next((at for at, graph, details in members if details.checked_ops and not graph.phase), None)
        is_inference = any(graph.phase == "inference" for _, graph, _ in members)
        for at, graph, details in members:
            details.phase = _phase(graph, is_inference)
            details.placed_graph = None if details.checked_ops or at == placed else placed
        for _, graph, details in members:
            details.other_phase = _other_phase(graph, details, members)
        _relate_traffic(members, results, recorded.get(members[0][1].compile[:2], {}))


def _phase(graph: Graph, is_inference: bool) -> Phase | None:
    if graph.compile.is_compiled_autograd:
        return "backward"
    if graph.phase or graph.stage not in ("dynamo", "pre_grad"):
        return graph.phase
    return "inference" if is_inference else "forward"


def _other_phase(graph: Graph, details: ShardingResults, members: list[_Member]) -> int | None:
    """Finds the graph of the other phase, at the same stage or else at the first that the upload has."""
    others = [
        (other.stage != graph.stage, bool(other.after_pass), at)
        for at, other, theirs in members
        if {details.phase, theirs.phase} == {"forward", "backward"}
    ]
    return min(others)[2] if others else None


def _relate_traffic(members: list[_Member], results: list[PassResult], recorded: dict[str, Span]) -> None:
    """Names and prices the groups of one compile, and corrects its Dynamo graph by its AOT graph."""
    everything = [transfer for _, _, details in members for transfer in details.transfers]
    placed = [(at, graph, details) for at, graph, details in members if details.checked_ops and not graph.phase]
    forwards = [details.transfers for _, graph, details in members if graph.phase in ("forward", "inference")]
    mesh = next(filter(None, (details.mesh or graph.mesh for _, graph, details in members)), None)
    predicted = placed[0][2].transfers if placed else []
    name_groups(everything, inferred_spans(predicted, forwards, everything, mesh, members[0][1].rank) | recorded)
    running = [(at, details) for at, graph, details in members if is_what_runs(graph)]
    if len(running) == 1:  # DDP's optimiser makes several AOT graphs of one Dynamo graph.
        for at, graph, _ in placed:
            if graph.stage == "dynamo" and not any(node.sharding for node in graph.nodes):
                correct(graph, results[at], *running[0])
