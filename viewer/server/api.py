"""The HTTP routes, which docs/reference/http.md describes."""

from collections.abc import Awaitable, Callable
from typing import Any

import anyio
import msgspec
from starlette.datastructures import FormData
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import BaseRoute, Route

from fxlens.errors import FxlensError, Unavailable
from viewer.server.admission import RateLimit, admitted
from viewer.service.deployment import current
from viewer.service.store.records import NoAccess

_UPLOADS_AT_ONCE = 1  # The other children stay free for the page.
_MOST_FILES = 1024
_LARGEST_FIELD = 2 << 20

_ROUTES = [
    ("POST", "", "create"),
    ("GET", "", "list"),
    ("GET", "/{share}", "show"),
    ("POST", "/{share}/revisions", "revise"),
    ("PUT", "/{share}/expiry", "expire"),
    ("PUT", "/{share}/copies", "copies"),
    ("DELETE", "/{share}/link", "revoke"),
    ("DELETE", "/{share}", "delete"),
]


def api_routes(prefix: str) -> list[BaseRoute]:
    rate = RateLimit(current().api_requests_per_minute)
    uploads = anyio.CapacityLimiter(_UPLOADS_AT_ONCE)

    def endpoint(action: str) -> Callable[[Request], Awaitable[Response]]:
        async def respond(request: Request) -> Response:
            try:
                request = admitted(request, current(), rate)
                async with request.form(max_files=_MOST_FILES, max_part_size=_LARGEST_FIELD) as form:
                    limiter = uploads if "file" in form else None
                    body = await anyio.to_thread.run_sync(_act, action, request, form, prefix, limiter=limiter)
                return JSONResponse(body, 201 if request.method == "POST" else 200, {"Cache-Control": "no-store"})
            except (HTTPException, FxlensError, OSError, ClientDisconnect) as error:
                return _refusal(error)

        return respond

    routes = [
        Route(f"{prefix}/api/v1/shares{path}", endpoint(action), methods=[verb]) for verb, path, action in _ROUTES
    ]
    return [Route(f"{prefix}/health", _health), *routes]


def _act(action: str, request: Request, form: FormData, prefix: str) -> Any:
    from viewer.server.actions import ACTIONS, Call  # Not at start-up, and not on the event loop.

    base = current().public_url or f"{request.url.scheme}://{request.url.netloc}{prefix}"
    call = Call(request.path_params.get("share", ""), request.headers, form, base)
    return msgspec.to_builtins(ACTIONS[action](call))


def _health(request: Request) -> Response:
    from viewer.service.sharing.library import store

    try:
        store().check_health()
    except FxlensError as error:
        return JSONResponse({"status": "unavailable", "error": str(error)}, 503)
    return JSONResponse({"status": "ok"})


def _refusal(error: Exception) -> Response:
    match error:
        case HTTPException():
            return JSONResponse({"error": error.detail}, error.status_code, error.headers)
        case OSError():
            return JSONResponse({"error": f"The server could not keep the upload. {error.strerror}."}, 507)
        case Unavailable():
            return JSONResponse({"error": str(error)}, 503)
        case NoAccess():
            return JSONResponse({"error": str(error)}, 404)
    return JSONResponse({"error": str(error)}, 422)
