"""What the terminal, JSON and the page say about a plan."""

import shlex
from dataclasses import asdict, dataclass
from typing import Any

from fxlens.model import Graph
from fxlens.model.sizes import format_bytes
from planners.memory.runs.profile import RunMemory, span_in_words
from planners.tools.plan.advice import Fitting, best_changes, in_the_way, status_of, step_of, unseen_bytes
from planners.tools.plan.pricing import Plan, module_globs
from planners.tools.plan.step import CannotPredict, Step

_UNITS = ("", "K", "M", "G", "T", "P", "E")
_ADVICE_SECONDS = 4.0


def format_flops(flops: int) -> str:
    """Gives three digits and a decimal prefix.

    >>> format_flops(1_342_177_280)
    '1.34 GFLOP'
    """
    power = min((len(str(flops)) - 1) // 3, len(_UNITS) - 1)
    return f"{float(f'{flops / 1000**power:.3g}'):g} {_UNITS[power]}FLOP"


def peak_now(step: Step) -> str:
    memory, peak = step.memory, step.memory.accelerator_peak
    span = None if peak.node is None else step.span_at(peak.node)
    text = f"The peak is {'at least ' if memory.caveat else ''}{format_bytes(peak.bytes)} on {peak.device}"
    text += f"{f', in {span_in_words(span)}' if span else ''} (covers {memory.covers}; {memory.method})."
    return text + (f" All figures are lower bounds: {memory.caveat}." if memory.caveat else "")


def where_to_paste(step: Step) -> str:
    """Names the class, since under Lightning or DDP the program has several candidates for `model`."""
    text = "Paste this after the model is built" + (", and before DDP wraps it" if step.is_in_ddp else "")
    name = step.model_type.rpartition(".")[2]
    return f"{text}. `model` is your {name}." if name.isidentifier() else f"{text}."


def new_peak(plan: Plan) -> str:
    """Formats the predicted peak and its change, as in `about 27.1 MiB (-53%)`."""
    before = plan.step.memory.accelerator_peak.bytes
    share = round(100 * (plan.peak.bytes - before) / before)
    return f"{'about ' if plan.estimates else ''}{format_bytes(plan.peak.bytes)} ({f'{share:+}' if share else 0}%)"


def heading(plan: Plan) -> str:
    return plan.title if plan.title.startswith("activation_") else plan.title[0].upper() + plan.title[1:]


def phase_of(plan: Plan) -> str:
    return plan.span.phase if plan.span else "setup"


def extra_work(plan: Plan) -> str:
    """Formats the recomputed FLOPs as a share of the step's."""
    if plan.extra_flops is None:
        return "unknown"
    return f"+{plan.extra_flops / plan.step.flops:.1%}" if plan.extra_flops and plan.step.flops else "none"


def basis(plan: Plan) -> str:
    return "estimate" if plan.estimates else "predicted"


def one_line(plan: Plan) -> str:
    return f"{plan.title}: {new_peak(plan)}, {basis(plan)}; extra FLOPs: {extra_work(plan)}"


def outcome_lines(plan: Plan) -> list[str]:
    where = f", in {span_in_words(plan.span)}" if plan.span else ""
    how = f"This is an estimate: {'; '.join(plan.estimates)}." if plan.estimates else "It is predicted from the record."
    if plan.extra_flops is None:
        work = "The compiler decides what to compute again, so the extra FLOPs are unknown."
    elif plan.extra_flops:
        work = f"Each step computes {format_flops(plan.extra_flops)} again ({extra_work(plan)}), "
        work += "counting products, convolutions and attention."
    else:
        work = "No matrix product, convolution or attention is computed again."
    return [f"The new peak is {new_peak(plan)}{where}. {how}", work, *plan.notes]


def budget_lines(plan: Plan, budget: int, fitting: Fitting | None = None) -> list[str]:
    """Says whether a plan fits, and if not, what stands in the way. `fitting` is given if the solver chose it."""
    step, status, size = plan.step, status_of(plan, budget), format_bytes(budget)
    spare = budget - plan.peak.bytes - unseen_bytes(step)
    if status == "over":
        lines = [f"It is {format_bytes(-spare)} over the budget of {size}."]
        if fitting:
            claim = (
                "No choice of modules to checkpoint fits"
                if fitting.proven
                else "The search ran out of time without a fit"
            )
            lines = [f"{claim}: the lowest peak is {format_bytes(-spare)} over the budget of {size}."]
        lines += in_the_way(plan)
    elif status == "unknown":
        lines = [f"It is not confirmed to fit {size}: {step.memory.caveat}."]
    else:
        lines = [
            f"It fits {size}{', by this estimate' if plan.estimates else ''}, with {format_bytes(spare)} to spare."
        ]
        if fitting and not fitting.proven:
            lines[0] += " The search ran out of time, so a cheaper choice may exist."
        elif fitting and fitting.headroom:
            lines[0] += f" No cheaper choice of modules leaves {100 * fitting.headroom:g}% of the budget free."
    if unseen := unseen_bytes(step):
        lines.append(f"That includes {format_bytes(unseen)} which the allocator counted beyond the tensors.")
    if step.device != "cpu" and status != "over":
        lines.append("The allocator's fragmentation, the CUDA context and NCCL's own buffers come on top.")
    return lines


def not_predicted_lines(reasons: dict[str, str]) -> list[str]:
    return [f"Not predicted, {_flag(name)}: {reason}" for name, reason in reasons.items()]


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def flags(plan: Plan, budget: int | None) -> str:
    """Returns the flags of `fxlens plan` that give a plan. With a budget, the command chooses the modules itself."""
    settings = plan.changes.given
    modules = settings.pop("checkpoint", ())
    given = [f"{_flag(name)} {value}" for name, value in settings.items()]
    globs = module_globs(plan.step, modules) if budget is None else []
    return " ".join([*(f"--checkpoint {shlex.quote(glob)}" for glob in globs), *given])


def plan_json(plan: Plan, budget: int | None) -> dict[str, Any]:
    return {
        "title": plan.title,
        "peak_bytes": plan.peak.bytes,
        "peak_phase": phase_of(plan),
        "at_peak": plan.peak.by_category,
        **asdict(plan.changes),
        "extra_flops": plan.extra_flops,
        "fits": None if budget is None else status_of(plan, budget) == "within",
        "estimates": plan.estimates,
        "notes": plan.notes,
        "lines": plan.lines,
    }


@dataclass
class Advice:
    """The best few changes for a run that is over its budget."""

    budget: int
    plans: list[Plan]
    obstacle: str | None = None
    """Why no change can be priced."""

    @property
    def changes(self) -> list[str]:
        if not self.plans:
            return [self.obstacle or "None of the usual changes lowers the peak."]
        words = {"within": "fits", "over": "still over", "unknown": "may fit"}
        return [f"{words[status_of(plan, self.budget)]}: {one_line(plan)}" for plan in self.plans]

    @property
    def lines(self) -> list[str]:
        if not self.plans:
            return self.changes
        command = f"fxlens plan PATH --max-peak {self.budget} {flags(self.plans[0], self.budget)}".strip()
        return [*self.changes, f"For the lines to paste, open the What if tab or run `{command}`."]

    def as_json(self) -> list[dict[str, Any]]:
        return [plan_json(plan, self.budget) for plan in self.plans]


def advice_for(graph: Graph, memory: RunMemory | None, budget: int) -> Advice:
    try:
        return Advice(budget, best_changes(step_of(graph, memory), budget, _ADVICE_SECONDS))
    except CannotPredict as error:
        return Advice(budget, [], str(error))
