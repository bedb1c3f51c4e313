from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from fxlens.model import Node, ValueKind
from fxlens.model.sharding import Placements
from fxlens.ops import op_name
from fxlens.placements import parse_placement
from planners.findings import Finding, MarkedEdge, Severity, rule
from planners.sharding import oracle
from planners.sharding.questions import Answer, Question
from planners.sharding.verdicts import Survey, spelled
from planners.sharding.written import subject, written_kind

# That DTensor reduces before an op does not prove it nonlinear: it may only lack a strategy. So an op is blamed
# only if it is also pointwise or has one of these stems.
_NONLINEAR_STEMS = ("softmax", "norm", "max", "min", "sort", "topk", "var", "std", "attention", "mm", "logsumexp")
_HARMLESS = ("where", "masked_fill", "isnan", "isinf", "isfinite", "nan_to_num", "dropout", "_to_copy", "backward")
_OFFSETS = {"add", "add_", "iadd", "sub", "sub_", "isub", "rsub"}
_LONGEST_TRAIL = 12


class _Share(NamedTuple):
    """A plain tensor that holds one rank's term of a sum."""

    whole: str
    """The DTensor that it was taken from."""
    mesh_dims: tuple[int, ...]
    before: str
    """The value that it was computed from."""


@rule("unreduced-partial", Severity.ERROR)
def unreduced_partial(survey: Survey) -> Iterator[Finding]:
    """One rank's term of a partial sum is taken out with to_local(), and reaches a nonlinear op, or is wrapped as a
    whole value, before any reduction.

    Why it matters: tanh(a) + tanh(b) is not tanh(a + b). Nothing raises; the model just learns something else.

    Fix: redistribute to Replicate or Shard before to_local(), or all-reduce the local tensor first.
    """
    if not any(_summed_dims(placements) for placements in set(survey.known.placements.values())):
        return
    shares: dict[str, _Share] = {}
    settled: set[str] = set()
    for node in survey.graph.nodes:
        kind, source = written_kind(node), subject(node) if node.args else None
        if kind == "to_local" and source and (dims := _unreduced_dims(survey, source)):
            shares[node.name] = _Share(source, dims, source)
        held = [edge.value for edge in node.reads if edge.value in shares and shares[edge.value].whole not in settled]
        if not held or not node.outputs or node.outputs[0].kind is ValueKind.SCALAR:
            continue
        share = shares[held[0]]
        if survey.known.note_query(node):
            continue
        fate = _wrapped(survey, node, share) if kind == "from_local" else _fate(survey, node, held)
        if fate == "carried":
            shares[node.name] = share._replace(before=held[0])
        elif fate != "dropped":
            settled.add(share.whole)
        if fate == "misused":
            yield _finding(survey, node, held[0], shares)


def _summed_dims(placements: Placements) -> list[int]:
    parsed = enumerate(map(parse_placement, placements))
    return [dim for dim, placement in parsed if placement and placement.reduction in ("sum", "avg")]


def _unreduced_dims(survey: Survey, name: str) -> tuple[int, ...]:
    placements = survey.known.placements.get(name, ())
    mesh = survey.meshes.of(survey.known.value(name), len(placements))
    return tuple(dim for dim in _summed_dims(placements) if mesh is None or mesh.shape[dim] > 1)


def _wrapped(survey: Survey, node: Node, share: _Share) -> str:
    placements = survey.known.placements.get(node.name, ())
    if len(placements) != len(survey.known.placements[share.whole]):
        return "dropped"
    # Stacking the terms as shards, to sum them later, is sound.
    return "misused" if any(placements[dim] == "R" for dim in share.mesh_dims) else "dropped"


def _fate(survey: Survey, node: Node, held: list[str]) -> str:
    """carried on, misused, dropped from our sight, or perhaps reduced in place."""
    name = op_name(node)
    if name in _OFFSETS or (name == "getitem" and survey.known.tensor(held[0]) is None):
        return "carried"
    if name == "copy_":
        return "overwritten" if subject(node) in held else "dropped"
    if node.target.startswith("_c10d_functional") and "_" not in (name[-1], name[0]):
        return "dropped"
    if (resolved := survey.known.of_node(node)) is None:
        return "unknown"
    operands = {
        value: operand._replace(placements=("P(sum)",) if value.partition("[")[0] in held else ("R",))
        for value, operand in resolved[1].items()
    }
    question = Question(resolved[0], operands, (2,))
    answer = oracle.ask(question)
    if answer.refusal:
        return "misused" if _is_nonlinear_in_place(question) else "unknown"
    if answer.communicates:
        return "misused" if _is_nonlinear(answer) else "dropped"
    still_partial = any(result and _summed_dims(result.placements or ()) for result in answer.results)
    return "carried" if still_partial and not name.endswith("_like") and not name.startswith("new_") else "dropped"


def _is_nonlinear(answer: Answer) -> bool:
    move = next(move for move in answer.moves if move.communicates)
    if any(word in move.op for word in _HARMLESS):
        return False
    return move.pointwise or any(stem in move.op for stem in _NONLINEAR_STEMS)


def _is_nonlinear_in_place(question: Question) -> bool:
    """DTensor refuses `relu_` of a partial, so the op that makes a copy is asked about."""
    node = question.node
    kwargs = {key: arg for key, arg in node.kwargs.items() if key != "inplace"}
    copying = Node(node.name, node.op, node.target.replace("_.", ".").removesuffix("_"), node.args, kwargs)
    answer = oracle.ask(question._replace(node=copying))
    return answer.communicates and _is_nonlinear(answer)


def _finding(survey: Survey, node: Node, held: str, shares: dict[str, _Share]) -> Finding:
    share = shares[held]
    trail = [node.name, held]
    while trail[-1] in shares and len(trail) < _LONGEST_TRAIL:
        trail.append(shares[trail[-1]].before)
    trail.reverse()
    placements = survey.known.placements[share.whole]
    mesh = survey.meshes.of(survey.known.value(share.whole), len(placements))
    over = " and ".join(mesh.dim_name(dim) if mesh else f"mesh dimension {dim}" for dim in share.mesh_dims)
    use = "wraps as replicated" if written_kind(node) else f"applies {op_name(node)} to"
    return Finding(
        "unreduced-partial",
        Severity.ERROR,
        [node.name],
        f"{node.name} {use} one rank's term of {share.whole}, which was never summed over {over}.",
        [f"{share.whole} is {spelled(placements)}.", f"The term's way: {' → '.join(trail)}."],
        f"Redistribute {share.whole} to Replicate or Shard over {over} before to_local().",
        [
            MarkedEdge(producer, user, spelled(placements) if producer == share.whole else "unreduced")
            for producer, user in pairwise(trail)
        ],
    )
