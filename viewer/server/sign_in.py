"""With sign-in on, keeps every route shut to strangers, and brings a visitor back to their link afterwards.

`st.login` does the signing in. The page itself is guarded by `viewer.ui.review.page.sign_in_gate`.
"""

import json
from typing import Any
from urllib.parse import quote, unquote

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from viewer.server.front import cookie, editing_headers
from viewer.service.deployment import SignIn

_RETURN_COOKIE = "fxlens_return"
_RETURN_SECONDS = 1800
_LONGEST_QUERY = 1500
# What the sign-in page needs, and the routes that check a token themselves. None holds anyone's data.
_OPEN_PATHS = frozenset(
    ["/", "/favicon.png", "/health", "/oauth2callback", "/_stcore/health", "/_stcore/host-config", "/_stcore/stream"]
)
_OPEN_FOLDERS = ("/static/", "/auth/", "/api/")


class RequireSignIn:
    def __init__(self, app: ASGIApp, prefix: str, sign_in: SignIn) -> None:
        self._app = app
        self._prefix = prefix
        self._sign_in = sign_in

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request = HTTPConnection(scope)
        path = scope["path"].removeprefix(self._prefix)
        if path == "/oauth2callback":
            send = editing_headers(send, lambda headers: self._return_to_link(request, headers))
        elif not self._sign_in.admits(_claims(request)):
            if path not in _OPEN_PATHS and not path.startswith(_OPEN_FOLDERS):
                return await JSONResponse({"error": "Sign in first."}, status_code=401)(scope, receive, send)
            if path == "/":
                query = quote(scope["query_string"][:_LONGEST_QUERY], safe="=&")
                wanted = cookie(_RETURN_COOKIE, query, self._prefix, _RETURN_SECONDS)
                send = editing_headers(send, lambda headers: headers.append("set-cookie", wanted))
        return await self._app(scope, receive, send)

    def _return_to_link(self, request: HTTPConnection, headers: MutableHeaders) -> None:
        if (wanted := request.cookies.get(_RETURN_COOKIE)) and "location" in headers:
            headers["location"] = f"{self._prefix}/?{quote(unquote(wanted), safe='=&%+')}"
            headers.append("set-cookie", cookie(_RETURN_COOKIE, "", self._prefix, 0))


def _claims(request: HTTPConnection) -> dict[str, Any]:
    """Those in Streamlit's signed cookie, which it offers to a page but not to a route."""
    from streamlit.web.server.starlette.starlette_server_config import USER_COOKIE_NAME
    from streamlit.web.server.starlette.starlette_websocket import _get_signed_cookie_with_chunks

    signed = _get_signed_cookie_with_chunks(request.cookies, USER_COOKIE_NAME)
    claims: dict[str, Any] = json.loads(signed) if signed else {}
    return claims
