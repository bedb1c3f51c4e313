from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from msgspec.structs import replace

from fxlens.model import Node, ValueKind
from fxlens.model.placements import normalised, parse_placement
from fxlens.model.sharding import Placements
from fxlens.ops import effects, op_name
from fxlens.ops.groups import IDENTITIES
from fxlens.ops.kinds import is_random
from fxlens.wording import listed
from planners.facts.placements.meshes import same_mesh
from planners.facts.placements.questions import Move
from planners.facts.placements.verdicts import Propagation, Verdict, spelled
from planners.facts.placements.written import written_kind
from planners.findings import Finding, MarkedEdge, Severity, rule
from planners.sharding.transfers import described, transfers_of

_AUGMENTED = {f"operator.i{name}": f"operator.{name}" for name in ("add", "sub", "mul", "truediv", "pow")}
_LONGEST_TRAIL = 32


def is_elementwise(node: Node) -> bool:
    """Whether an op works element by element. Casts and in-place ops count, and random ops do not."""
    if "out" in node.kwargs or (found := effects(node)) is None:
        return False
    if is_random(op_name(node)):  # PyTorch counts some as pointwise, but what they draw turns on the tensor's shape.
        return any(found.aliases) and op_name(node).endswith("dropout") and not found.writes  # Not training.
    if found.writes:
        target = _AUGMENTED.get(node.target) or node.target.replace("_.", ".").removesuffix("_")
        found = effects(replace(node, target=target, args=node.args[:1], kwargs={}))
    return found is not None and (found.pointwise or found.condition == "same type")


class _Course(NamedTuple):
    start: Placements
    end: Placements
    shape: tuple[int, ...]


class _WayBack(NamedTuple):
    user: str
    """The next node on the way."""
    last: Verdict
    move: Move


@rule("undone-redistribution", Severity.WARNING, order=7)
def undone_redistribution(propagation: Propagation) -> Iterator[Finding]:
    """A tensor is gathered and then sliced again, or sliced and then gathered again. The only ops in between, if any,
    are elementwise and would work just as well without the change.

    Why it matters: the collective buys nothing.

    Fix: drop both steps. With parallelize_module, give one module's output_layouts and the next one's
    input_layouts the placement that the tensor already has.
    """
    moved = _moved_values(propagation)
    ways = _ways_back(propagation, moved)
    undone = set()
    for name, first in moved.items():
        if name != first.node.name or name in undone or (way := ways.get(name)) is None:
            continue
        if first.communicates or way.move.communicates:
            undone.add(way.last.node.name)
            yield _finding(propagation, first, ways)


def _moved_values(propagation: Propagation) -> dict[str, Verdict]:
    """Maps each value that could have been had without a redistribution to that redistribution, in graph order."""
    moved: dict[str, Verdict] = {}
    for node in propagation.graph.nodes if propagation.verdicts else ():
        if (verdict := propagation.verdicts.get(node.name)) is not None:
            if len(verdict.moves) == 1 and not verdict.contradictions and _hands_on(node):
                moved[node.name] = verdict
        elif (held := [edge.value for edge in node.reads if edge.value in moved]) and node.outputs:
            first = moved[held[0]]
            alike = all(_goes(moved[name], moved[name].moves[0], first, _course(first.moves[0])) for name in held)
            if alike and _carries(propagation, node, held, _course(first.moves[0])):
                moved[node.name] = first
    return moved


def _hands_on(node: Node) -> bool:
    return written_kind(node) is not None or op_name(node) in IDENTITIES


def _carries(propagation: Propagation, node: Node, held: list[str], course: _Course) -> bool:
    """Whether `node` would do the same had the values in `held` stayed as they were."""
    placements = propagation.known.placements.get(node.name)
    if placements and normalised(placements, len(course.shape)) != course.end:
        return False
    if _hands_on(node):
        return True
    if not _only_gathers(course) or not is_elementwise(node) or node.name in propagation.skipped:
        return False
    result, sources = node.outputs[0], [propagation.known.value(name) for name in held]
    if result.shape is None or any(one is None or one.shape != result.shape for one in sources):
        return False
    # What is written in place has other users, which the way from a second operand does not pass.
    if (found := effects(node)) and found.writes and list(found.writes) != held:
        return False
    return all(_follows_along(propagation, edge.value) for edge in node.reads if edge.value not in held)


def _only_gathers(course: _Course) -> bool:
    """Whether a redistribution only gathers.

    An op on a partial sum needs the reduction, and one on a slice is work that the ranks share.
    """
    starts = [parse_placement(word) for word in course.start]
    return all(start and not start.is_partial for start in starts) and all(
        end in (start, "R") for start, end in zip(course.start, course.end, strict=True)
    )


def _follows_along(propagation: Propagation, operand: str) -> bool:
    """Whether another operand adapts to a shard by itself.

    DTensor slices a replicated operand by itself. A plain tensor would need that, and its gradient, done by hand.
    """
    if placements := propagation.known.placements.get(operand):
        return set(placements) == {"R"}
    value = propagation.known.value(operand)
    return value is not None and value.kind is ValueKind.SCALAR


def _ways_back(propagation: Propagation, moved: dict[str, Verdict]) -> dict[str, _WayBack]:
    """Maps each value that is only ever moved back to its old placements to one such path."""
    ways: dict[str, _WayBack] = {}
    for name, first in reversed(moved.items()):
        found = [_way_through(propagation, user.name, name, first, ways) for user in propagation.users(name)]
        if found and all(found) and found[0]:
            ways[name] = found[0]
    return ways


def _way_through(
    propagation: Propagation, user: str, value: str, first: Verdict, ways: dict[str, _WayBack]
) -> _WayBack | None:
    if (verdict := propagation.verdicts.get(user)) is None:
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


def _finding(propagation: Propagation, first: Verdict, ways: dict[str, _WayBack]) -> Finding:
    name, there = first.node.name, first.moves[0]
    _, last, back = ways[name]
    trail = [name]
    while trail[-1] != last.node.name and len(trail) < _LONGEST_TRAIL:
        trail.append(ways[trail[-1]].user)
    between = [propagation.graph.index.node(one) for one in trail[1:] if one != last.node.name]
    value, start, middle = first.moved_value(there), spelled(there.tensor.placements), spelled(there.target)
    wasted = [*transfers_of(propagation, first), *transfers_of(propagation, last, (back,))]
    evidence = [f"Wasted: the {described(transfer)}." for transfer in wasted]
    if ops := dict.fromkeys(op_name(node) for node in between if not _hands_on(node)):
        evidence.append(f"In between, {listed(ops)} would run as well on the shards.")
    return Finding.at(
        [name, last.node.name],
        f"{name} takes {value} from {start} to {middle}, and {last.node.name} takes it back.",
        evidence,
        f"Keep {value} as {start}.",
        [MarkedEdge(producer, user, middle) for producer, user in pairwise(trail)],
    )
