"""A link's address, and how far it reaches."""

import socket
from dataclasses import dataclass
from urllib.parse import parse_qs, urlsplit

from viewer.server.deployment import http_url, is_every_interface, is_loopback


@dataclass(frozen=True)
class Reach:
    base: str
    """Without a final slash."""
    local_only: bool = False
    caveat: str = ""


def link(base: str, token: str) -> str:
    return f"{base}/?share={token}"


def token_in(text: str) -> str:
    """The token of a link. Other text is returned as it is."""
    return parse_qs(text.strip().partition("?")[2]).get("share", [text.strip()])[0]


def is_local(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    return is_loopback(host) or is_every_interface(host)


def reach(public_url: str | None, browser_url: str | None, host: str, port: int) -> Reach:
    """`host` and `port` are those that the server listens on."""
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
