"""How long a link lives."""

import re
import time

from fxlens.errors import Unreadable

_SECONDS = {"m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_DURATION = re.compile(r"([1-9]\d{0,3}) ?([mhdw])", re.ASCII)


def expiry_time(duration: str, subject: str = "The expiry") -> float | None:
    """The moment at which `7d`, counted from now, ends; None for `never`."""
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
