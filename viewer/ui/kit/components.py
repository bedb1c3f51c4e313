"""What the browser draws by script: our own libraries, which load once and then get only data, and plotly."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import streamlit as st

from viewer.canvas import assets
from viewer.charts import run
from viewer.ui.kit.streamlit_internals import dom_script, page_style, panes_style

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_STATIC = Path(__file__).with_name("static")

Event = dict[str, Any]


def load_scripts() -> None:
    """Loads the page's scripts. Call it once in every run of the page, before any `mount`."""
    _loader()(key="scripts")


def mount(library: str, data: object, key: str, on_event: Callable[[Event], None]) -> None:
    """Has the browser call `library.mount(element, data, send)`. What it sends reaches `on_event`."""

    def deliver() -> None:
        event = st.session_state[key].get("event")
        if isinstance(event, dict):
            on_event(event)

    content = msgspec.json.encode({"library": library, "data": data}, enc_hook=str.__str__)  # A note is a str subclass.
    _mounter()(key=key, data=content, on_event_change=deliver)


def draw_chart(figure: "Figure", key: str, on_click: Callable[[], None] | None = None) -> None:
    """Draws a figure of `viewer.charts`. `on_click` finds the clicked point in `st.session_state[key].selection`."""
    clicks: dict[str, Any] = {"on_select": on_click, "selection_mode": "points"} if on_click else {}
    st.plotly_chart(figure, key=key, theme=None, config={"displayModeBar": False, "showTips": False}, **clicks)


def _static(name: str) -> str:
    return (_STATIC / name).read_text(encoding="utf-8")


@cache
def _loader() -> Callable[..., object]:
    own = map(_static, ["tree.js", "comments.js", "drop.js", "place.js", "loaded.js"])
    script = "\n".join([dom_script(), assets.script(), run.script(), *own])
    style = assets.style() + page_style() + panes_style() + _static("tree.css") + _static("comments.css") + run.style()
    return st.components.v2.component("fxlens.scripts", js=script, css=style, isolate_styles=False)


@cache
def _mounter() -> Callable[..., object]:
    return st.components.v2.component("fxlens.mount", js=_static("mount.js"), isolate_styles=False)
