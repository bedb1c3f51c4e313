from collections.abc import Iterator
from itertools import pairwise

from fxlens.model import Node
from fxlens.ops import op_name
from fxlens.placements import normalised
from planners.findings import Finding, MarkedEdge, Severity, rule
from planners.sharding.questions import Move
from planners.sharding.transfers import described, transfers_of
from planners.sharding.verdicts import Survey, Verdict, spelled
from planners.sharding.written import written_kind

_HANDS_ON = {"alias", "clone", "contiguous", "detach"}
_LONGEST_CHAIN = 16


@rule("undone-redistribution", Severity.WARNING)
def undone_redistribution(survey: Survey) -> Iterator[Finding]:
    """A tensor is redistributed and then put back as it was, and nothing uses it in between: gathered and sliced
    again, or sliced and gathered again.

    Why it matters: the collective buys nothing.

    Fix: drop both steps. With parallelize_module, give one module's output_layouts and the next one's
    input_layouts the placement that the tensor already has.
    """
    undone = set()
    for first in survey.verdicts.values():
        if len(first.moves) != 1 or first.contradictions or not _hands_on(first.node) or first.node.name in undone:
            continue
        there = first.moves[0]
        chain = _sole_users(survey, first.node)
        second = survey.verdicts.get(chain[-1].name) if len(chain) > 1 else None
        back = _move_back(second, chain[-2].name, there) if second else None
        if not (second and back and (there.communicates or back.communicates)):
            continue
        undone.add(second.node.name)
        start, middle = spelled(there.tensor.placements), spelled(there.target)
        wasted = [*transfers_of(survey, first), *transfers_of(survey, second, (back,))]
        names = [node.name for node in chain]
        yield Finding(
            "undone-redistribution",
            Severity.WARNING,
            [names[0], names[-1]],
            f"{names[0]} takes {first.moved_value(there)} from {start} to {middle}, and {names[-1]} takes it back.",
            [f"Wasted: the {described(transfer)}." for transfer in wasted],
            f"Keep {first.moved_value(there)} as {start}.",
            [MarkedEdge(producer, user, middle) for producer, user in pairwise(names)],
        )


def _hands_on(node: Node) -> bool:
    return written_kind(node) is not None or op_name(node) in _HANDS_ON


def _sole_users(survey: Survey, node: Node) -> list[Node]:
    """From `node`, through calls that change nothing, to the first that moves or computes something."""
    chain = [node]
    while len(chain) < _LONGEST_CHAIN and len(users := survey.users(chain[-1].name)) == 1:
        chain.append(user := users[0])
        verdict = survey.verdicts.get(user.name)
        if not _hands_on(user) or (verdict and verdict.moves):
            break
    return chain


def _move_back(verdict: Verdict, value: str, there: Move) -> Move | None:
    def course(move: Move) -> tuple[object, ...]:
        ndim = len(move.tensor.shape)
        return normalised(move.tensor.placements or (), ndim), normalised(move.target, ndim), move.tensor.shape

    start, middle, shape = course(there)
    moves = [move for move in verdict.moves if verdict.moved_value(move) == value]
    return moves[0] if len(moves) == 1 and course(moves[0]) == (middle, start, shape) else None
