"""Ends a sign-in everywhere: in the browser's other tabs, on other replicas, and for a copy of its cookie."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from viewer.service.sharing import library
from viewer.service.store.keys import digest
from viewer.service.store.records import StoreUnavailable

_ended: set[str] = set()
"""What this process knows of, which also holds while the database is down."""


def sign_out(claims: Mapping[str, Any]) -> None:
    if claims.get("sub"):
        _ended.add(_key(claims))
        with suppress(StoreUnavailable):
            library.store().sign_out(_key(claims))


def is_signed_out(claims: Mapping[str, Any]) -> bool:
    if (key := _key(claims)) not in _ended:
        # While the database is down, open pages keep their graph. Nothing can be read from it or written then.
        with suppress(StoreUnavailable):
            if library.store().is_signed_out(key):
                _ended.add(key)
    return key in _ended


def _key(claims: Mapping[str, Any]) -> str:
    """Names one sign-in. The nonce is new each time, so the account's other browsers stay signed in."""
    return digest(repr([claims.get(name) for name in ("iss", "sub", "nonce", "iat")]))
