"""How this process is set up to serve: one value, fixed before the first request."""

import ipaddress
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from fxlens.errors import Unreadable

DEFAULT_PORT = 8501

VISITOR_COOKIE = "fxlens_visitor"
"""A random key. Without sign-in, it is what makes a browser the owner of its shares."""


@dataclass(frozen=True)
class SignIn:
    """An OpenID Connect client."""

    metadata_url: str
    client_id: str
    client_secret: str = field(repr=False)
    allowed: tuple[str, ...] = ()
    """Addresses, and domains such as `@example.org`. With none, whoever the provider signs in is admitted."""

    def admits(self, claims: Mapping[str, Any]) -> bool:
        if not (claims.get("is_logged_in") and claims.get("sub")):
            return False
        email = str(claims.get("email") or "").lower()
        listed = any(email.endswith(entry) if entry.startswith("@") else email == entry for entry in self.allowed)
        return not self.allowed or (listed and claims.get("email_verified") not in (False, "false"))


@dataclass(frozen=True)
class Deployment:
    team: bool = False
    public_url: str | None = None
    """Without a final slash."""
    database_url: str | None = field(default=None, repr=False)
    """None is the user's default store."""
    sign_in: SignIn | None = None
    secret: str = field(default="", repr=False)
    """Signs the sign-in cookie. Replicas need the same one."""
    api_tokens: tuple[str, ...] = field(default=(), repr=False)
    api_max_bytes: int = 256 << 20
    api_requests_per_minute: int = 60

    @property
    def prefix(self) -> str:
        """Returns the path under which everything is served, such as `/fxlens`. It may be empty."""
        return urlsplit(self.public_url or "").path


_current = Deployment()


def current() -> Deployment:
    return _current


def deploy(deployment: Deployment) -> None:
    global _current
    _current = deployment


def checked_url(text: str, flag: str) -> str:
    """Validates `text` as the base of links, and returns it without a final slash."""
    try:
        parts = urlsplit(text.strip())
        sound = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        sound = False
    if not sound or parts.query or parts.fragment or parts.username or any(sign in text.strip() for sign in ' ;"{}'):
        raise Unreadable(flag, f"{text!r} is not of the form https://HOST[:PORT][/PATH].")
    return f"{parts.scheme}://{parts.netloc.lower()}{parts.path.rstrip('/')}"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")


def is_every_interface(host: str) -> bool:
    return host in ("", "0.0.0.0", "::")


def http_url(host: str, port: int) -> str:
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def is_team_server() -> bool:
    """Whether this process is `fxlens serve`."""
    return current().team
