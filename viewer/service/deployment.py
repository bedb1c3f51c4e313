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
    """Addresses, domains such as `@example.org`, and subjects such as `sub:1234`. With none, all are admitted."""
    trust_email: bool = False
    """An address counts as verified where the provider does not say whether it is."""

    def admits(self, claims: Mapping[str, Any]) -> bool:
        return bool(claims.get("is_logged_in") and claims.get("sub")) and self.refusal(claims) is None

    def refusal(self, claims: Mapping[str, Any]) -> str | None:
        """Says why an account that the provider signed in is not admitted."""
        subject, email = f"sub:{claims.get('sub')}", str(claims.get("email") or "").lower()
        if not self.allowed or subject in self.allowed:
            return None
        if not email:
            return (
                "The provider sent no email address for this account, so it is not on this server's list. "
                f"Whoever runs the server can add {subject} to FXLENS_OIDC_ALLOWED."
            )
        addresses = [entry for entry in self.allowed if not entry.startswith("sub:")]
        if not any(email.endswith(entry) if entry.startswith("@") else email == entry for entry in addresses):
            return f"{email} may not use this server. Ask whoever runs it."
        verified = claims.get("email_verified")
        if verified is True or verified == "true" or (verified is None and self.trust_email):
            return None
        if verified is None:
            return (
                f"The provider does not say whether {email} is verified. If it verifies every address, whoever runs "
                "this server can set FXLENS_OIDC_TRUST_EMAIL=1."
            )
        return f"The provider says that {email} is not verified. Verify it there, and sign in again."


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


def checked_public_url(text: str) -> str:
    """Returns `--public-url` as a browser spells it, without the scheme's own port. Sign-in compares the two."""
    parts = urlsplit(checked_url(text, "--public-url"))
    default = {"http": 80, "https": 443}[parts.scheme]
    host = parts.netloc.rpartition(":")[0] if parts.port == default else parts.netloc
    return f"{parts.scheme}://{host}{parts.path}"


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
