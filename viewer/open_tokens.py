"""The tokens in `?open=`, under which a page finds an upload again."""

import secrets
import threading
from collections import OrderedDict

from viewer.opening import Opening

_MOST_PUBLISHED = 4
_from_command_line: dict[str, Opening] = {}
_recent: OrderedDict[str, Opening] = OrderedDict()
_lock = threading.Lock()


def publish(opening: Opening, forever: bool = False) -> str:
    """An unguessable token under which a page can find `opening` again, for instance after a reload."""
    token = secrets.token_urlsafe(16)
    with _lock:
        (_from_command_line if forever else _recent)[token] = opening
        while len(_recent) > _MOST_PUBLISHED:
            _recent.popitem(last=False)
    return token


def published(token: str) -> Opening | None:
    return _from_command_line.get(token) or _recent.get(token)
