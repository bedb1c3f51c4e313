"""The budget that the Memory, Workspace, Order and What if panels share, and the verdict on it."""

import streamlit as st

from fxlens.errors import Unreadable
from fxlens.model.sizes import parse_size
from planners.memory.budget import NO_PROFILE, Need, Verdict, judge, upload_caveats
from viewer.text import plain
from viewer.text.graph_titles import graph_title
from viewer.ui.kit.context import Context, keep_option
from viewer.ui.panels.memory.scope import forward_position

_BUDGET = "memory.budget"
_SIGNS = {"within": "✓", "over": "✗", "unknown": "?"}


def budget_of(context: Context) -> int | None:
    """Returns the budget that was typed in. It is None if the text is not a size, which `draw_budget_input` reports."""
    try:
        return _parsed(context)
    except Unreadable:
        return None


def _parsed(context: Context) -> int | None:
    text = context.view.options.get(_BUDGET, "")
    return parse_size(text, "Budget") if text else None


def draw_budget_input(context: Context, key: str) -> None:
    kept = keep_option(context, _BUDGET, key, context.view.options.get(_BUDGET, ""))
    st.text_input("Budget", placeholder="Budget, such as 20GiB", label_visibility="collapsed", width=170, **kept)
    try:
        _parsed(context)
    except Unreadable as error:
        st.error(plain(str(error)))


def recorded_need(context: Context) -> Need | None:
    profile = context.analysis.memory
    return Need.of_graph(context.outer_graph, profile) if profile else None


def draw_verdicts(context: Context, recorded: Need | None, change: str = "", changed: Need | None = None) -> None:
    """Draws the verdict of `fxlens check`, and under it the one after `change`, such as "At this size"."""
    if (budget := budget_of(context)) is None:
        return
    document, at = context.document, context.view.graph
    caveat = document.cached("budget caveats", lambda: upload_caveats(document.bundle)).get(at, "")
    if recorded and (forward := forward_position(context)) is not None:
        weights = document.analysis.graphs[forward].memory
        if changed and changed.resident_bytes == recorded.resident_bytes:
            changed = changed.after_forward(weights)
        recorded = recorded.after_forward(weights)
    own = recorded.in_upload(caveat).against(budget) if recorded else NO_PROFILE
    lines = [verdict_line(own, "As recorded" if changed else "")]
    profiles = [result.memory for result in document.analysis.graphs]
    whole = document.cached(("budget", budget), lambda: judge(document.bundle, profiles, budget))
    # A graph that fits alone must not hide that its training step does not.
    if own.status == "within":
        steps = [verdict for pair, verdict in whole.steps.items() if at in pair and verdict.status != "within"]
        lines += list(map(verdict_line, steps)) or failure_elsewhere(context, budget)
    if changed:
        lines.append(verdict_line(changed.in_upload(caveat).against(budget), change))
    if at not in whole.graphs:
        lines.append("This is not the graph that runs. fxlens check applies the budget to the last stage.")
    st.text("\n".join(lines))


def failure_elsewhere(context: Context, budget: int) -> list[str]:
    """Gives the worst verdict of the upload unless all fits, so that one rank or graph that fits does not hide it."""
    document = context.document
    profiles = [part.memory for part in document.analysis.graphs]
    runs = [part.run_memory for part in document.analysis.graphs]
    whole = document.cached(("budget with runs", budget), lambda: judge(document.bundle, profiles, budget, runs))
    if whole.status == "within":
        return []
    failing = (placed for placed in whole.placed() if placed[1].status == whole.status)
    at, verdict = max(failing, key=lambda placed: placed[1].needed_bytes or 0)
    return [verdict_line(verdict, f"In {graph_title(document.bundle, at)}")]


def draw_budget(
    context: Context, key: str, recorded: Need | None, change: str = "", changed: Need | None = None
) -> None:
    with st.container(horizontal=True, vertical_alignment="center"):
        draw_budget_input(context, key)
        draw_verdicts(context, recorded, change, changed)


def verdict_line(verdict: Verdict, case: str = "") -> str:
    word = f"{case}, {verdict.word}" if case else verdict.word.capitalize()
    return f"{_SIGNS[verdict.status]} {word}: {verdict.message}"
