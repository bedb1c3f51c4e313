"""The memory and the cost of a recorded run with some changes made."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from fxlens.model.runs import Allocation, Span
from fxlens.wording import counted, listed
from planners.memory.runs import usage
from planners.memory.runs.holders import pattern_of
from planners.tools.plan.accumulation import accumulated
from planners.tools.plan.checkpointing import Checkpointer, modules_matching
from planners.tools.plan.compiled import with_memory_budget
from planners.tools.plan.loss import chunked_loss
from planners.tools.plan.optimizers import OPTIMIZERS, other_optimizer
from planners.tools.plan.precision import PRECISIONS, other_precision
from planners.tools.plan.sharding import sharded
from planners.tools.plan.step import Block, Effect, Step


@dataclass(frozen=True)
class Changes:
    checkpoint: tuple[str, ...] = ()
    """Module paths, of which none lies inside another."""
    loss_chunks: int | None = None
    optimizer: str | None = None
    """A key of `OPTIMIZERS`."""
    precision: str | None = None
    """A key of `PRECISIONS`."""
    accumulate: int | None = None
    """The number of micro-batches that each recorded batch is cut into."""
    shard: int | None = None
    activation_memory_budget: float | None = None

    @property
    def given(self) -> dict[str, Any]:
        return {name: setting for name, setting in vars(self).items() if setting not in (None, ())}

    def __bool__(self) -> bool:
        return bool(self.given)


@dataclass
class Plan:
    """A run with changes made, as predicted."""

    step: Step
    changes: Changes
    blocks: list[Block]
    lines: list[str]
    """The Python that makes the changes."""
    extra_flops: int | None
    """In one step, of products, convolutions and attention. None where the compiler decides."""
    estimates: list[str]
    """Why the peak is only an estimate, in clauses. It is empty for a peak that follows from the record."""
    notes: list[str]

    @cached_property
    def allocations(self) -> list[Allocation]:
        return self.step.allocations(self.blocks)

    @cached_property
    def peak(self) -> usage.Peak:
        return usage.peaks(self.allocations)[0]

    @cached_property
    def curve(self) -> usage.Curve:
        """Over the recorded nodes. What is computed again shows at the backward node that first needs it."""
        return usage.curves(self.allocations, len(self.step.graph.nodes))[self.step.device]

    @property
    def span(self) -> Span | None:
        return None if self.peak.node is None else self.step.span_at(self.peak.node)

    @property
    def title(self) -> str:
        return " + ".join(self.parts) or "no change"

    @property
    def parts(self) -> list[str]:
        """Each change in a few words."""
        changes = self.changes
        parts = [
            changes.checkpoint and f"checkpoint {modules_in_words(self.step, changes.checkpoint)}",
            changes.activation_memory_budget is not None
            and f"activation_memory_budget = {changes.activation_memory_budget:g}",
            changes.loss_chunks and f"the loss in {changes.loss_chunks} chunks",
            changes.accumulate and f"accumulate {changes.accumulate} micro-batches",
            changes.precision and PRECISIONS[changes.precision],
            changes.optimizer and OPTIMIZERS[changes.optimizer].title,
            changes.shard and f"shard over {changes.shard:,} ranks",
        ]
        return [part for part in parts if isinstance(part, str)]


def priced(step: Step, changes: Changes) -> Plan:
    """Raises `CannotPredict` for a change that does not apply to the run."""
    effects = list(_effects(step, changes))
    costs = [effect.extra_flops for effect in effects]
    lines = [line for effect in effects for line in effect.lines]
    imports = dict.fromkeys(line for line in lines if line.startswith(("import ", "from ")))
    estimates = [effect.estimate for effect in effects if effect.estimate]
    if changes.checkpoint and changes.precision == "autocast":
        estimates.append("the copies that autocast makes are counted as if no checkpoint dropped them")
    return Plan(
        step,
        changes,
        effects[-1].blocks if effects else step.blocks,
        [*imports, *(line for line in lines if line not in imports)],
        None if None in costs else sum(cost or 0 for cost in costs),
        estimates,
        [note for effect in effects for note in effect.notes],
    )


def _effects(step: Step, changes: Changes) -> Iterator[Effect]:
    """Changes of size come first, since the others derive the blocks that they add from the sizes that they find."""
    blocks = step.blocks
    ordered: list[tuple[Callable[[Step, list[Block], Any], Effect], object]] = [
        (other_precision, changes.precision),
        (accumulated, changes.accumulate),
        (chunked_loss, changes.loss_chunks),
        (other_optimizer, changes.optimizer),
        (with_memory_budget, changes.activation_memory_budget),
        (sharded, changes.shard),
    ]
    for change, setting in ordered:
        if setting is not None:
            yield (effect := change(step, blocks, setting))
            blocks = effect.blocks
    if changes.checkpoint:
        yield Checkpointer(step, blocks).effect(changes.checkpoint)


def module_globs(step: Step, modules: Sequence[str]) -> list[str]:
    """Names the modules with one glob for each kind that is complete, and with their paths otherwise."""
    return [glob for pattern, members, whole in _kinds(step, modules) for glob in ([pattern] if whole else members)]


def modules_in_words(step: Step, modules: Sequence[str]) -> str:
    """Such as `layers.*.mlp`, or `3 of layers.*`."""
    words = [
        pattern if whole else members[0] if len(members) == 1 else f"{len(members)} of {pattern}"
        for pattern, members, whole in _kinds(step, modules)
    ]
    return listed(words) if len(words) <= 3 else counted(len(modules), "module")


def _kinds(step: Step, modules: Sequence[str]) -> list[tuple[str, list[str], bool]]:
    """Groups modules whose paths differ only in their numbers, and says if the glob matches no other module."""
    groups: dict[str, list[str]] = {}
    for module in modules:
        groups.setdefault(pattern_of(module), []).append(module)
    return [
        (pattern, members, len(members) > 1 and set(modules_matching(step, pattern)) == set(members))
        for pattern, members in groups.items()
    ]
