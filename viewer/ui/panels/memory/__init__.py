"""Bytes against node order, and what is alive at a node."""

import streamlit as st

from fxlens.errors import Unreadable
from fxlens.model.sizes import format_bytes, parse_size
from viewer.text import plain
from viewer.ui.kit.context import Context
from viewer.ui.kit.options import keep_option
from viewer.ui.panels.memory.alive import draw_alive
from viewer.ui.panels.memory.plot import draw_plot, listen_to_plot
from viewer.ui.panels.memory.scope import Scope, current_scope, draw_step_toggle

_BUDGET = "memory.budget"
_BASES = {
    "eager": "As the graph runs node by node, with each tensor freed after its last use.",
    "wrapper": "Replayed from the code that Inductor generated.",
    "predicted": "Predicted from the scheduler graph. With its output_code.py, the generated code is replayed.",
}


def applies(context: Context) -> bool:
    return True


def draw(context: Context) -> None:
    if context.analysis.memory is None:
        reasons = [entry.reason for entry in context.analysis.not_checked if entry.pass_name == "memory"]
        st.info(plain(" ".join(["Memory is not checked.", *reasons])))
        return
    scope = current_scope(context)
    budget, mistake = _budget(context)
    draw_plot(scope, budget)
    with st.container(horizontal=True, vertical_alignment="center"):
        _draw_controls(scope)
        if mistake:
            st.error(plain(mistake))
        else:
            st.text(_verdict(scope, budget) if budget is not None else "Click to select a node; drag to zoom.")
    profiles = [part.profile for part in scope.timeline.parts]
    notes = dict.fromkeys(note for profile in profiles for note in (_BASES.get(profile.basis), *profile.notes) if note)
    st.caption(plain(" ".join(notes)))
    draw_alive(scope)
    listen_to_plot(scope)


def _budget(context: Context) -> tuple[int | None, str]:
    text = context.view.options.get(_BUDGET, "")
    try:
        return parse_size(text, "Budget") if text else None, ""
    except Unreadable as error:
        return None, str(error)


def _draw_controls(scope: Scope) -> None:
    context = scope.context
    st.text_input(
        "Budget",
        placeholder="Budget, such as 20GiB",
        label_visibility="collapsed",
        width=170,
        **keep_option(context, _BUDGET, "memory_budget", context.view.options.get(_BUDGET, "")),
    )
    draw_step_toggle(context, "memory_step")
    st.button("Go to the peak", key="memory_peak", on_click=scope.select, args=(scope.timeline.peak_position,))
    if context.view.plot_range:
        st.button("Zoom out", key="memory_zoom_out", on_click=setattr, args=(context.view, "plot_range", None))


def _verdict(scope: Scope, budget: int) -> str:
    timeline = scope.timeline
    excess = timeline.base_bytes + timeline.peak_bytes - budget
    if timeline.base_bytes > budget:
        return f"Over the budget before the first node: {format_bytes(timeline.base_bytes)} is resident."
    if excess > 0:
        first = scope.name(timeline.first_over(budget))
        return f"First over the budget at {first}, and {format_bytes(excess)} over at the peak."
    if timeline.is_floor:
        return "What is known fits the budget, but the curve is a floor."
    return f"Within the budget, with {format_bytes(-excess)} to spare."
