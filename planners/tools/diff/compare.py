"""Compares two graphs, their subgraphs and their findings."""

from collections import deque
from collections.abc import Callable, Hashable, Mapping, Sequence

from fxlens.model import Graph
from fxlens.model.stages import keeps_names
from planners.dependency import check_edit
from planners.dependency.mutation_reordered import crossed_writes
from planners.dependency.when import SEEN_ONCE
from planners.facts.placements import with_known_placements
from planners.findings import Finding, in_subgraph
from planners.tools.diff.changes import KINDS, Diff, Side
from planners.tools.diff.describe import Pairing
from planners.tools.diff.matching import match
from planners.tools.diff.outline import Outline
from planners.tools.diff.runs import add_run_changes, can_match_nodes, count_changes

_Path = tuple[str, ...]
_Renames = Mapping[_Path, tuple[_Path, Mapping[str, str]]]
"""For each body of the earlier graph: its keys in the later one, and what its nodes are called there."""


def compare(before: Side, after: Side) -> Diff:
    graphs = before.graph, after.graph
    diff = _match_nodes(before, after) if all(map(can_match_nodes, graphs)) else count_changes(*graphs)
    if all(graph.run for graph in graphs):
        add_run_changes(diff, before, after)
    return diff


def _match_nodes(before: Side, after: Side) -> Diff:
    diff = Diff()
    renames: dict[_Path, tuple[_Path, dict[str, str]]] = {}
    crossed: list[Finding] = []
    waiting: list[tuple[_Path, Graph, _Path, Graph]] = []
    if before.graph.kind == after.graph.kind:
        old, new = (
            with_known_placements(side.graph, side.analysis.details.get("sharding") if side.analysis else None)
            for side in (before, after)
        )
        waiting.append(((), old, (), new))
    else:
        diff.notes.append("One graph is an FX graph and the other a scheduler graph, so their nodes are not matched.")
    for old_path, old, new_path, new in waiting:
        outlines = Outline(old), Outline(new)
        pairing = Pairing(*outlines, match(*outlines))
        for change in pairing.changes():
            change.subgraph = new_path
            diff.changes.append(change)
        forward = _names(pairing.became, old, new)
        renames[old_path] = (new_path, forward)
        items = [(outlines[0].items[one], outlines[1].items[other]) for one, other in pairing.pairs]
        same = {one.name: other.name for one, other in items}
        if before.graph.stage is None or after.graph.stage is None or keeps_names(before.graph, after.graph):
            edit = check_edit(old, new, new_path, same, types=after.graph.stage in (None, "export"))
            crossed += edit.findings
            diff.notes += [gap.reason for gap in edit.not_checked]
            diff.gaps += edit.not_checked
        else:  # Traced anew, a graph has writes of another kind.
            crossed += in_subgraph(new_path, crossed_writes(old, new, same))
        bodies = {one.target: other.target for one, other in items if one.target in old.subgraphs}
        waiting += [
            ((*old_path, one), old.subgraphs[one], (*new_path, other), new.subgraphs[other])
            for one, other in bodies.items()
            if other in new.subgraphs
        ]
        if not old_path:
            diff.forward, diff.backward = forward, _names(pairing.came_from, new, old)
            diff.matched = sum(outlines[0].owner[one] >= 0 for one, _ in pairing.pairs)
    diff.changes.sort(key=lambda change: KINDS.index(change.kind))
    diff.appeared, diff.vanished = _came_and_went(before, after, crossed, renames)
    return diff


def _came_and_went(
    before: Side, after: Side, crossed: list[Finding], renames: _Renames
) -> tuple[list[Finding], list[Finding]]:
    """Returns the findings that appeared and those that went. `crossed` holds those that only the diff shows."""
    was, now = (side.analysis.findings if side.analysis else [] for side in (before, after))
    known = {place for finding in now for place in _places(finding)}
    now = [*now, *(finding for finding in crossed if known.isdisjoint(_places(finding)))]
    lasted = {place for finding in was for place in _places(finding, renames)}
    appeared = [finding for finding in now if lasted.isdisjoint(_places(finding))]
    vanished = [finding for finding in was if known.isdisjoint(_places(finding, renames))]
    if before.graph.compile == after.graph.compile and before.graph.identity.slot != after.graph.identity.slot:
        vanished = [finding for finding in vanished if finding.rule not in SEEN_ONCE]
    return appeared, vanished


def _names(positions: dict[int, dict[int, None]], here: Graph, there: Graph) -> dict[str, str]:
    return {here.nodes[at].name: there.nodes[next(iter(others))].name for at, others in positions.items()}


def _places(finding: Finding, renames: _Renames | None = None) -> list[tuple[str, _Path, str]]:
    """Returns the keys by which a finding is matched. Two findings of one rule are the same if they share a node."""
    if not finding.nodes:
        return [(finding.rule, (), "")]
    if renames is None:
        return [(finding.rule, finding.subgraph, name) for name in finding.nodes]
    path, names = renames.get(finding.subgraph, ((), {}))
    return [(finding.rule, path, names[name]) for name in finding.nodes if name in names]


_KEYS: tuple[Callable[[Graph], Hashable], ...] = (
    lambda graph: graph.identity.slot,
    lambda graph: graph.identity.slot._replace(compile_id=None),
    lambda graph: graph.identity.slot._replace(compile_id=None, rank=None),
    lambda graph: (graph.kind, graph.stage, graph.after_pass, graph.phase == "backward"),
)


def pair_graphs(before: Sequence[Graph], after: Sequence[Graph]) -> list[tuple[int, int]]:
    """Pairs graphs of the same kind, the first with the first, as positions in the two lists in `after`'s order."""
    if len(before) == len(after) == 1:
        return [(0, 0)]
    partner: dict[int, int] = {}
    for key in _KEYS:
        free: dict[Hashable, deque[int]] = {}
        for at in sorted(set(range(len(before))) - set(partner.values())):
            free.setdefault((key(before[at]), before[at].run is None), deque()).append(at)
        for at, graph in enumerate(after):
            if at not in partner and (alike := free.get((key(graph), graph.run is None))):
                partner[at] = alike.popleft()
    return [(partner[at], at) for at in sorted(partner)]
