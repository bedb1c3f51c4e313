"""`plan` as a function."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from fxlens.errors import Unreadable
from fxlens.model import Bundle
from fxlens.wording import listed
from planners.memory.runs.profile import leading_runs, run_memory
from planners.tools.plan import advice
from planners.tools.plan.advice import DEFAULT_SECONDS, Fitter, Fitting
from planners.tools.plan.checkpointing import matching
from planners.tools.plan.optimizers import OPTIMIZERS
from planners.tools.plan.precision import PRECISIONS
from planners.tools.plan.pricing import Changes, Plan, priced
from planners.tools.plan.step import CannotPredict, Step
from viewer.api.inputs import Input, bundle_of, name_of
from viewer.text import printable
from viewer.text.parsing import check_time_limit, parse_budget


@dataclass
class Planned:
    plan: Plan
    """The run with the changes that were asked for, and with the checkpointing that a budget chose."""
    budget: int | None = None
    fitting: Fitting | None = None
    """Set if the solver chose the modules."""
    others: list[Plan] = field(default_factory=list)
    """If no change was asked for: the usual ones, or with a budget the best other ways to meet it."""
    not_predicted: dict[str, str] = field(default_factory=dict)
    """Without a change or a budget: why each of the usual changes that could not be priced is missing."""

    @property
    def peak_bytes_before(self) -> int:
        return self.plan.step.memory.accelerator_peak.bytes

    @property
    def peak_bytes(self) -> int:
        return self.plan.peak.bytes

    @property
    def checkpoint(self) -> list[str]:
        return list(self.plan.changes.checkpoint)

    @property
    def extra_flops(self) -> int | None:
        return self.plan.extra_flops

    @property
    def fits(self) -> bool | None:
        """None without a budget. A lower bound that is under the budget is not known to fit."""
        return None if self.budget is None else advice.status_of(self.plan, self.budget) == "within"

    def as_python(self) -> str:
        """Returns the lines to paste after the model is built. They call it `model`."""
        return "".join(f"{line}\n" for line in self.plan.lines)


def plan(
    upload: Input,
    *,
    checkpoint: str | Iterable[str] = (),
    max_peak: int | str | None = None,
    loss_chunks: int | None = None,
    optimizer: str | None = None,
    precision: str | None = None,
    accumulate: int | None = None,
    shard: int | None = None,
    activation_memory_budget: float | None = None,
    rank: int | None = None,
    time_limit: float = DEFAULT_SECONDS,
) -> Planned:
    """Predicts a recorded run's peak with these changes, as `fxlens plan` does.

    With `max_peak` and without `checkpoint`, it chooses the modules that meet the budget with the least recomputation.
    """
    budget = parse_budget(max_peak)
    changes = Changes((), loss_chunks, optimizer, precision, accumulate, shard, activation_memory_budget)
    validate(changes)
    check_time_limit(time_limit)
    globs = [checkpoint] if isinstance(checkpoint, str) else list(checkpoint)
    try:
        step = _step(bundle_of(upload), rank)
        modules, inner = matching(step, globs)
        changes = replace(changes, checkpoint=tuple(modules))
        if budget is None and not changes:
            usual = advice.usual_changes(step)
            result = Planned(priced(step, changes), others=usual.offers, not_predicted=usual.not_predicted)
        elif budget is None or globs:
            result = Planned(priced(step, changes), budget)
        else:
            fitting = Fitter(step, changes).fit(budget, time_limit)
            result = Planned(fitting.plan, budget, fitting)
            if not changes and (fitting.plan.changes or fitting.status == "over"):
                best = advice.best_changes(step, budget, time_limit, 4, fitting.plan)
                result.others = [other for other in best if other.changes != fitting.plan.changes][:3]
    except CannotPredict as error:
        raise Unreadable(name_of(upload), printable(str(error))) from error
    if inner:
        result.plan.notes.append(
            f"These are left out, because a module around each is checkpointed: {listed(inner, 3)}."
        )
    return result


def validate(changes: Changes) -> None:
    counts = {"--loss-chunks": changes.loss_chunks, "--accumulate": changes.accumulate, "--shard": changes.shard}
    for flag, count in counts.items():
        if count is not None and not (isinstance(count, int) and 2 <= count <= 1 << 20):
            raise Unreadable(flag, f"{count!r} is not a whole number from 2 to {1 << 20:,}.")
    for flag, name, known in (
        ("--optimizer", changes.optimizer, OPTIMIZERS),
        ("--precision", changes.precision, PRECISIONS),
    ):
        if name is not None and name not in known:
            raise Unreadable(flag, f"{name!r} is not one of {', '.join(known)}.")
    if not 0 <= (changes.activation_memory_budget or 0) <= 1:
        raise Unreadable("--activation-memory-budget", f"{changes.activation_memory_budget!r} is not between 0 and 1.")


def _step(bundle: Bundle, rank: int | None) -> Step:
    """Returns the step of `rank`, or else of the rank with the highest peak."""
    runs = bundle.runs
    memories = [run_memory(graph) for graph in runs]
    leading = leading_runs(runs, memories)
    if rank is not None and leading and rank not in leading:
        ranks = listed([str(one) for one in leading if one is not None]) or "none"
        raise Unreadable("--rank", f"there is no run of rank {rank}. The recorded ranks: {ranks}.")
    peaks = {at: memory.accelerator_peak.bytes for at in leading.values() if (memory := memories[at])}
    if not peaks:
        raise CannotPredict(advice.NEEDS_A_STEP)
    at = max(peaks, key=peaks.__getitem__) if rank is None else leading[rank]
    return advice.step_of(runs[at], memories[at])
