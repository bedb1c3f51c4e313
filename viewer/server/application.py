"""The parts of the `st.App`: its page, routes and middleware. Streamlit's options are set by the time they are made."""

import streamlit as st
from starlette.middleware import Middleware
from starlette.routing import BaseRoute

from viewer.server.api import api_routes
from viewer.server.front import Front
from viewer.server.plot_library import PlotLibrary
from viewer.server.sign_in import RequireSignIn
from viewer.service.deployment import current


def draw() -> None:
    from viewer.ui.page.main import draw_page

    draw_page()


def report_bug(error: Exception) -> bool:
    """Reports a fault in a callback or a dialog, which the page cannot catch.

    Streamlit's own message speaks of its cloud.
    """
    st.error(f"That failed, which is a bug in fxlens ({type(error).__name__}). The log has more.")
    st.button("Go on")
    return True


def routes() -> list[BaseRoute]:
    return api_routes(_prefix())


def middleware() -> list[Middleware]:
    layers = [Middleware(Front, prefix=_prefix())]
    if sign_in := current().sign_in:
        layers.append(Middleware(RequireSignIn, prefix=_prefix(), sign_in=sign_in))
    return [*layers, Middleware(PlotLibrary, prefix=_prefix())]


def _prefix() -> str:
    return f"/{st.get_option('server.baseUrlPath').strip('/')}".rstrip("/")
