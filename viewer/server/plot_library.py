"""Serves Streamlit's copy of plotly.js so that running it does not freeze the page.

It has 4.7 MB, in a few nested functions. As shipped, the browser parses those again on the page's own thread.
"""

from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from viewer.server.front import editing_headers
from viewer.ui.kit.streamlit_internals import STATIC_FOLDER, plotly_address

_COMPILE_HINT = b"//# allFunctionsCalledOnLoad\n"
"""Has Chromium compile all of it on another thread while it downloads. To other browsers it is a comment."""


class PlotLibrary:
    """Puts the compile hint in front of plotly.js, and has the page preload it."""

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
