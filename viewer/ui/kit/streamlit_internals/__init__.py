"""All that fxlens relies on in Streamlit beyond its documented interface.

This module has the private modules, routes and files. The CSS files and dom.js have the structure of its DOM.
Each has a test, in a file named test_streamlit_internals.py, that fails when a release of Streamlit changes it.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import streamlit as st
from streamlit.components.v2.component_manager import BidiComponentManager
from streamlit.delta_generator import DeltaGenerator

Container = DeltaGenerator
"""What `st.container`, `st.columns` and `st.empty` return. Streamlit has no public name for it."""

STATIC_FOLDER = Path(st.__file__).with_name("static")
"""Streamlit serves these files at the root of the page's path."""

SIGN_IN_CALLBACK = "/oauth2callback"
SIGN_OUT_PATH = "/auth/logout"
SIGN_IN_PATHS = frozenset(
    ["/", "/favicon.png", SIGN_IN_CALLBACK, "/_stcore/health", "/_stcore/host-config", "/_stcore/stream"]
)
SIGN_IN_FOLDERS = ("/static/", "/auth/")
"""A browser needs these paths and folders to draw the page and sign in. None of them holds anyone's data."""


def set_options(options: dict[str, Any]) -> None:
    """Overrides Streamlit's configuration files. The only public way to do that is `App.run`."""
    from streamlit.web.bootstrap import load_config_options

    load_config_options(options)


def skip_component_scan() -> None:
    """Stops Streamlit from reading every installed package's metadata to find components. The page uses none."""
    BidiComponentManager.discover_and_register_components = lambda *_, **__: None  # type: ignore[method-assign]


def state_of_tabs(key: str) -> list[Any]:
    """Returns `st.session_state[key]` of every tab that is open, or that closed so lately that it may reconnect.

    The sessions of earlier tabs are dropped. Streamlit itself does that only when the next tab closes.
    """
    if not st.runtime.exists():
        return []
    sessions: Any = st.runtime.get_instance()._session_mgr
    with sessions._storage_lock:
        sessions._session_storage._cache.expire()
        states = [each.session.session_state for each in sessions.list_sessions()]
    return [state[key] for state in states if key in state]


def forget_earlier_widgets() -> None:
    """Drops the callbacks of the widgets that this run has not drawn. Streamlit keeps them as long as the tab."""
    from streamlit.runtime.scriptrunner import get_script_run_ctx

    if run := get_script_run_ctx():
        known = run.session_state._state._new_widget_state.widget_metadata
        drawn = run.shared.widget_ids_this_run.snapshot()
        # A component's events arrive through a second widget, which is not listed as drawn. Its id holds the first's.
        for widget in [widget for widget in known if not any(own in widget for own in drawn)]:
            del known[widget]


def signed_in_claims(cookies: Mapping[str, str]) -> dict[str, Any]:
    """Returns the claims in Streamlit's signed cookie, which it offers to a page but not to a route."""
    from streamlit.web.server.starlette.starlette_server_config import USER_COOKIE_NAME
    from streamlit.web.server.starlette.starlette_websocket import _get_signed_cookie_with_chunks

    signed = _get_signed_cookie_with_chunks(dict(cookies), USER_COOKIE_NAME)
    claims: dict[str, Any] = json.loads(signed) if signed else {}
    return claims


def is_history_navigation() -> bool:
    """Whether Back or Forward caused this run. A changed URL does not tell: a quick click still sends the last one."""
    from streamlit.runtime.scriptrunner import get_script_run_ctx

    run = get_script_run_ctx()
    return run is not None and run.is_history_navigation


def plotly_address() -> str:
    """Returns the path of Streamlit's copy of plotly.js within `STATIC_FOLDER`. It holds a hash of the content."""
    [file] = STATIC_FOLDER.glob("static/js/PlotlyChart.*.js")
    return file.relative_to(STATIC_FOLDER).as_posix()


def page_style() -> str:
    """Returns the CSS that fits Streamlit's own elements to the page's frame."""
    return Path(__file__).with_name("page.css").read_text(encoding="utf-8")


def panes_style() -> str:
    """Returns the CSS that lays out the panes: resized, folded, empty, or on a phone."""
    return Path(__file__).with_name("panes.css").read_text(encoding="utf-8")


def dom_script() -> str:
    """Returns the JavaScript that defines `fxlensStreamlit`, through which our scripts find Streamlit's elements."""
    return Path(__file__).with_name("dom.js").read_text(encoding="utf-8")
