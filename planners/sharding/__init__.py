"""The sharding pass: placements that contradict DTensor's strategies, their cost, and ranks that disagree."""

from fxlens.model import Bundle, Graph
from fxlens.model.subgraphs import with_subgraphs
from fxlens.wording import listed
from planners.findings import NotChecked, PassResult
from planners.sharding.cluster_mismatch import cluster_mismatch
from planners.sharding.figures import ShardingFigures, Unchecked
from planners.sharding.halves import relate_halves
from planners.sharding.implicit_redistribution import implicit_redistribution
from planners.sharding.invalid_placement import invalid_placement
from planners.sharding.mesh_mismatch import mesh_mismatch
from planners.sharding.meshes import Meshes
from planners.sharding.placement_mismatch import placement_mismatch
from planners.sharding.plan_walk import is_plan, survey_plan
from planners.sharding.ranks import compare_ranks
from planners.sharding.transfers import plain_transfers, transfers_of
from planners.sharding.undone_redistribution import undone_redistribution
from planners.sharding.unlike_twins import find_twins, unlike_twins
from planners.sharding.unreduced_partial import unreduced_partial
from planners.sharding.verdicts import Survey
from planners.sharding.walk import NO_SHAPES, survey

_RULES = (
    invalid_placement,
    mesh_mismatch,
    placement_mismatch,
    unreduced_partial,
    cluster_mismatch,
    implicit_redistribution,
    undone_redistribution,
)
_PLACEMENTS = "sharding placements"
_NO_PLACEMENTS = "The graph has no placements. Upload the Dynamo graph of a model that uses DTensor"
_PLACED_EARLIER = "The graph has no placements. They were checked in the Dynamo graph of the same compile."
_COMPARED = "The collectives were compared across ranks."
_NO_MESH = (
    "The mesh's sizes are unknown, so bytes are too, and only faults that hold for 2, 3, 4 and 8 ranks are reported. "
    "Give the mesh, as in --mesh tp=4."
)


def check(graph: Graph) -> PassResult:
    figures = ShardingFigures()
    result = PassResult(figures=figures)
    surveys = []
    for path, body in with_subgraphs(graph):
        if not _is_sharded(body):
            continue
        meshes = Meshes(body)
        surveys.append(found := survey_plan(body, meshes) if is_plan(body) else survey(body, meshes))
        findings = [finding for find in _RULES for finding in find(found)]
        twins = find_twins(found)
        findings += unlike_twins(found, twins)
        transfers = [transfer for verdict in found.verdicts.values() for transfer in transfers_of(found, verdict)]
        for finding in findings:
            finding.subgraph = path
        for transfer in transfers:
            transfer.subgraph = path
        result.findings += findings
        figures.transfers += transfers
        figures.checked_ops += len(found.checked)
        figures.mesh = figures.mesh or meshes.main
        if not path:
            figures.twins = twins
            recorded = {value.name for _, value in meshes.placed}
            figures.placements = {name: words for name, words in found.known.placements.items() if name not in recorded}
    figures.transfers += plain_transfers(graph)
    figures.unchecked = _unchecked(surveys)
    result.not_checked = _gaps(surveys, figures) if surveys else [_without_placements(graph)]
    return result


def check_bundle(bundle: Bundle, results: list[PassResult]) -> PassResult:
    spanning = compare_ranks(bundle)
    relate_halves(bundle, results)
    for at, result in enumerate(results):
        for gap in (gap for gap in result.not_checked if gap.subject == _PLACEMENTS):
            if result.figures.placed_graph is not None:
                gap.reason = _PLACED_EARLIER
            if spanning.figures and at in spanning.figures.graphs:
                gap.reason = f"{_COMPARED} {gap.reason}"
    return spanning


def _is_sharded(graph: Graph) -> bool:
    """Plain loops, since this is all that the pass does for most graphs, before their first drawing."""
    for node in graph.nodes:
        if node.sharding:
            return True
        for value in node.outputs:
            if value.placements or (value.items and any(part.placements for part in value.items)):
                return True
    return False


def _unchecked(surveys: list[Survey]) -> list[Unchecked]:
    groups: dict[tuple[str, str], list[str]] = {}
    for found in surveys:
        for name, reason in found.skipped.items():
            groups.setdefault((found.graph.index.node(name).target, reason), []).append(name)
    return [Unchecked(op, reason, nodes) for (op, reason), nodes in groups.items()]


def _without_placements(graph: Graph) -> NotChecked:
    by_hand = ", or set --mesh and the inputs' placements (--placement, or the Sharding panel)."
    return NotChecked("sharding", _NO_PLACEMENTS + (by_hand if graph.kind == "fx" else "."), _PLACEMENTS)


def _gaps(surveys: list[Survey], figures: ShardingFigures) -> list[NotChecked]:
    gaps = [_NO_MESH] if any(found.guessed_mesh for found in surveys) else []
    if figures.unchecked:
        ops = listed(list(dict.fromkeys(entry.op for entry in figures.unchecked)), 4)
        reasons = dict.fromkeys(entry.reason for entry in figures.unchecked)
        total = figures.checked_ops + figures.unchecked_ops
        remedy = " Give the inputs' shapes with --inputs." if NO_SHAPES in reasons and not figures.checked_ops else ""
        gaps.append(f"{figures.unchecked_ops:,} of {total:,} ops ({ops}): {'; '.join(list(reasons)[:2])}.{remedy}")
    return [NotChecked("sharding", reason) for reason in gaps]
