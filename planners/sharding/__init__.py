"""The sharding pass: placements that contradict DTensor's strategies, and their cost."""

from collections.abc import Container

from fxlens.model import Bundle, Graph
from fxlens.model.walks import with_subgraphs
from fxlens.wording import by_flag, listed
from planners.facts.placements import derived_placements, propagation_of
from planners.facts.placements.verdicts import Propagation
from planners.facts.placements.walk import NO_SHAPES
from planners.findings import NotChecked, PassResult, run_rules
from planners.sharding.phases import relate_phases
from planners.sharding.results import ShardingResults, Unchecked
from planners.sharding.transfers import plain_transfers, transfers_of
from planners.sharding.unlike_twins import find_twins

_PLACEMENTS = "sharding placements"
_NO_PLACEMENTS = "The graph has no placements. Upload the Dynamo graph of a model that uses DTensor"
_PLACED_EARLIER = "The graph has no placements. They were checked in the Dynamo graph of the same compile."
_COMPARED = "The collectives were compared across ranks."
_NO_MESH = (
    "The mesh's sizes are unknown, so no bytes are counted, and only faults that hold for 2, 3, 4 and 8 ranks are "
    f"reported. Give the mesh{by_flag('--mesh tp=4')}."
)


def check(graph: Graph) -> PassResult:
    details = ShardingResults()
    result = PassResult(details=details)
    propagations = []
    for path, body in with_subgraphs(graph):
        if (found := propagation_of(body)) is None:
            continue
        propagations.append(found)
        twins = find_twins(found)
        result.add(run_rules(__name__, path, graph=body, propagation=found, twins=twins))
        transfers = [transfer for verdict in found.verdicts.values() for transfer in transfers_of(found, verdict)]
        for transfer in transfers:
            transfer.subgraph = path
        details.transfers += transfers
        details.checked_ops += len(found.checked)
        details.mesh = details.mesh or found.meshes.main
        if not path:
            details.twins = twins
            details.placements = derived_placements(body)
    details.transfers += plain_transfers(graph)
    details.unchecked = _unchecked(propagations)
    result.not_checked += _gaps(propagations, details) if propagations else [_without_placements(graph)]
    return result


def check_bundle(bundle: Bundle, results: list[PassResult], compared: Container[int] = ()) -> PassResult:
    """Adds to each graph's result what other graphs show. `compared` holds those that were compared across ranks."""
    relate_phases(bundle, results)
    for at, result in enumerate(results):
        for gap in (gap for gap in result.not_checked if gap.subject == _PLACEMENTS):
            if result.details.placed_graph is not None:
                gap.reason = _PLACED_EARLIER
            if at in compared:
                gap.reason = f"{_COMPARED} {gap.reason}"
    return PassResult()


def _unchecked(propagations: list[Propagation]) -> list[Unchecked]:
    groups: dict[tuple[str, str], list[str]] = {}
    for found in propagations:
        for name, reason in found.skipped.items():
            groups.setdefault((found.graph.index.node(name).target, reason), []).append(name)
    return [Unchecked(op, reason, nodes) for (op, reason), nodes in groups.items()]


def _without_placements(graph: Graph) -> NotChecked:
    by_hand = f", or give the mesh and the inputs' placements{by_flag('--mesh and --placement')}."
    return NotChecked("sharding", _NO_PLACEMENTS + (by_hand if graph.kind == "fx" else "."), _PLACEMENTS)


def _gaps(propagations: list[Propagation], details: ShardingResults) -> list[NotChecked]:
    gaps = [_NO_MESH] if any(found.guessed_mesh for found in propagations) else []
    if details.unchecked:
        ops = listed(list(dict.fromkeys(entry.op for entry in details.unchecked)), 4)
        reasons = dict.fromkeys(entry.reason for entry in details.unchecked)
        total = details.checked_ops + details.unchecked_ops
        lacks_shapes = NO_SHAPES in reasons and not details.checked_ops
        remedy = f" Give the inputs' shapes{by_flag('--inputs')}." if lacks_shapes else ""
        why = "; ".join(list(reasons)[:2])
        gaps.append(f"{details.unchecked_ops:,} of {total:,} ops ({ops}) could not be checked: {why}.{remedy}")
    return [NotChecked("sharding", reason) for reason in gaps]
