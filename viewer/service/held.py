"""Holds uploads under unguessable tokens, so that a reload, Back or another tab finds them again.

What a tab shows stays in memory. The rest moves to the scratch folder after a while, and is analysed anew when a page
asks for it.
"""

import contextlib
import math
import secrets
import threading
import time
from collections import OrderedDict
from collections.abc import Container, Iterator
from dataclasses import dataclass
from weakref import finalize

import msgspec

from fxlens import limits
from fxlens.model import Bundle
from fxlens.settings import Settings
from viewer.service import scratch
from viewer.service.document import Document
from viewer.service.opening import Opening
from viewer.service.opening_jobs import node_count
from viewer.service.transport import Packed

_IDLE_NODES = 20_000
"""Up to this many nodes stay in memory, with their cached results, although no tab shows them."""


class _File:
    """An upload on disk. The file is deleted when no token needs it any longer."""

    def __init__(self, bundle: Bundle) -> None:
        self.path = scratch.folder() / f"upload-{secrets.token_hex(8)}"
        finalize(self, self.path.unlink, missing_ok=True)
        self.size = self.path.write_bytes(msgspec.msgpack.encode(Packed.of(bundle)))

    def read(self) -> Packed:
        return msgspec.msgpack.decode(self.path.read_bytes(), type=Packed)


@dataclass(eq=False)
class _Entry:
    opening: Opening | None
    """None while it is only on disk."""
    subject: str
    settings: Settings
    used: float
    forever: bool
    file: _File | None = None

    @property
    def document(self) -> Document | None:
        return self.opening.document if self.opening else None


_entries: OrderedDict[str, _Entry] = OrderedDict()
"""The most recently used upload comes last."""
_lock = threading.Lock()


def publish(opening: Opening, forever: bool = False) -> str:
    """Returns the token of `opening`. One that is held `forever` waits in memory for its first visitor."""
    token = secrets.token_urlsafe(16)
    with _lock:
        used = math.inf if forever else time.monotonic()
        _entries[token] = _Entry(opening, opening.subject, opening.settings, used, forever)
    return token


def published(token: str) -> Opening | None:
    with _lock:
        if (entry := _entries.get(token)) is None:
            return None
        _entries.move_to_end(token)
        entry.used = time.monotonic()
        if entry.file and not (entry.opening and (entry.document or not entry.opening.error)):
            entry.opening = Opening.of_packed(entry.file.read, entry.subject, entry.settings)
        return entry.opening


def move_idle_to_disk(shown: Container[Document]) -> bool:
    """Moves to disk the uploads that no tab has shown for a while, and returns whether there were any."""
    files: dict[int, _File] = {}
    idle = list(_idle(shown))
    with _lock:  # Each Apply has a token of its own, but the same upload.
        files |= {id(one.document.original): one.file for one in _entries.values() if one.document and one.file}
    for token, entry, used in idle:
        if (document := entry.document) and not entry.file:
            with contextlib.suppress(OSError):  # With a full disk it stays in memory.
                entry.file = files[id(document.original)] = files.get(id(document.original)) or _File(document.original)
        with _lock:
            if entry.used == used and entry.file:
                entry.opening = None
            elif not document and not entry.forever:  # It was refused.
                del _entries[token]
    _bound_disk()
    return any(entry.opening is None for _, entry, _ in idle)


def _idle(shown: Container[Document]) -> Iterator[tuple[str, _Entry, float]]:
    now, patience = time.monotonic(), limits.IDLE_SECONDS.value
    kept: dict[int, int] = {}
    with _lock:
        for token, entry in reversed(list(_entries.items())):
            if not (entry.opening and entry.opening.finished.is_set()):
                continue
            if (document := entry.document) and document in shown:
                entry.used = now
            elif now - entry.used > patience:
                # Inferred shapes make a second copy of the nodes.
                bundles = (document.original, document.bundle) if document else ()
                sizes = {id(bundle): node_count(bundle) for bundle in bundles}
                if document and sum((kept | sizes).values()) <= _IDLE_NODES:
                    kept |= sizes
                else:
                    yield token, entry, entry.used


def _bound_disk() -> None:
    """Forgets the uploads that were used longest ago, once those on disk take too much room."""
    files: set[_File] = set()
    room = limits.HELD.value
    with _lock:
        for token, entry in reversed(list(_entries.items())):
            if entry.file and entry.file not in files:
                if entry.file.size > room and not (entry.opening or entry.forever):
                    del _entries[token]
                else:
                    files.add(entry.file)
                    room -= entry.file.size
