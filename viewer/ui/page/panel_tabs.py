"""The row of tabs under the graph. Only the chosen panel is drawn."""

import importlib
import logging
from types import ModuleType

import streamlit as st

from fxlens.errors import FxlensError
from viewer.text import plain
from viewer.text.phrases import bug_notice
from viewer.ui.kit.context import Context
from viewer.ui.kit.settings_form import draw_settings_form, needs_sizes
from viewer.ui.panels import PANEL_FOR_RULE, PANELS

_log = logging.getLogger(__name__)


def draw_panels(context: Context) -> None:
    view = context.view
    offered = [name for name in PANELS if _panel(name).applies(context)]
    suggested = PANEL_FOR_RULE.get(context.finding.rule) if context.finding else view.suggested_panel
    chosen = next(name for name in (view.panel, suggested, "memory", "nodes") if name and name in offered)
    view.suggested_panel = suggested

    def choose() -> None:
        view.panel = st.session_state["panel_tabs"]

    st.session_state["panel_tabs"] = chosen
    st.segmented_control(
        "Panel",
        offered,
        format_func=PANELS.__getitem__,
        key="panel_tabs",
        on_change=choose,
        required=True,
        label_visibility="collapsed",
    )
    with st.container(key=f"panel_{chosen}", gap="xsmall"):
        if chosen == "memory" and needs_sizes(context):
            st.text("The file does not give all sizes. Type them in to see the memory; the findings above need none.")
            draw_settings_form(context, "missing_sizes", only_missing=True)
            if not context.analysis.memory:
                return
        _draw_guarded(chosen, context)


def prepare_panels() -> None:
    """Imports what the tabs need, for a moment in which the server would only wait for the browser."""
    from plotly.graph_objects import Figure

    for name in PANELS:
        _panel(name)
    layout: dict[str, object] = {"template": {}, "xaxis": {}, "yaxis": {}, "shapes": [{}], "annotations": [{}]}
    Figure([{"marker": {}, "line": {}}], layout).to_json()


def _panel(name: str) -> ModuleType:
    return importlib.import_module("viewer.ui.review.tab" if name == "review" else f"viewer.ui.panels.{name}")


def _draw_guarded(name: str, context: Context) -> None:
    """Draws a panel so that a fault in it leaves the rest of the page working."""
    try:
        _panel(name).draw(context)
    except FxlensError as error:
        st.error(plain(str(error)))
    except Exception as error:
        _log.exception("The %s panel failed", name)
        st.error(plain(bug_notice("This tab could not be drawn", error)))
