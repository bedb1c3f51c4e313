"""Serves Streamlit's copy of plotly.js so that running it does not freeze the page.

It has 4.7 MB, in a few nested functions. As shipped, the browser parses those again on the page's own thread.
"""

from pathlib import Path

import streamlit as st
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from viewer.server.front import editing_headers

_COMPILE_HINT = b"//# allFunctionsCalledOnLoad\n"
"""Has Chromium compile all of it on another thread while it downloads. To other browsers it is a comment."""
_TRACED, _UNTRACED = b".prototype=Error()", b".prototype=Object.create(Error.prototype)"
"""With a debugger attached, the stack trace of this one error has the whole file parsed again."""


class PlotLibrary:
    """Does nothing if Streamlit no longer keeps the file under this name."""

    def __init__(self, app: ASGIApp, prefix: str) -> None:
        self._app = app
        self._prefix = prefix
        root = Path(st.__file__).with_name("static")
        self._file = next(root.glob("static/js/PlotlyChart.*.js"), None)
        self._address = self._file and self._file.relative_to(root).as_posix()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._file and scope["type"] == "http" and scope["method"] == "GET":
            if scope["path"] == f"{self._prefix}/{self._address}":
                return await _tuned(self._file)(scope, receive, send)
            if scope["path"] == f"{self._prefix}/":  # So that it is compiled while the page starts.
                preload = f"<./{self._address}>; rel=modulepreload"
                send = editing_headers(send, lambda headers: headers.append("link", preload))
        return await self._app(scope, receive, send)


def _tuned(file: Path) -> Response:
    script = _COMPILE_HINT + file.read_bytes().replace(_TRACED, _UNTRACED)
    # The name holds a hash of the content.
    return Response(
        script, media_type="text/javascript", headers={"cache-control": "public, immutable, max-age=31536000"}
    )
