"""The parts of the `st.App`: its page, routes and middleware. Streamlit's options are set by the time they are made."""

import streamlit as st
from starlette.middleware import Middleware
from starlette.responses import Response
from starlette.routing import BaseRoute
from starlette.types import ASGIApp, Receive, Scope, Send

from viewer.server.api import api_routes
from viewer.server.front import Front, editing_headers
from viewer.server.sign_in import RequireSignIn
from viewer.service.deployment import current
from viewer.text import plain
from viewer.ui.kit.streamlit_internals import STATIC_FOLDER, plotly_address

_COMPILE_HINT = b"//# allFunctionsCalledOnLoad\n"
"""Has Chromium compile all of it on another thread while it downloads. To other browsers it is a comment."""


def draw() -> None:
    from viewer.server import housekeeping
    from viewer.ui.page.main import draw_page

    housekeeping.start()
    draw_page()
    housekeeping.after_drawing()


def report_bug(error: Exception) -> bool:
    """Reports a fault in a callback or a dialog, which the page cannot catch.

    Streamlit's own message speaks of its cloud.
    """
    from viewer.text.phrases import bug_notice  # It imports the passes, which start-up does not wait for.

    st.error(plain(bug_notice("That failed", error)))
    st.button("Continue")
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


class PlotLibrary:
    """Puts the compile hint in front of Streamlit's copy of plotly.js, and has the page preload it.

    The script has 4.7 MB in a few nested functions. Without the hint, the browser parses those again on the page's
    own thread, which freezes the page.
    """

    def __init__(self, app: ASGIApp, prefix: str) -> None:
        self._app = app
        self._prefix = prefix
        self._address = plotly_address()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and scope["method"] == "GET":
            if scope["path"] == f"{self._prefix}/{self._address}":
                return await _with_hint(self._address)(scope, receive, send)
            if scope["path"] == f"{self._prefix}/":  # So that it is compiled while the page starts.
                preload = f"<./{self._address}>; rel=modulepreload"
                send = editing_headers(send, lambda headers: headers.append("link", preload))
        return await self._app(scope, receive, send)


def _with_hint(address: str) -> Response:
    script = _COMPILE_HINT + (STATIC_FOLDER / address).read_bytes()
    # The name holds a hash of the content.
    return Response(
        script, media_type="text/javascript", headers={"cache-control": "public, immutable, max-age=31536000"}
    )
