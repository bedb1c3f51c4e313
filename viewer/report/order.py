"""The result of a search for an order in words, for the terminal and the page alike."""

from fxlens.model.sizes import format_bytes
from planners.tools.ordering.result import Model, Ordering, Progress

MODEL_NAMES: dict[Model, str] = {"real": "Real memory", "inductor": "Inductor's estimate"}
_SMALLEST_SHARE = 0.001


def summary(ordering: Ordering) -> list[str]:
    """Says what the order gains, how close to optimal it is, and what becomes of the gain in real memory."""
    if ordering.obstacle:
        return [ordering.obstacle]
    sentences = [change(ordering, ordering.model), verdict(ordering)]
    if ordering.model == "inductor" and ordering.after() != ordering.before():
        sentences.append(change(ordering, "real"))
    return sentences


def change(ordering: Ordering, model: Model) -> str:
    before, after, gain = ordering.before(model), ordering.after(model), ordering.gain(model)
    name = MODEL_NAMES[model]
    if before is None or after is None or gain is None:
        return f"{name} cannot be predicted from this file."
    if after == before:
        return f"{name} stays at {format_bytes(before)}."
    direction = "falls" if after < before else "rises"
    amount = f"{format_bytes(abs(before - after))} ({percent(abs(gain))})"
    start = "" if format_bytes(before) == format_bytes(after) else f"from {format_bytes(before)} "
    return f"{name} {direction} by {amount}, {start}to {format_bytes(after)}."


def verdict(ordering: Ordering) -> str:
    if ordering.proof == "bound":
        return "This is optimal: it meets the lower bound."
    if ordering.proof == "solver":
        return "This is optimal: the exact solver proved it."
    if ordering.unknown_sizes:
        return "Some sizes are unknown, so every figure is a lower bound and nothing is proven."
    bound = format_bytes(ordering.lower_bound_bytes or 0)
    return f"Not proven optimal: no order needs less than {bound}, which is {percent(ordering.gap or 0)} lower."


def progress_line(progress: Progress) -> str:
    peak, bound = format_bytes(progress.peak_bytes), format_bytes(progress.lower_bound_bytes)
    return f"{progress.activity}: peak {peak}, lower bound {bound}"


def method_rows(ordering: Ordering) -> list[dict[str, str]]:
    models = [model for model in MODEL_NAMES if any(model in method.curves for method in ordering.methods)]
    rows = []
    for method in ordering.methods:
        row = {"Order": method.name if method.allowed else f"{method.name} (not allowed)"}
        for model in models:
            peak, before = method.peak(model), ordering.before(model)
            row[MODEL_NAMES[model]] = "" if peak is None else format_bytes(peak)
            if peak is not None and before and peak != before:
                share = abs(peak - before) / before
                amount = percent(share) if share >= _SMALLEST_SHARE else format_bytes(abs(peak - before))
                row[MODEL_NAMES[model]] += f" ({'+' if peak > before else '-'}{amount})"
        rows.append(row)
    return rows


def percent(share: float) -> str:
    return "<0.1%" if 0 < share < _SMALLEST_SHARE else f"{share:.1%}"
