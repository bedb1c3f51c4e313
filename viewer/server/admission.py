"""The HTTP routes' own guards: a token, a rate and a size. Streamlit gives custom routes none."""

import hmac
import math
import time
from collections import OrderedDict, deque

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import Message

from fxlens.model.sizes import format_bytes
from viewer.service.deployment import Deployment
from viewer.service.store.keys import digest

_WINDOW_SECONDS = 60
_MOST_CLIENTS = 10_000


class RateLimit:
    """Limits each client's requests in a sliding window. It is used from the event loop only."""

    def __init__(self, per_minute: int) -> None:
        self._per_minute = per_minute
        self._requests: OrderedDict[str, deque[float]] = OrderedDict()

    def wait(self, client: str, now: float) -> int:
        """Returns the seconds until `client` may ask again. If there are none, this request is counted."""
        times = self._requests.setdefault(client, deque())
        self._requests.move_to_end(client)
        if len(self._requests) > _MOST_CLIENTS:
            self._requests.popitem(last=False)
        while times and times[0] <= now - _WINDOW_SECONDS:
            times.popleft()
        if len(times) >= self._per_minute:
            return max(1, math.ceil(times[0] + _WINDOW_SECONDS - now))
        times.append(now)
        return 0


def admitted(request: Request, deployment: Deployment, rate: RateLimit) -> Request:
    """Admits a request or raises `HTTPException`. The returned request's body ends in a 413 past the size limit."""
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    given = digest(token.strip())
    valid = scheme.lower() == "bearer" and any(hmac.compare_digest(given, digest(t)) for t in deployment.api_tokens)
    client = given if valid else request.client.host if request.client else ""
    if seconds := rate.wait(client, time.monotonic()):
        message = (
            f"There were over {deployment.api_requests_per_minute} requests in a minute. Try again in {seconds} s."
        )
        raise HTTPException(429, message, {"Retry-After": str(seconds)})
    if not valid and (deployment.api_tokens or deployment.sign_in):
        raise HTTPException(401, "The token is missing or wrong.", {"WWW-Authenticate": "Bearer"})
    if not valid and "origin" in request.headers:
        raise HTTPException(403, "A web page may not use this route without a token.")
    return _limited(request, deployment.api_max_bytes)


def _limited(request: Request, limit: int) -> Request:
    too_large = HTTPException(413, f"The upload is over this server's limit of {format_bytes(limit)}.")
    if int(request.headers.get("content-length") or 0) > limit:
        raise too_large
    received = 0

    async def receive() -> Message:
        nonlocal received
        message = await request.receive()
        received += len(message.get("body", b""))
        if received > limit:
            raise too_large
        return message

    return Request(request.scope, receive)
