"""Another optimizer: its state, and the temporaries of its step, in place of the recorded ones."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

from msgspec.structs import replace

from fxlens.model.runs import Span
from planners.tools.plan.step import END, FOREVER, Block, CannotPredict, Effect, Step

_STEP_COUNT_BYTES = 4


class _Parameter(NamedTuple):
    block: Block
    shape: Sequence[int]


class Optimizer(NamedTuple):
    title: str
    constructor: str
    state: Callable[[_Parameter], int]
    temporaries: Callable[[list[_Parameter]], int] = lambda parameters: 0
    note: str | None = None


def _factored(parameter: _Parameter) -> int:
    """Adafactor keeps a mean of each row and of each column of a matrix."""
    size, shape = parameter.block.bytes, parameter.shape
    return (size // shape[-1] + size // shape[-2] if len(shape) > 1 else size) + _STEP_COUNT_BYTES


def _two_updates(parameters: list[_Parameter]) -> int:
    """A variable still holds one parameter's update while the next one's is made."""
    return max(map(sum, pairwise([0, *(parameter.block.bytes for parameter in parameters)])))


_LEARNS_DIFFERENTLY = "{} trains differently, and needs its own learning rate."
OPTIMIZERS = {
    "adamw-fused": Optimizer(
        "fused AdamW",
        "AdamW(model.parameters(), {}fused=True)",
        lambda parameter: 2 * parameter.block.bytes + _STEP_COUNT_BYTES,
    ),
    "adafactor": Optimizer(
        "Adafactor", "Adafactor(model.parameters(), foreach=False)", _factored, _two_updates, _LEARNS_DIFFERENTLY
    ),
    "sgd-momentum": Optimizer(
        "SGD with momentum",
        "SGD(model.parameters(), {}momentum=0.9, foreach=False)",
        lambda parameter: parameter.block.bytes,
        note=_LEARNS_DIFFERENTLY,
    ),
    "sgd": Optimizer(
        "plain SGD", "SGD(model.parameters(), {}foreach=False)", lambda parameter: 0, note=_LEARNS_DIFFERENTLY
    ),
}


def uses_adamw(step: Step) -> bool:
    return [record.type for record in step.run.optimizers] == ["torch.optim.adamw.AdamW"]


def other_optimizer(step: Step, blocks: list[Block], name: str) -> Effect:
    optimizer, spans = OPTIMIZERS[name], step.spans("optimizer")
    if not step.run.optimizers or not spans:
        raise CannotPredict("The run has no optimizer step. Record a whole step with `fxlens run --steps 2`.")
    if len(step.run.optimizers) > 1:
        raise CannotPredict(f"The run has {len(step.run.optimizers)} optimizers, and only a single one can be swapped.")
    if not (parameters := _trained(step, blocks, spans[-1])):
        raise CannotPredict("The run does not show which parameters its optimizer updates.")
    first = min((block.born for block in blocks if block.category == "optimizer"), default=spans[0].start)
    if first < spans[0].start and any(span.start <= first for span in step.spans("setup")):
        first = spans[0].start
    changed = [
        replace(block, bytes=0)
        if block.category == "optimizer"
        or (block.category == "temporaries" and step.phase_at(block.born) == "optimizer")
        else block
        for block in blocks
    ]
    changed += [Block(optimizer.state(one), first, FOREVER, "optimizer", one.block.module) for one in parameters]
    for span in spans:
        last = max(at for at in range(span.start, span.stop) if at == span.start or _reads_parameter(step, at))
        changed.append(Block(optimizer.temporaries(parameters), last, last + END / 2, "temporaries"))
    settings = step.run.optimizers[0].settings
    kept = ("lr", "eps", "weight_decay") if name == "adamw-fused" and uses_adamw(step) else ("lr",)
    arguments = "".join(f"{key}={settings[key]!r}, " for key in kept if settings.get(key) is not None)
    note = optimizer.note or (None if uses_adamw(step) else _LEARNS_DIFFERENTLY)
    notes = [note.format(optimizer.title[0].upper() + optimizer.title[1:])] if note else []
    lines = ["# In place of your optimizer; carry over its other settings and its parameter groups."]
    return Effect(changed, [*lines, f"optimizer = torch.optim.{optimizer.constructor.format(arguments)}"], notes=notes)


def _reads_parameter(step: Step, node: int) -> bool:
    return any(step.blocks[at].category == "parameters" for at in step.reads[node])


def _trained(step: Step, blocks: list[Block], span: Span) -> list[_Parameter]:
    """The parameters that the optimizer's step reads, in its order."""
    found: dict[int, _Parameter] = {}
    for at in range(span.start, span.stop):
        for edge in step.graph.nodes[at].reads:
            block = step.block_under(edge.value, at) if edge.keeps_alive else None
            if block is not None and block not in found and step.blocks[block].category == "parameters":
                shape = [size for size in step.values[edge.value].shape or () if isinstance(size, int)]
                if math.prod(shape):
                    found[block] = _Parameter(blocks[block], shape)
    return list(found.values())
