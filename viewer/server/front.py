"""What every request passes first: the path prefix, the check of its origin, and the visitor's cookie."""

from collections.abc import Callable
from urllib.parse import urlsplit

import streamlit as st
from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import RedirectResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from viewer.service.deployment import VISITOR_COOKIE, current
from viewer.service.store.keys import is_key, new_key

_LONGEST_COOKIE_SECONDS = 400 * 86_400


class Front:
    def __init__(self, app: ASGIApp, prefix: str) -> None:
        self._app = app
        self._prefix = prefix

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        request = HTTPConnection(scope)
        if scope["type"] == "websocket" and not _from_own_page(request):
            return await WebSocketClose(code=1008)(scope, receive, send)
        if scope["type"] == "http" and scope["path"] == self._prefix:
            # Relative, because behind a proxy the Host header need not be the browser's.
            query = scope["query_string"].decode("latin-1")
            return await RedirectResponse(f"{self._prefix}/{'?' * bool(query)}{query}")(scope, receive, send)
        if not scope["path"].startswith(f"{self._prefix}/"):  # The proxy took the prefix off.
            scope = {**scope, "path": self._prefix + scope["path"]}
        if scope["type"] == "http" and scope["path"] == f"{self._prefix}/":
            send = editing_headers(send, lambda headers: self._mark_page(request, headers))
        return await self._app(scope, receive, send)

    def _mark_page(self, request: HTTPConnection, headers: MutableHeaders) -> None:
        known = request.cookies.get(VISITOR_COOKIE, "")
        key = known if is_key(known) else new_key()
        headers.append("set-cookie", cookie(VISITOR_COOKIE, key, self._prefix, _LONGEST_COOKIE_SECONDS))
        headers["cache-control"] = "private, no-cache"
        headers["referrer-policy"] = "same-origin"  # The URL holds a link's token.


def cookie(name: str, value: str, prefix: str, seconds: int) -> str:
    secure = "; Secure" if (current().public_url or "").startswith("https:") else ""
    return f"{name}={value}; Path={prefix or '/'}; Max-Age={seconds}; HttpOnly; SameSite=Lax{secure}"


def editing_headers(send: Send, edit: Callable[[MutableHeaders], None]) -> Send:
    async def edited(message: Message) -> None:
        if message["type"] == "http.response.start":
            edit(MutableHeaders(scope=message))
        await send(message)

    return edited


def _from_own_page(request: HTTPConnection) -> bool:
    """Checks that a request comes from our own page.

    Streamlit checks this too, but before it refuses it asks an outside service for the machine's address.
    """
    if (origin := request.headers.get("origin")) is None or not st.get_option("server.enableCORS"):
        return True
    try:
        parts = urlsplit(origin)
        allowed = {urlsplit(url).hostname for url in st.get_option("server.corsAllowedOrigins")}
    except ValueError:
        return False
    return parts.netloc == request.headers.get("host") or parts.hostname in {*allowed, "localhost", "127.0.0.1"}
