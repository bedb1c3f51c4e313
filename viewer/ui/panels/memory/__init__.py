"""Bytes against node order, and what is alive at a node."""

import streamlit as st

from fxlens.wording import without_flags
from planners.memory.budget import Need
from viewer.text import plain
from viewer.ui.kit.context import Context
from viewer.ui.panels.memory.alive import draw_alive
from viewer.ui.panels.memory.budget import budget_of, draw_budget_input, draw_verdicts
from viewer.ui.panels.memory.plot import draw_plot, listen_to_plot
from viewer.ui.panels.memory.run.tab import draw_run_tab
from viewer.ui.panels.memory.scope import Scope, current_scope, draw_step_toggle

_BASES = {
    "eager": "As the graph runs node by node, with each tensor freed after its last use.",
    "wrapper": "Replayed from the code that Inductor generated.",
    "predicted": "Predicted from the scheduler graph. With its output_code.py, the generated code is replayed.",
}


def applies(context: Context) -> bool:
    return "memory" not in context.analysis.skipped


def draw(context: Context) -> None:
    if run_memory := context.analysis.run_memory:
        draw_run_tab(context, run_memory)
        return
    if context.analysis.memory is None:
        reasons = [entry.reason for entry in context.analysis.not_checked if entry.pass_name == "memory"]
        st.info(plain(without_flags(" ".join(["Memory is not checked.", *reasons]))))
        return
    scope = current_scope(context)
    budget = budget_of(context)
    draw_plot(scope, budget)
    with st.container(horizontal=True, vertical_alignment="center"):
        _draw_controls(scope)
        if budget is None:
            st.text("Click to select a node; drag to zoom.")
        else:
            draw_verdicts(context, Need.of(scope.timeline))
    profiles = [part.profile for part in scope.timeline.parts]
    notes = dict.fromkeys(note for profile in profiles for note in (_BASES.get(profile.basis), *profile.notes) if note)
    st.caption(plain(without_flags(" ".join(notes))))
    draw_alive(scope)
    listen_to_plot(scope)


def _draw_controls(scope: Scope) -> None:
    context = scope.context
    draw_budget_input(context, "memory_budget")
    draw_step_toggle(context, "memory_step")
    st.button("Go to the peak", key="memory_peak", on_click=scope.select, args=(scope.timeline.peak_position,))
    if context.view.plot_range:
        st.button("Zoom out", key="memory_zoom_out", on_click=setattr, args=(context.view, "plot_range", None))
