"""Which collective a change of placement takes, and how many bytes it moves."""

import math
from collections.abc import Iterator

from fxlens.model.placements import largest_shard, parse_placement
from fxlens.model.sizes import ITEM_BYTES
from planners.facts.placements.questions import Move, Step


def step_between(mesh_dim: int, source: str, target: str, ranks: int) -> Step:
    before, after = parse_placement(source), parse_placement(target)
    collective = None
    if before and after and ranks > 1 and str(before) != str(after):
        if before.is_partial and not after.is_partial:
            collective = "reduce-scatter" if after.kind == "shard" else "all-reduce"
        elif before.dim is not None:
            collective = "all-to-all" if before.kind == after.kind == "shard" else "all-gather"
    return Step(mesh_dim, source, target, collective)


def bytes_sent(collective: str, input_bytes: int, ranks: int) -> int | None:
    """Returns the bytes that each rank sends: around a ring, or directly for an all-to-all."""
    return {
        "all-gather": input_bytes * (ranks - 1),
        "all-reduce": 2 * input_bytes * (ranks - 1) // ranks,
        "reduce-scatter": input_bytes * (ranks - 1) // ranks,
        "all-to-all": input_bytes * (ranks - 1) // ranks,
    }.get(collective)


def collective_inputs(move: Move, mesh: tuple[int, ...]) -> Iterator[tuple[Step, int | None]]:
    """Yields each collective of a move, with the bytes that the first rank hands to it, padding included."""
    current = list(move.tensor.placements or ())
    for step in move.steps:
        shard = largest_shard(move.tensor.shape, tuple(current), mesh)
        current[step.mesh_dim] = step.target
        if step.collective is None:
            continue
        if shard is None or move.tensor.dtype not in ITEM_BYTES:
            yield step, None
            continue
        sizes, target = list(shard), parse_placement(step.target)
        if step.collective in ("reduce-scatter", "all-to-all") and target and target.dim is not None:
            sizes[target.dim] += -sizes[target.dim] % mesh[step.mesh_dim]
        yield step, math.prod(sizes) * ITEM_BYTES[move.tensor.dtype]
