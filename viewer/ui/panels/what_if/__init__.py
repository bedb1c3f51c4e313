"""The memory of the graph or the run with something changed."""

import streamlit as st

from viewer.ui.kit.context import Context, draw_choice
from viewer.ui.kit.settings_form import symbols_of
from viewer.ui.panels.what_if.changes import draw_dtype, draw_move, draw_size
from viewer.ui.panels.what_if.recompute import draw_recompute

_QUESTIONS = {
    "recompute": ("Recompute", draw_recompute),
    "size": ("Size", draw_size),
    "dtype": ("Dtype", draw_dtype),
    "move": ("Move a node", draw_move),
}


def applies(context: Context) -> bool:
    profile = context.analysis.memory
    if context.analysis.run_memory:
        return True
    return profile is not None and profile.basis != "inductor" and not context.view.subgraph


def draw(context: Context) -> None:
    if context.analysis.run_memory:
        from viewer.ui.panels.what_if.run import draw_run  # It needs numpy.

        draw_run(context)
        return
    offered = {name: title for name, (title, _) in _QUESTIONS.items() if name != "size" or symbols_of(context)}
    controls = st.container(horizontal=True, vertical_alignment="center")
    with controls:
        chosen = draw_choice(context, "what_if.question", "what_if_question", offered)
    _QUESTIONS[chosen][1](context, controls)
