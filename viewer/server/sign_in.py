"""With sign-in on, keeps every route shut to strangers, and brings a visitor back to their link afterwards.

`st.login` does the signing in. The page itself is guarded by `viewer.ui.review.page.sign_in_gate`.
"""

from urllib.parse import quote, unquote

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from viewer.server.front import cookie, editing_headers
from viewer.service.deployment import SignIn
from viewer.service.sharing.sign_outs import is_signed_out, sign_out
from viewer.ui.kit.streamlit_internals import (
    SIGN_IN_CALLBACK,
    SIGN_IN_FOLDERS,
    SIGN_IN_PATHS,
    SIGN_OUT_PATH,
    signed_in_claims,
)

_RETURN_COOKIE = "fxlens_return"
_RETURN_SECONDS = 1800
_LONGEST_QUERY = 1500
# Beside what signing in needs: the health check, and the routes that check a token themselves.
_OPEN_PATHS = SIGN_IN_PATHS | {"/health"}
_OPEN_FOLDERS = (*SIGN_IN_FOLDERS, "/api/")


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
        if path == SIGN_IN_CALLBACK:
            send = editing_headers(send, lambda headers: self._return_to_link(request, headers))
        elif path == SIGN_OUT_PATH:
            await run_in_threadpool(sign_out, signed_in_claims(request.cookies))
        elif path == "/" and not await self._admits(request):
            query = quote(scope["query_string"][:_LONGEST_QUERY], safe="=&")
            wanted = cookie(_RETURN_COOKIE, query, self._prefix, _RETURN_SECONDS)
            send = editing_headers(send, lambda headers: headers.append("set-cookie", wanted))
        elif path not in _OPEN_PATHS and not path.startswith(_OPEN_FOLDERS) and not await self._admits(request):
            return await JSONResponse({"error": "Sign in first."}, status_code=401)(scope, receive, send)
        return await self._app(scope, receive, send)

    async def _admits(self, request: HTTPConnection) -> bool:
        claims = signed_in_claims(request.cookies)
        return self._sign_in.admits(claims) and not await run_in_threadpool(is_signed_out, claims)

    def _return_to_link(self, request: HTTPConnection, headers: MutableHeaders) -> None:
        if (wanted := request.cookies.get(_RETURN_COOKIE)) and "location" in headers:
            headers["location"] = f"{self._prefix}/?{quote(unquote(wanted), safe='=&%+')}"
            headers.append("set-cookie", cookie(_RETURN_COOKIE, "", self._prefix, 0))
