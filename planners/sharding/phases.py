"""Relates the traffic of the graphs of one compile: forward to backward, and each to the graph with placements."""

from fxlens.model import Bundle, Graph
from fxlens.model.graph import Phase
from planners.facts.placements.collective_costs import bytes_sent
from planners.findings import PassResult
from planners.sharding.results import ShardingResults

_Member = tuple[int, Graph, ShardingResults]


def relate_phases(bundle: Bundle, results: list[PassResult]) -> None:
    compiles: dict[object, list[_Member]] = {}
    for at, (graph, result) in enumerate(zip(bundle.graphs, results, strict=False)):
        if result.details:
            key = at if graph.compile_id is None else graph.compile
            compiles.setdefault(key, []).append((at, graph, result.details))
    for members in compiles.values():
        placed = next((at for at, graph, details in members if details.checked_ops and not graph.phase), None)
        is_inference = any(graph.phase == "inference" for _, graph, _ in members)
        for at, graph, details in members:
            details.phase = _phase(graph, is_inference)
            details.placed_graph = None if details.checked_ops or at == placed else placed
        for _, graph, details in members:
            details.other_phase = _other_phase(graph, details, members)
        _price_all_reduces(members)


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


def _price_all_reduces(members: list[_Member]) -> None:
    """Prices all-reduces, which do not record the size of their group, from other graphs of the compile."""
    transfers = [transfer for _, _, details in members for transfer in details.transfers]
    sizes = {transfer.over: transfer.ranks for transfer in transfers if transfer.ranks}
    forward = [one for _, _, details in members if details.phase != "backward" for one in details.transfers]
    mesh_dims = {(one.over, one.ranks) for one in forward if one.cause != "unknown"}
    groups = {one.over for one in forward if one.cause == "unknown"} - {"group ?"}
    # Where all traffic is over one mesh dimension, the one group of the later graphs is that dimension's.
    if len(mesh_dims) == len(groups) == 1 and (ranks := mesh_dims.pop()[1]):
        sizes.setdefault(groups.pop(), ranks)
    sizes.pop("group ?", None)
    for transfer in transfers:
        if transfer.cause == "unknown" and transfer.collective == "all-reduce" and transfer.ranks is None:
            transfer.ranks = sizes.get(transfer.over)
            if transfer.ranks and transfer.input_bytes is not None:
                transfer.sent_bytes = bytes_sent(transfer.collective, transfer.input_bytes, transfer.ranks)
