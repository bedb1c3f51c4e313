import re
from collections.abc import Iterator
from enum import Enum, auto
from itertools import pairwise
from typing import NamedTuple

from fxlens.model import Node, ValueKind, references
from fxlens.model.placements import parse_placement
from fxlens.model.sharding import Placements
from fxlens.ops import effects, op_name
from fxlens.ops.kinds import is_wait, kind_of, needs_wait
from planners.facts.placements import oracle
from planners.facts.placements.meshes import numbered_groups
from planners.facts.placements.questions import Answer, Question
from planners.facts.placements.verdicts import Propagation, spelled
from planners.facts.placements.written import subject, written_kind
from planners.findings import Finding, MarkedEdge, Severity, rule

# That DTensor reduces before an op does not prove it nonlinear: it may only lack a strategy. So an op is blamed
# only if it is also pointwise or has one of these stems.
_NONLINEAR_STEMS = ("softmax", "norm", "max", "min", "sort", "topk", "var", "std", "attention", "mm", "logsumexp")
_HARMLESS = ("isnan", "isinf", "isfinite", "nan_to_num", "_to_copy", "backward", "lerp", "addc", "ldexp")
# These are linear, or only add an offset, although DTensor may reduce before them.
_AFFINE = {
    "add", "iadd", "sub", "subtract", "isub", "rsub", "clone", "contiguous", "positive", "mean", "cumsum", "where",
    "masked_fill", "dropout", "native_dropout", "tril", "triu", "roll", "deg2rad", "rad2deg", "_get_data_attr",
}  # fmt: skip
_NONLINEAR_NAMES = re.compile(
    r"(?<!nll)_loss$|entropy|softmax|^(arg(max|min|sort)|glu|prelu|hardswish|log_?sigmoid|(cum)?prod|median|kl_div)$"
)
"""Ops for which DTensor's answer does not show it."""
_REDUCTIONS = ("all-reduce", "reduce-scatter")
_LONGEST_TRAIL = 12


class _Term(NamedTuple):
    """A plain tensor that holds one rank's term of a sum."""

    whole: str
    """The DTensor that it was taken from."""
    mesh_dims: tuple[int, ...]
    before: str
    """The value that it was computed from."""


class _Use(Enum):
    """What an op does with a term."""

    CARRIED = auto()
    """Its result is a term too."""
    DROPPED = auto()
    """Its result is not a term, but the term's other users still count."""
    SETTLED = auto()
    """It may have reduced the term in place, so nothing after it is blamed."""
    MISUSED = auto()


@rule("unreduced-partial", Severity.ERROR, order=4)
def unreduced_partial(propagation: Propagation) -> Iterator[Finding]:
    """to_local() is called on a partial sum, and the result reaches a nonlinear op, or is wrapped again as if it were
    the full value, before it has been reduced over that mesh dimension.

    Why it matters: tanh(a) + tanh(b) is not tanh(a + b). Nothing raises; the model just learns something else.

    Fix: redistribute to Replicate or Shard before to_local(), or all-reduce the local tensor first.
    """
    if not any(_summed_dims(placements) for placements in set(propagation.known.placements.values())):
        return
    terms: dict[str, _Term] = {}
    settled: set[str] = set()
    for node in propagation.graph.nodes:
        kind, source = written_kind(node), subject(node) if node.args else None
        if kind == "to_local" and source and (dims := _unreduced_dims(propagation, source)):
            terms[node.name] = _Term(source, dims, source)
        held = [edge.value for edge in node.reads if edge.value in terms and terms[edge.value].whole not in settled]
        if not held or not node.outputs or node.outputs[0].kind is ValueKind.SCALAR:
            continue
        term = terms[held[0]]
        if propagation.known.note_query(node):
            continue
        if left := _left_by_reduction(propagation, node, term):
            terms[node.name] = term._replace(mesh_dims=left, before=held[0])
            continue
        use = _wrapped(propagation, node, term) if kind == "from_local" else _use(propagation, node, held)
        if use is _Use.CARRIED:
            terms[node.name] = term._replace(before=held[0])
        elif use is not _Use.DROPPED:
            settled.add(term.whole)
        if use is _Use.MISUSED:
            yield _finding(propagation, node, held[0], terms)


def _summed_dims(placements: Placements) -> list[int]:
    parsed = enumerate(map(parse_placement, placements))
    return [dim for dim, placement in parsed if placement and placement.reduction in ("sum", "avg")]


def _unreduced_dims(propagation: Propagation, name: str) -> tuple[int, ...]:
    placements = propagation.known.placements.get(name, ())
    mesh = propagation.meshes.of(propagation.known.value(name), len(placements))
    return tuple(dim for dim in _summed_dims(placements) if mesh is None or mesh.shape[dim] > 1)


def _is_functional(node: Node) -> bool:
    """Whether the node communicates and leaves its input as it was."""
    if not needs_wait(node.target):
        return False
    found = effects(node)
    return found is None or set(found.writes).isdisjoint(references(node.args[:1]))


def _left_by_reduction(propagation: Propagation, node: Node, term: _Term) -> tuple[int, ...]:
    """Returns the mesh dimensions that a reduction leaves unsummed, if its group is known to span another.

    Where the mesh does not record its groups, only rank 0's numbers are trusted: those of other ranks also occur,
    with another meaning, where this mesh is a slice of a larger one.
    """
    if kind_of(node.target).collective not in _REDUCTIONS or not _is_functional(node):
        return ()
    mesh = propagation.meshes.of(propagation.known.value(term.whole), len(propagation.known.placements[term.whole]))
    if mesh is None or len(mesh.shape) < 2 or min(mesh.shape) < 2:
        return ()
    groups = mesh.groups or (() if propagation.graph.rank else numbered_groups(mesh))
    group = node.kwargs.get("group_name", node.args[-1] if node.args else None)
    spanned = next((dim for dim, name in enumerate(groups) if name == group), None)
    return () if spanned is None else tuple(dim for dim in term.mesh_dims if dim != spanned)


def _wrapped(propagation: Propagation, node: Node, term: _Term) -> _Use:
    placements = propagation.known.placements.get(node.name, ())
    if len(placements) != len(propagation.known.placements[term.whole]):
        return _Use.DROPPED
    # Stacking the terms as shards, to sum them later, is sound.
    return _Use.MISUSED if any(placements[dim] == "R" for dim in term.mesh_dims) else _Use.DROPPED


def _use(propagation: Propagation, node: Node, held: list[str]) -> _Use:
    name = op_name(node)
    if _NONLINEAR_NAMES.search(name) and "backward" not in name:
        return _Use.MISUSED
    if name.removesuffix("_") in _AFFINE or (name == "getitem" and propagation.known.tensor(held[0]) is None):
        return _Use.CARRIED
    if name == "copy_":
        return _Use.SETTLED if subject(node) in held else _Use.DROPPED
    if is_wait(node.target):
        return _Use.CARRIED
    if "out" in node.kwargs or _is_functional(node):
        return _Use.DROPPED
    return _use_by_dtensor(propagation, node, held)


def _use_by_dtensor(propagation: Propagation, node: Node, held: list[str]) -> _Use:
    """Asks what the op would do if the terms were still partial DTensors."""
    name = op_name(node)
    if (resolved := propagation.known.of_node(node)) is None:
        return _Use.SETTLED
    operands = {
        value: operand._replace(placements=("P(sum)",) if value.partition("[")[0] in held else ("R",))
        for value, operand in resolved[1].items()
    }
    question = Question(resolved[0], operands, (2,))
    answer = oracle.ask(question)
    if answer.refusal:
        return _Use.MISUSED if _is_nonlinear_in_place(question) else _Use.SETTLED
    if answer.communicates:
        if all(move.op.rpartition(".")[2] in _AFFINE for move in answer.moves if move.communicates):
            return _Use.CARRIED
        return _Use.MISUSED if _is_nonlinear(answer) else _Use.DROPPED
    still_partial = any(result and _summed_dims(result.placements or ()) for result in answer.results)
    return (
        _Use.CARRIED if still_partial and not name.endswith("_like") and not name.startswith("new_") else _Use.DROPPED
    )


def _is_nonlinear(answer: Answer) -> bool:
    move = next(move for move in answer.moves if move.communicates)
    if any(word in move.op for word in _HARMLESS):
        return False
    return move.pointwise or any(stem in move.op for stem in _NONLINEAR_STEMS)


def _is_nonlinear_in_place(question: Question) -> bool:
    """Whether an in-place op is nonlinear.

    DTensor refuses `relu_` of a partial, so the op that makes a copy is asked about.
    """
    node = question.node
    kwargs = {key: arg for key, arg in node.kwargs.items() if key != "inplace"}
    copying = Node(node.name, node.op, node.target.replace("_.", ".").removesuffix("_"), node.args, kwargs)
    answer = oracle.ask(question._replace(node=copying))
    return answer.communicates and _is_nonlinear(answer)


def _finding(propagation: Propagation, node: Node, held: str, terms: dict[str, _Term]) -> Finding:
    term = terms[held]
    trail = [node.name, held]
    while trail[-1] in terms and len(trail) < _LONGEST_TRAIL:
        trail.append(terms[trail[-1]].before)
    trail.reverse()
    placements = propagation.known.placements[term.whole]
    mesh = propagation.meshes.of(propagation.known.value(term.whole), len(placements))
    over = " and ".join(mesh.dim_name(dim) if mesh else f"mesh dimension {dim}" for dim in term.mesh_dims)
    use = "wraps as replicated" if written_kind(node) else f"applies {op_name(node)} to"
    evidence = [f"{term.whole} is {spelled(placements)}.", f"The term passes through {' → '.join(trail)}."]
    basis = "" if mesh and mesh.groups else ", if the groups are numbered as init_device_mesh numbers them"
    evidence += [
        f"{name} reduces over another mesh dimension{basis}."
        for name in trail
        if name in terms and kind_of(propagation.graph.index.node(name).target).collective in _REDUCTIONS
    ]
    return Finding.at(
        [node.name],
        f"{node.name} {use} one rank's term of {term.whole}, which was never summed over {over}.",
        evidence,
        f"Redistribute {term.whole} to Replicate or Shard over {over} before to_local().",
        [
            MarkedEdge(producer, user, spelled(placements) if producer == term.whole else "unreduced")
            for producer, user in pairwise(trail)
        ],
    )
