"""A link's address, and how far it reaches."""

import re
import socket
import time
from dataclasses import dataclass
from urllib.parse import parse_qs, urlsplit

from fxlens.errors import Unreadable
from viewer.service.deployment import http_url, is_every_interface, is_loopback

REVOKING_LIMIT = (
    "Revoking cannot take back what reviewers have already seen, downloaded, or copied into shares of their own."
)


@dataclass(frozen=True)
class Reach:
    base: str
    """Without a final slash."""
    local_only: bool = False
    caveat: str = ""


def link(base: str, token: str) -> str:
    return f"{base}/?share={token}"


def token_in(text: str) -> str:
    """Extracts the token from a link. Other text is returned as it is."""
    return parse_qs(text.strip().partition("?")[2]).get("share", [text.strip()])[0]


def is_local(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    return is_loopback(host) or is_every_interface(host)


def reach(public_url: str | None, browser_url: str | None, host: str, port: int) -> Reach:
    """Works out who can reach a link to the server that listens on `host` and `port`."""
    seen = urlsplit(browser_url or http_url("127.0.0.1", port))
    path = seen.path.rstrip("/")
    seen_base = f"{seen.scheme}://{seen.netloc}{path}"
    if public_url:
        if is_local(public_url):
            return Reach(public_url, local_only=True)
        if is_loopback(host) and seen_base != public_url:
            return Reach(public_url, caveat=f"The server listens on {host} only, so this needs a proxy or a tunnel.")
        return Reach(public_url)
    if not is_local(seen_base):
        return Reach(seen_base)
    if is_loopback(host):
        return Reach(seen_base, local_only=True)
    name = socket.gethostname() if is_every_interface(host) else host
    caveat = f"It works for those who can reach {name} on port {port}. --public-url sets another address."
    return Reach(http_url(name, port) + path, local_only=is_loopback(name), caveat=caveat)


_SECONDS = {"m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_DURATION = re.compile(r"([1-9]\d{0,3}) ?([mhdw])", re.ASCII)


def expiry_time(duration: str, subject: str = "The expiry") -> float | None:
    """Returns the time at which a duration such as `7d` ends, counted from now, or None for `never`."""
    if (word := duration.strip().lower()) == "never":
        return None
    if not (found := _DURATION.fullmatch(word)):
        raise Unreadable(subject, f"{duration!r} is not a duration such as 30m, 12h, 7d, 2w or never.")
    return time.time() + int(found[1]) * _SECONDS[found[2]]


def moment(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(seconds))


def link_status(revoked: bool, expires_at: float | None) -> str:
    if revoked:
        return "revoked"
    if expires_at is None:
        return "never expires"
    return f"{'expired' if expires_at <= time.time() else 'expires'} {moment(expires_at)}"
