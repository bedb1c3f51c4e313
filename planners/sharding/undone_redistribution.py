from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from fxlens.model import Node, ValueKind
from fxlens.model.sharding import Placements
from fxlens.ops import effects, op_name
from fxlens.placements import normalised, parse_placement
from fxlens.wording import listed
from planners.findings import Finding, MarkedEdge, Severity, rule
from planners.sharding.elementwise import is_elementwise
from planners.sharding.meshes import same_mesh
from planners.sharding.questions import Move
from planners.sharding.transfers import described, transfers_of
from planners.sharding.verdicts import Survey, Verdict, spelled
from planners.sharding.written import written_kind

_HANDS_ON = {"alias", "clone", "contiguous", "detach"}
_LONGEST_TRAIL = 32


class _Course(NamedTuple):
    start: Placements
    end: Placements
    shape: tuple[int, ...]


class _WayBack(NamedTuple):
    user: str
    """The next node on the way."""
    last: Verdict
    move: Move


@rule("undone-redistribution", Severity.WARNING)
def undone_redistribution(survey: Survey) -> Iterator[Finding]:
    """A tensor is redistributed and then put back as it was, and nothing needs it in between: sliced and gathered
    again, or gathered and sliced again, with at most elementwise ops between that would run as well on the shards.

    Why it matters: the collective buys nothing.

    Fix: drop both steps. With parallelize_module, give one module's output_layouts and the next one's
    input_layouts the placement that the tensor already has.
    """
    moved = _moved_values(survey)
    ways = _ways_back(survey, moved)
    undone = set()
    for name, first in moved.items():
        if name != first.node.name or name in undone or (way := ways.get(name)) is None:
            continue
        if first.communicates or way.move.communicates:
            undone.add(way.last.node.name)
            yield _finding(survey, first, ways)


def _moved_values(survey: Survey) -> dict[str, Verdict]:
    """In graph order: the values that could have been had without a redistribution, each with that redistribution."""
    moved: dict[str, Verdict] = {}
    for node in survey.graph.nodes if survey.verdicts else ():
        if (verdict := survey.verdicts.get(node.name)) is not None:
            if len(verdict.moves) == 1 and not verdict.contradictions and _hands_on(node):
                moved[node.name] = verdict
        elif (held := [edge.value for edge in node.reads if edge.value in moved]) and node.outputs:
            first = moved[held[0]]
            alike = all(_goes(moved[name], moved[name].moves[0], first, _course(first.moves[0])) for name in held)
            if alike and _carries(survey, node, held, _course(first.moves[0])):
                moved[node.name] = first
    return moved


def _hands_on(node: Node) -> bool:
    return written_kind(node) is not None or op_name(node) in _HANDS_ON


def _carries(survey: Survey, node: Node, held: list[str], course: _Course) -> bool:
    """Whether `node` would do the same had the values in `held` stayed as they were."""
    placements = survey.known.placements.get(node.name)
    if placements and normalised(placements, len(course.shape)) != course.end:
        return False
    if _hands_on(node):
        return True
    if not _only_gathers(course) or not is_elementwise(node) or node.name in survey.skipped:
        return False
    result, sources = node.outputs[0], [survey.known.value(name) for name in held]
    if result.shape is None or any(one is None or one.shape != result.shape for one in sources):
        return False
    # What is written in place has other users, which the way from a second operand does not pass.
    if (found := effects(node)) and found.writes and list(found.writes) != held:
        return False
    return all(_follows_along(survey, edge.value) for edge in node.reads if edge.value not in held)


def _only_gathers(course: _Course) -> bool:
    """An op on a partial sum needs the reduction, and one on a slice is work that the ranks share."""
    starts = [parse_placement(word) for word in course.start]
    return all(start and not start.is_partial for start in starts) and all(
        end in (start, "R") for start, end in zip(course.start, course.end, strict=True)
    )


def _follows_along(survey: Survey, operand: str) -> bool:
    """DTensor slices a replicated operand by itself. A plain tensor would need that, and its gradient, done by hand."""
    if placements := survey.known.placements.get(operand):
        return set(placements) == {"R"}
    value = survey.known.value(operand)
    return value is not None and value.kind is ValueKind.SCALAR


def _ways_back(survey: Survey, moved: dict[str, Verdict]) -> dict[str, _WayBack]:
    """For each value that only ever gets back to where it was: one of its ways there."""
    ways: dict[str, _WayBack] = {}
    for name, first in reversed(moved.items()):
        found = [_way_through(survey, user.name, name, first, ways) for user in survey.users(name)]
        if found and all(found) and found[0]:
            ways[name] = found[0]
    return ways


def _way_through(survey: Survey, user: str, value: str, first: Verdict, ways: dict[str, _WayBack]) -> _WayBack | None:
    if (verdict := survey.verdicts.get(user)) is None:
        return ways[user]._replace(user=user) if user in ways else None
    start, end, shape = _course(first.moves[0])
    moves = [move for move in verdict.moves if verdict.moved_value(move) == value]
    is_back = len(moves) == 1 and _goes(verdict, moves[0], first, _Course(end, start, shape))
    return _WayBack(user, verdict, moves[0]) if is_back else None


def _course(move: Move) -> _Course:
    ndim = len(move.tensor.shape)
    return _Course(normalised(move.tensor.placements or (), ndim), normalised(move.target, ndim), move.tensor.shape)


def _goes(verdict: Verdict, move: Move, first: Verdict, course: _Course) -> bool:
    """Whether `move` takes `course`, on the mesh of `first`."""
    return _course(move) == course and not (verdict.mesh and first.mesh and not same_mesh(verdict.mesh, first.mesh))


def _finding(survey: Survey, first: Verdict, ways: dict[str, _WayBack]) -> Finding:
    name, there = first.node.name, first.moves[0]
    _, last, back = ways[name]
    trail = [name]
    while trail[-1] != last.node.name and len(trail) < _LONGEST_TRAIL:
        trail.append(ways[trail[-1]].user)
    between = [survey.graph.index.node(one) for one in trail[1:] if one != last.node.name]
    value, start, middle = first.moved_value(there), spelled(there.tensor.placements), spelled(there.target)
    wasted = [*transfers_of(survey, first), *transfers_of(survey, last, (back,))]
    evidence = [f"Wasted: the {described(transfer)}." for transfer in wasted]
    if ops := dict.fromkeys(op_name(node) for node in between if not _hands_on(node)):
        evidence.append(f"In between, {listed(ops)} would run as well on the shards.")
    return Finding(
        "undone-redistribution",
        Severity.WARNING,
        [name, last.node.name],
        f"{name} takes {value} from {start} to {middle}, and {last.node.name} takes it back.",
        evidence,
        f"Keep {value} as {start}.",
        [MarkedEdge(producer, user, middle) for producer, user in pairwise(trail)],
    )
