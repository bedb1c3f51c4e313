"""The process's store, and the documents that it has open: one for each revision and settings, however many look."""

import threading
from collections import OrderedDict
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

import msgspec

from fxlens import fxl
from fxlens.settings import Settings
from viewer.service.deployment import current
from viewer.service.document import Document
from viewer.service.opening import open_bundle
from viewer.service.store.folder import default_database_url
from viewer.service.store.keys import share_id_of

if TYPE_CHECKING:
    from viewer.service.store.store import Store

_KEPT_WITHOUT_VISITORS = 4
_Key = tuple[str, int, bytes]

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


def document(token: str, number: int, settings: Settings) -> Document:
    """Opens a revision of a share, whose link the caller has checked in this run.

    Of visitors who arrive together, one analyses and the rest wait.
    """
    key = _key(token, number, settings)
    with _lock:
        found = _documents.get(key)
        turn = _opening.setdefault(key[:2], threading.Semaphore())
    if found is None:
        with turn:
            with _lock:
                found = _documents.get(key)
                original = next((other.original for at, other in _documents.items() if at[:2] == key[:2]), None)
            if found is None:
                found = open_bundle(original or fxl.loads(store().data(token, number), "This share"), settings)
                found = adopt(token, number, found)
    with _lock:
        _recent[key] = found
        _recent.move_to_end(key)
        if len(_recent) > _KEPT_WITHOUT_VISITORS:
            _recent.popitem(last=False)
    return found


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
