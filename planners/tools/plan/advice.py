"""Which changes are worth offering for a run, and the cheapest checkpointing that meets a budget."""

import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

from fxlens.model import Graph
from fxlens.model.sizes import format_bytes
from planners.memory.budget import Status
from planners.memory.runs.holders import by_line, holder_in_words, pattern_of
from planners.memory.runs.profile import RunMemory, span_in_words
from planners.memory.runs.usage import alive_at_moment, categories_in_words
from planners.tools.plan.accumulation import batch_size
from planners.tools.plan.checkpointing import Checkpointer
from planners.tools.plan.optimizers import uses_adamw
from planners.tools.plan.pricing import Changes, Plan, priced
from planners.tools.plan.sharding import ranks_now
from planners.tools.plan.step import CannotPredict, Step

DEFAULT_SECONDS = 10.0
NEEDS_A_STEP = (
    "A plan needs a recorded step, which shows what autograd saved. Record one with `fxlens run --steps 2`, and add "
    "--fake if the job does not fit."
)
_LEAST_GAIN = 0.01
_HEADROOM = 0.0025
_HEADROOM_FOR_SCRATCH = 0.03
"""A convolution on the CPU takes scratch memory, which some records lack."""
_FRONTIER_POINTS = 7


def step_of(graph: Graph, memory: RunMemory | None) -> Step:
    """Raises `CannotPredict` unless the run is a recorded training step."""
    if graph.run is None or memory is None or graph.run.source != "steps":
        raise CannotPredict(NEEDS_A_STEP)
    step = Step(graph, memory)
    if not step.backward_of:
        raise CannotPredict(
            "The run has no backward pass, and plans are for training. If it ran out of memory before that pass, "
            "record it again with `fxlens run --steps 2 --fake`. If it is inference, make sure that it runs under "
            "`torch.no_grad()`."
        )
    return step


def unseen_bytes(step: Step) -> int:
    """What the allocator counted beyond the tensors, such as workspaces. A change is taken to leave it as it is."""
    figures = step.memory.allocator.get(step.device)
    return max((figures.allocated or 0) - step.memory.accelerator_peak.bytes, 0) if figures else 0


def status_of(plan: Plan, budget: int) -> Status:
    if plan.peak.bytes + unseen_bytes(plan.step) > budget:
        return "over"
    return "unknown" if plan.step.memory.caveat else "within"


class UsualChanges(NamedTuple):
    offers: list[Plan]
    """Those that lower the peak, the lowest peak first."""
    not_predicted: dict[str, str]
    """Why a change could not be priced, by its field of `Changes`. It may still lower the peak."""


def usual_changes(step: Step) -> UsualChanges:
    """Prices each usual change alone."""
    plans = []
    not_predicted: dict[str, str] = {}
    for changes in _usual(step):
        try:
            plans.append(priced(step, changes))
        except CannotPredict as error:
            not_predicted.setdefault(next(iter(changes.given)), str(error))
    before = step.memory.accelerator_peak.bytes
    lower = [plan for plan in plans if plan.peak.bytes <= before * (1 - _LEAST_GAIN)]
    return UsualChanges(sorted(lower, key=lambda plan: (plan.peak.bytes, plan.extra_flops or 0)), not_predicted)


def offers(step: Step) -> list[Plan]:
    return usual_changes(step).offers


def _usual(step: Step) -> Iterator[Changes]:
    safe, layers = set(Checkpointer(step, step.blocks).candidates()), set(step.layers)
    parts: dict[str, list[str]] = defaultdict(list)
    for path in step.calls:
        if path in safe and path.rpartition(".")[0] in layers:
            parts[pattern_of(path)].append(path)
    if every := tuple(path for path in step.layers if path in safe):
        yield Changes(checkpoint=every)
    largest = sorted(parts.values(), key=lambda paths: -sum(call.stop - call.start for call in step.calls[paths[0]]))
    yield from (Changes(checkpoint=tuple(paths)) for paths in largest[:4] if len(paths) > 1)
    yield from (Changes(activation_memory_budget=share) for share in (0.5, 0.2) if step.is_compiled)
    yield Changes(loss_chunks=8)
    size = batch_size(step) or 1
    divisors = [parts for parts in range(2, 17) if size % parts == 0]
    yield from (Changes(accumulate=parts) for parts in divisors[:2] or [2])
    yield from (Changes(precision=name) for name in ("autocast", "bf16"))
    yield from (Changes(optimizer=name) for name in ("adamw-fused" if uses_adamw(step) else "", "adafactor") if name)
    yield Changes(shard=max(8, 2 * ranks_now(step)))


@dataclass
class Fitting:
    """The answer to a budget."""

    plan: Plan
    """The cheapest checkpointing that fits, or else the one with the lowest peak."""
    status: Status
    proven: bool
    """The solver has shown that no other choice of modules is cheaper, or else that none has a lower peak."""
    headroom: float = 0
    """The share of the budget that the search left free."""


class Point(NamedTuple):
    """One choice of modules on the curve of peak against recomputation."""

    peak_bytes: int
    flops: int
    modules: list[str]
    budget: int
    """The smallest budget for which `Fitter.fit` gives it."""


class Fitter:
    """Chooses modules to checkpoint, on top of other changes."""

    def __init__(self, step: Step, others: Changes) -> None:
        from planners.tools.plan.solver import Solver  # OR-Tools is slow to import.

        self._step, self._others = step, replace(others, checkpoint=())
        self._base = priced(step, self._others)
        self._solver = Solver(Checkpointer(step, self._base.blocks))
        has_scratch = step.device == "cpu" and not step.run.counts_cpu_scratch and step.has_convolutions
        self._headroom = _HEADROOM_FOR_SCRATCH if has_scratch else _HEADROOM

    def fit(self, budget: int, seconds: float = DEFAULT_SECONDS) -> Fitting:
        step = self._step
        limit = budget - unseen_bytes(step)
        if self._base.peak.bytes <= limit:
            return Fitting(self._base, status_of(self._base, budget), True)
        roomy = int(limit * (1 - self._headroom))
        choice = self._solver.cheapest(max(roomy, 0), seconds / 2)
        if is_tight := choice is None:
            lowest = self._solver.lowest(seconds / 4)
            cheaper = self._solver.cheapest(lowest.peak_bytes, seconds / 4) or lowest
            choice = cheaper._replace(proven=lowest.proven and (cheaper.proven or cheaper.peak_bytes > limit))
        assert choice is not None
        plan = priced(step, replace(self._others, checkpoint=tuple(choice.modules)))
        status = status_of(plan, budget)
        if is_tight and status == "within":
            plan.notes.append("This leaves no room for memory that the record does not see.")
        return Fitting(plan, status, choice.proven, 0 if is_tight else self._headroom)

    def frontier(self, seconds: float = DEFAULT_SECONDS) -> list[Point]:
        """The cheapest choice at several peaks, from no checkpoint down to the lowest peak."""
        each = seconds / (_FRONTIER_POINTS + 1)
        high, low = self._base.peak.bytes, self._solver.lowest(each).peak_bytes
        limits = [low + (high - low) * at // _FRONTIER_POINTS for at in range(_FRONTIER_POINTS)] if low < high else []
        unseen, others = unseen_bytes(self._step), self._base.extra_flops or 0
        points: list[Point] = []
        for limit in limits:
            if (choice := self._solver.cheapest(limit, each)) and (
                not points or others + choice.flops < points[-1].flops
            ):
                budget = math.ceil((choice.peak_bytes + 1) / (1 - self._headroom)) + unseen
                points.append(Point(choice.peak_bytes, others + choice.flops, choice.modules, budget))
        return [Point(high, others, [], high + unseen), *reversed(points)]


def in_the_way(plan: Plan) -> list[str]:
    """Says in a few sentences what is alive at a plan's peak."""
    peak, step = plan.peak, plan.step
    where = f" in {span_in_words(plan.span)}" if plan.span else ""
    sentences = [f"The peak of {format_bytes(peak.bytes)}{where} holds {categories_in_words(peak.by_category)}."]
    alive = alive_at_moment(plan.allocations, peak.moment, step.device)
    passing = [made for made in alive if made.category in ("activations", "temporaries")]
    largest = [holder for holder in by_line(step.graph, passing) if holder.key and holder.bytes > peak.bytes / 10]
    return sentences + [f"Among them: {holder_in_words(holder)}" for holder in largest[:2]]


def best_changes(
    step: Step, budget: int, seconds: float = DEFAULT_SECONDS, most: int = 3, checkpointed: Plan | None = None
) -> list[Plan]:
    """The changes that meet a budget and disturb training least. Where none does, those that come closest.

    `checkpointed` is the best checkpointing for the budget, if the caller has it already.
    """
    checkpointed = checkpointed or Fitter(step, Changes()).fit(budget, seconds / 2).plan
    plans = [checkpointed, *(plan for plan in offers(step) if not plan.changes.checkpoint)]
    if status_of(checkpointed, budget) == "over":
        plans += _combinations(checkpointed, budget, seconds / 2)
    plans = [plan for plan in plans if plan.changes]
    fitting = [plan for plan in plans if status_of(plan, budget) != "over"]
    fitting.sort(key=lambda plan: (_disturbance(plan.changes), plan.extra_flops or 0, -plan.peak.bytes))
    by_kind: dict[frozenset[str], Plan] = {}
    for plan in fitting or sorted(plans, key=lambda plan: plan.peak.bytes):
        by_kind.setdefault(frozenset(plan.changes.given), plan)
    return list(by_kind.values())[:most]


def _combinations(lowest: Plan, budget: int, seconds: float) -> list[Plan]:
    """Adds one change after another to the checkpointing, the gentlest first, until the budget is met."""
    step, found = lowest.step, []
    usual = [changes for changes in _usual(step) if not changes.checkpoint and changes.precision != "autocast"]
    for changes in sorted(usual, key=_disturbance):
        with suppress(CannotPredict):
            wider = priced(step, replace(lowest.changes, **changes.given))
            if wider.peak.bytes <= lowest.peak.bytes * (1 - _LEAST_GAIN):
                lowest = wider
                if status_of(lowest, budget) != "over":
                    break
    if others := replace(lowest.changes, checkpoint=()):
        found.append(Fitter(step, others).fit(budget, seconds).plan)
    return found


def _disturbance(changes: Changes) -> int:
    """0 leaves the results as they are, 1 changes the loop, 2 the rounding or the hardware, and 3 what is learned."""
    if changes.precision == "bf16" or changes.optimizer not in (None, "adamw-fused"):
        return 3
    return 2 if changes.precision or changes.shard else 1 if changes.accumulate else 0
