"""The process's store, and the documents that it has open: one for each revision and settings, however many look."""

import threading
from collections import OrderedDict
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

import msgspec

from fxlens import fxl
from fxlens.errors import FxlensError
from fxlens.model import Bundle
from fxlens.settings import Settings
from viewer.service.deployment import current
from viewer.service.document import Document
from viewer.service.opening import open_bundle
from viewer.service.sharing.privacy import without_source
from viewer.service.store.folder import default_database_url
from viewer.service.store.keys import Identity, share_id_of
from viewer.service.store.records import Revision

if TYPE_CHECKING:
    from viewer.service.store.store import Store

_KEPT_WITHOUT_VISITORS = 4
_Key = tuple[str, int, bytes]
"""The share, the revision (negated for its baseline) and the settings."""

_lock = threading.Lock()
_stores: dict[str, "Store"] = {}
_documents: WeakValueDictionary[_Key, Document] = WeakValueDictionary()
_recent: OrderedDict[_Key, Document] = OrderedDict()
_opening: WeakValueDictionary[tuple[str, int], threading.Semaphore] = WeakValueDictionary()


def store() -> "Store":
    from viewer.service.store.store import Store

    location = current().database_url or default_database_url()
    with _lock:
        if location not in _stores:
            _stores[location] = Store(location)
        return _stores[location]


def document(token: str, revision: Revision, owner: Identity | None = None) -> Document:
    """Opens a revision of a share, whose link or `owner` the caller has checked in this run.

    Of visitors who arrive together, one analyses and the rest wait.
    """
    return _document(token, revision, owner, baseline=False)


def baseline(token: str, revision: Revision, owner: Identity | None = None) -> Document | None:
    """Opens the file that a revision's view compares with, if it has one."""
    return _document(token, revision, owner, baseline=True) if revision.has_baseline else None


def _document(token: str, revision: Revision, owner: Identity | None, baseline: bool) -> Document:
    number = -revision.number if baseline else revision.number
    key = _key(token, number, revision.settings)
    with _lock:
        found = _documents.get(key)
        turn = _opening.setdefault(key[:2], threading.Semaphore())
    if found is None:
        with turn:
            with _lock:
                found = _documents.get(key)
                original = next((other.original for at, other in _documents.items() if at[:2] == key[:2]), None)
            if found is None:
                original = original or _stored(token, revision, owner, baseline)
                try:
                    found = open_bundle(original, revision.settings)
                except FxlensError:
                    if not baseline:
                        raise
                    found = open_bundle(original)  # The settings were typed in for the other side of the diff.
                with _lock:
                    found = _documents.setdefault(key, found)
    with _lock:
        _recent[key] = found
        _recent.move_to_end(key)
        if len(_recent) > _KEPT_WITHOUT_VISITORS:
            _recent.popitem(last=False)
    return found


def _stored(token: str, revision: Revision, owner: Identity | None, baseline: bool) -> Bundle:
    bundle = fxl.loads(store().data(token, revision.number, owner, baseline), "This share")
    # The first release left less out, and did not mark its files.
    return without_source(bundle) if revision.without_source and not bundle.without_source else bundle


def adopt(token: str, number: int, opened: Document) -> Document:
    """Returns the shared document of a revision with `opened`'s settings. If there is none yet, `opened` becomes it."""
    with _lock:
        return _documents.setdefault(_key(token, number, opened.settings), opened)


def forget(share_id: str) -> None:
    with _lock:
        for key in [key for key in _documents if key[0] == share_id]:
            _documents.pop(key, None)
            _recent.pop(key, None)


def _key(token: str, number: int, settings: Settings) -> _Key:
    return share_id_of(token), number, msgspec.json.encode(settings, order="sorted")
