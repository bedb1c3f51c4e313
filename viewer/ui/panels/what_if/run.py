"""Changes to a recorded step: what each gives, what meets the budget, and the lines to paste."""

import shlex
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import streamlit as st

from fxlens.errors import Unreadable
from fxlens.model.sizes import format_bytes
from planners.tools.plan import advice
from planners.tools.plan.advice import Fitter, Fitting
from planners.tools.plan.checkpointing import matching
from planners.tools.plan.pricing import Changes, Plan, module_globs, priced
from planners.tools.plan.step import CannotPredict, Step
from viewer.api.planning import validate
from viewer.charts.plans import frontier_figure, plan_plot
from viewer.text import plain, shorten
from viewer.text import plans as words
from viewer.ui.kit.components import draw_chart, mount
from viewer.ui.kit.context import Context, draw_choice, keep_option, set_option
from viewer.ui.kit.events import handle
from viewer.ui.kit.tree import Tree, cells, draw_tree, listing, tag
from viewer.ui.panels.memory.budget import budget_of, draw_budget_input

_CHOSEN = "what_if.plan"
"""The ticked changes, as in `accumulate=2 checkpoint=layers.*.mlp`, or `none`."""
_GLOBS = "what_if.modules"
_CHART = "what_if.chart"
_CHARTS = {"curve": "New curve", "frontier": "Peak against recomputation"}
_FIT = "(budget)"
"""In place of globs: the modules that the solver chooses for the budget."""
_SECONDS = 4.0
_TYPES: dict[str, Callable[[str], Any]] = {
    **dict.fromkeys(["loss_chunks", "accumulate", "shard"], int),
    **dict.fromkeys(["optimizer", "precision"], str),
    "activation_memory_budget": float,
    "checkpoint": lambda text: tuple(text.split(",")),
}


def draw_run(context: Context) -> None:
    try:
        step = context.cached("plan step", lambda: advice.step_of(context.outer_graph, context.analysis.run_memory))
    except CannotPredict as error:
        st.text(str(error))
        return
    chart = _draw_controls(context)
    budget = budget_of(context)
    is_over = budget is not None and advice.status_of(_priced(context, step, Changes()), budget) == "over"
    with st.spinner("Pricing changes…"):
        offers, not_predicted = context.cached("plan offers", lambda: advice.usual_changes(step))
        best = []
        if budget is not None and is_over:
            best = context.cached(("plan best", budget), lambda: advice.best_changes(step, budget, _SECONDS))
        rows = [(replace(plan.changes, checkpoint=plan.changes.checkpoint and (_FIT,)), plan) for plan in best]
        rows += [(_as_in_link(plan), plan) for plan in offers if all(plan.changes != one.changes for one in best)]
        try:
            ticked = _ticked_changes(context, rows[0][0] if rows else Changes())
            plan, fitting = _plan(context, step, ticked, budget, offers)
        except (CannotPredict, Unreadable) as error:
            st.error(plain(str(error)))
            ticked, plan, fitting = Changes(), _priced(context, step, Changes()), None
    verdict = [] if budget is None else words.budget_lines(plan, budget, fitting)
    outcome = [f"{words.heading(plan)}.", *words.outcome_lines(plan)] if plan.changes else [words.peak_now(step)]
    left, right = st.columns(2)
    with left:
        draw_tree(context, _table(step, rows, len(best), ticked, budget), "what_if_offers")
        st.text("\n".join([*outcome, *verdict]))
        if missing := words.not_predicted_lines(not_predicted):
            st.caption("  \n".join(map(plain, missing)))
    with right:
        if chart == "curve":
            plot = plan_plot(plan, budget, context.view.plot_range)
            mount("fxlensRunPlot", plot, "what_if_plan", partial(handle, context))
        else:
            _draw_frontier(context, plan, budget)
    if plan.changes:
        st.code("\n".join([f"# {words.where_to_paste(step)}", *plan.lines]), language="python", wrap_lines=True)


def _draw_controls(context: Context) -> str:
    """Draws the fields above the table, and returns the chosen chart."""
    with st.container(horizontal=True, vertical_alignment="center"):
        draw_budget_input(context, "what_if_budget")
        st.text_input(
            "Modules to checkpoint",
            placeholder="Checkpoint, such as layers.[0-3].mlp",
            label_visibility="collapsed",
            width=290,
            **keep_option(context, _GLOBS, "what_if_modules", context.view.options.get(_GLOBS, "")),
        )
        st.space("stretch")
        return draw_choice(context, _CHART, "what_if_chart", _CHARTS)


def _as_in_link(plan: Plan) -> Changes:
    """Returns a plan's changes as the link holds them, with a long list of modules cut to the first and a count."""
    globs = module_globs(plan.step, plan.changes.checkpoint)
    return replace(plan.changes, checkpoint=tuple(globs) if len(globs) < 3 else (globs[0], f"({len(globs)})"))


def _ticked_changes(context: Context, default: Changes) -> Changes:
    options = context.view.options
    typed = tuple(options.get(_GLOBS, "").replace(",", " ").split())
    ticked = Changes() if typed else default
    if text := options.get(_CHOSEN):
        try:
            pairs = (word.split("=", 1) for word in shlex.split(text) if word != "none")
            ticked = Changes(**{name: _TYPES[name](setting) for name, setting in pairs})
        except (KeyError, ValueError) as error:
            raise Unreadable("The link", "it names a change that fxlens does not know.") from error
    validate(ticked)
    return replace(ticked, checkpoint=typed) if typed else ticked


def _as_text(ticked: Changes) -> str:
    given = {name: ",".join(one) if isinstance(one, tuple) else one for name, one in ticked.given.items()}
    return shlex.join(f"{name}={setting}" for name, setting in given.items()) or "none"


def _plan(
    context: Context, step: Step, ticked: Changes, budget: int | None, offers: list[Plan]
) -> tuple[Plan, Fitting | None]:
    if offered := next((plan for plan in offers if _as_in_link(plan).checkpoint == ticked.checkpoint), None):
        return _priced(context, step, replace(ticked, checkpoint=offered.changes.checkpoint)), None
    if ticked.checkpoint != (_FIT,):
        return _priced(context, step, replace(ticked, checkpoint=tuple(matching(step, ticked.checkpoint)[0]))), None
    if budget is None:
        return _priced(context, step, replace(ticked, checkpoint=())), None
    fitting = context.cached(("plan fit", ticked, budget), lambda: Fitter(step, ticked).fit(budget, _SECONDS))
    return fitting.plan, fitting


def _priced(context: Context, step: Step, changes: Changes) -> Plan:
    return context.cached(("plan", changes), lambda: priced(step, changes))


def _table(step: Step, rows: list[tuple[Changes, Plan]], best: int, ticked: Changes, budget: int | None) -> Tree:
    def row(at: int, own: Changes, plan: Plan) -> Tree:
        is_ticked = own.given.items() <= ticked.given.items()
        toggled = {name: getattr(Changes(), name) for name in own.given} if is_ticked else own.given
        # A row for the budget is a whole answer, so it replaces what is ticked.
        after = own if at < best and not is_ticked else replace(ticked, **toggled)
        fits = budget is not None and advice.status_of(plan, budget) == "within"
        first, *rest = plan.parts
        name = tag(
            "button.link",
            f"{'☑' if is_ticked else '☐'} {shorten(first, 48)}",
            tag("span.chip", "best") if at < best else None,
            *(tag("div", f"+ {part}") for part in rest),
            title=plan.title,
        )
        peak = tag("span", words.new_peak(plan), tag("span.clean", " ✓ fits") if fits else None)
        return tag(
            "tr",
            *cells(name, peak, words.extra_work(plan), words.phase_of(plan)),
            click={"type": "option", "name": _CHOSEN, "value": _as_text(after)},
        )

    now = f"Now {'at least ' if step.memory.caveat else ''}{format_bytes(step.memory.accelerator_peak.bytes)}. "
    hint = "Tick several to combine them. “About” marks an estimate."
    hint = hint if rows else "None of the usual changes lowers that by as much as 1%."
    heads = ("Change", "Peak with it alone", "Extra FLOPs", "Peak in")
    return listing(heads, (row(at, *one) for at, one in enumerate(rows)), tag("span.soft", now + hint))


def _draw_frontier(context: Context, plan: Plan, budget: int | None) -> None:
    others = replace(plan.changes, checkpoint=())
    with st.spinner("Searching…"):
        points = context.cached(("plan frontier", others), lambda: Fitter(plan.step, others).frontier(2 * _SECONDS))
    figure = frontier_figure(plan, points, budget, context.dark)
    draw_chart(figure, "what_if_frontier", partial(_take_point, context, others))


def _take_point(context: Context, others: Changes) -> None:
    """A click on a point makes its peak the budget, for which the solver then chooses the modules."""
    for point in st.session_state["what_if_frontier"]["selection"]["points"][:1]:
        if isinstance(budget := point.get("customdata"), int):
            set_option(context, "memory.budget", str(budget))
            set_option(context, _GLOBS, "")
            set_option(context, _CHOSEN, _as_text(replace(others, checkpoint=(_FIT,))))
