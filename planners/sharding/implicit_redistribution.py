from collections.abc import Iterator

from fxlens.model.sizes import format_bytes
from fxlens.ops import op_name
from fxlens.wording import with_article
from planners.facts.placements.verdicts import Propagation, spelled
from planners.findings import Finding, Severity, rule
from planners.sharding.transfers import described, transfers_of

_LOSSES = ("cross_entropy", "log_softmax", "_log_softmax", "nll_loss")
_LOSS_PARALLEL = (
    "Under loss_parallel(), a few small all-reduces run in its place. Only the AOT graph shows that, "
    "and a capture has it."
)


@rule("implicit-redistribution", Severity.WARNING, order=6)
def implicit_redistribution(propagation: Propagation) -> Iterator[Finding]:
    """An op's inputs fit none of its strategies, so DTensor runs a collective that nobody wrote: a softmax over a
    sharded dimension, a relu of a partial sum, S(0) + S(1).

    Why it matters: the result is right, but the collective blocks, shows in no source line, and is repeated for
    every op that needs it.

    Fix: shard another dimension, or redistribute once, where the tensor is smallest, and reuse the result.
    """
    for verdict in propagation.verdicts.values():
        if verdict.cause != "implicit" or verdict.contradictions or not verdict.communicates:
            continue
        name = verdict.node.name
        transfers = list(transfers_of(propagation, verdict))
        moves = [move for move in verdict.moves if move.communicates]
        moved = {value: move for move in moves if (value := verdict.moved_value(move))}
        kinds = " and ".join(map(with_article, dict.fromkeys(one.collective for one in transfers)))
        sent = [one.sent_bytes for one in transfers if one.sent_bytes is not None]
        cost = f": {format_bytes(sum(sent))} sent by each rank" if len(sent) == len(transfers) else ""
        tensors = " and ".join(moved) or "an intermediate result"
        yield Finding.at(
            [name],
            f"{name} forces {kinds} of {tensors} that nobody wrote{cost}.",
            [f"{move.op} needs {spelled(move.target)}, but gets {spelled(move.tensor.placements)}." for move in moves]
            + [f"It runs {with_article(described(one))}." for one in transfers]
            + ([_LOSS_PARALLEL] if op_name(verdict.node) in _LOSSES else []),
            f"Shard {tensors} so that {name} can take it as it is, or write the redistribution and reuse its result.",
            [
                propagation.edge(value, name, f"{spelled(move.tensor.placements)} → {spelled(move.target)}")
                for value, move in moved.items()
            ],
            cause=",".join([*dict.fromkeys(one.collective for one in transfers), *moved]),
        )
