"""A slider over the workspace's size: waits against memory."""

import streamlit as st

from fxlens.model.sizes import format_bytes
from fxlens.wording import counted
from planners.workspace import Demand
from viewer.charts.workspace import workspace_figure
from viewer.ui.kit.components import draw_chart
from viewer.ui.kit.context import Context, keep_option
from viewer.ui.panels.memory.budget import draw_budget, recorded_need

_MOST_SIZES = 12


def applies(context: Context) -> bool:
    return "workspace" in context.analysis.details


def draw(context: Context) -> None:
    demand: Demand = context.analysis.details["workspace"]
    held = f"{counted(demand.contexts, 'context')} × {format_bytes(demand.size)}"
    need = recorded_need(context)
    if not demand.needs:
        st.text(
            f"The workspace, {held}, is a band in the memory plot. "
            "To see which nodes wait for it, say in the Declare tab how much each op needs."
        )
        draw_budget(context, "workspace_budget", need)
        return
    workspace = context.outer_graph.declarations.workspace
    asked = workspace.requested_bytes if workspace else None
    # The waits change only at the sizes that some node needs.
    sizes = sorted({0, demand.size, asked or 0, *sorted(set(demand.needs.values()))[-_MOST_SIZES:]})
    chosen = next((size for size in sizes if str(size) == context.view.options.get("workspace.size")), demand.size)
    controls, plot = st.columns([2, 3], gap="large")
    with controls:
        kept = keep_option(context, "workspace.size", "workspace_size", chosen)
        st.select_slider("Workspace of one context", sizes, format_func=_exactly, **kept)
        st.text(
            f"At this size {len(demand.waiting(chosen)):,} of {counted(len(demand.needs), 'node')} wait, "
            f"and the contexts take {format_bytes(chosen * demand.contexts)}.\n"
            f"The smallest size without a wait is {_exactly(demand.enough)}, "
            f"or {format_bytes(demand.enough * demand.contexts)} in all.\nThe program has {held}."
        )
    with plot:
        figure = workspace_figure(demand, sizes, chosen, context.dark)
        draw_chart(figure, "workspace_plot")
    changed = need.with_workspace(chosen * demand.contexts) if need and chosen != demand.size else None
    draw_budget(context, "workspace_budget", need, "At this size", changed)


def _exactly(size: int) -> str:
    return format_bytes(size) if size < 1024 else f"{format_bytes(size)} ({size:,})"
