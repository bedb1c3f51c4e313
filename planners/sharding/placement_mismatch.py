from collections.abc import Iterator

from fxlens.model.placements import parse_placement
from fxlens.ops import op_name
from planners.facts.placements.oracle import move_to
from planners.facts.placements.verdicts import Contradiction, Propagation, Verdict, spelled
from planners.findings import Finding, MarkedEdge, Severity, rule
from planners.sharding.transfers import described, transfers_of


@rule("placement-mismatch", Severity.ERROR, order=3)
def placement_mismatch(propagation: Propagation) -> Iterator[Finding]:
    """A node's recorded placements cannot follow from those of its inputs, by DTensor's own strategies. If you set
    the inputs' placements yourself, the finding means that DTensor refuses to run the op.

    Why it matters: later ops trust the record. If S(1) @ S(0) is recorded as R, each rank goes on with its own
    partial sum as if it were the whole, and nothing raises.

    Fix: put back the redistribution that was dropped, or have the pass that rewrote the node propagate its
    placements again.
    """
    for verdict in propagation.verdicts.values():
        name = verdict.node.name
        edges = [propagation.edge(value, name, spelled(one.placements)) for value, one in verdict.operands.items()]
        evidence = [
            f"{value} is {one.dtype}{list(one.shape)}, {spelled(one.placements)}."
            for value, one in verdict.operands.items()
        ]
        if verdict.refusal:
            message = f"DTensor cannot run {_call(verdict)}."
            fix = f"Redistribute before {name}, or give the inputs other placements."
            yield Finding.at([name], message, [*evidence, verdict.refusal], fix, edges, cause="refused")
        for wrong in verdict.contradictions:
            label = f"{spelled(wrong.recorded)}, not {spelled(wrong.expected)}"
            yield Finding.at(
                [wrong.node],
                f"{wrong.node} is recorded as {spelled(wrong.recorded)}, but {_expectation(verdict, wrong)}.",
                [*evidence, *_lacking(propagation, verdict, wrong)],
                _fix(wrong),
                edges + [MarkedEdge(wrong.node, user.name, label) for user in propagation.users(wrong.node)],
                cause=f"expected {spelled(wrong.expected)}",
            )


def _lacking(propagation: Propagation, verdict: Verdict, wrong: Contradiction) -> Iterator[str]:
    """Prices the collectives that would make the record true."""
    tensor, width = propagation.known.tensor(wrong.node), len(wrong.expected)
    mesh = verdict.mesh or propagation.meshes.of(propagation.known.value(wrong.node), width)
    if tensor is None or width != len(wrong.recorded) or (mesh and len(mesh.shape) != width):
        return
    tensor = tensor._replace(placements=wrong.expected)
    move = move_to(tensor, wrong.recorded, mesh.shape if mesh else (2,) * width)
    for transfer in transfers_of(propagation, verdict._replace(operands={wrong.node: tensor}, mesh=mesh), (move,)):
        yield f"The graph lacks the {described(transfer)}."


def _call(verdict: Verdict) -> str:
    inputs = " and ".join(spelled(one.placements) for one in list(verdict.operands.values())[:4])
    return f"{op_name(verdict.node)} of {inputs}"


def _expectation(verdict: Verdict, wrong: Contradiction) -> str:
    expected = spelled(wrong.expected)
    if verdict.by_users:
        return f"the edges to its users say {expected}"
    if verdict.cause == "written":
        return f"its arguments ask for {expected}"
    if verdict.cause == "implicit" and verdict.communicates:
        return f"no strategy gives that for {_call(verdict)}; DTensor would communicate and give {expected}"
    return f"{_call(verdict)} gives {expected}"


def _fix(wrong: Contradiction) -> str:
    pairs = zip(map(parse_placement, wrong.expected), map(parse_placement, wrong.recorded), strict=False)
    unreduced = any(due and said and due.is_partial and not said.is_partial for due, said in pairs)
    missing = "The reduction is missing: record" if unreduced else "Record"
    return f"{missing} {wrong.node} as {spelled(wrong.expected)}, then redistribute it to what its users need."
