"""Gives back the memory of the uploads that no tab shows any longer."""

import ctypes
import gc
import logging
import sys
import threading
import time
from functools import cache

import streamlit as st

from fxlens import limits
from viewer.service import held
from viewer.service.document import Document
from viewer.ui.kit.session import Session, current
from viewer.ui.kit.streamlit_internals import forget_earlier_widgets, state_of_tabs

_MMAP_THRESHOLD = -3
_log = logging.getLogger(__name__)


@cache
def start() -> None:
    _tell_glibc("mallopt", _MMAP_THRESHOLD, 1 << 20)  # Left to itself, it comes to keep freed blocks of up to 32 MiB.
    threading.Thread(target=_release_memory_forever, name="housekeeping", daemon=True).start()


def after_drawing() -> None:
    """Lets go of the tab's earlier document, which the callbacks of its widgets still hold."""
    if st.session_state.get("drawn_document") != (drawn := id(current().document)):
        st.session_state["drawn_document"] = drawn
        forget_earlier_widgets()


def _release_memory_forever() -> None:
    in_use: set[int] = set()
    while True:
        time.sleep(limits.IDLE_SECONDS.value / 4)
        try:
            before, (in_use, moved) = in_use, _move_idle_uploads()
            if moved or before - in_use:
                _return_freed_memory()
        except Exception:
            _log.exception("Moving idle uploads to disk failed")


def _move_idle_uploads() -> tuple[set[int], bool]:
    """Returns the identities of the documents in use, and whether others moved to disk."""
    sessions: list[Session] = state_of_tabs("session")
    shown: set[Document] = {session.document for session in sessions if session.document}
    return set(map(id, shown)), held.move_idle_to_disk(shown)


def _return_freed_memory() -> None:
    gc.collect()  # A document holds cycles, and the collector seldom runs by itself.
    _tell_glibc("malloc_trim", 0)  # It keeps what is freed in the middle of its heaps.


def _tell_glibc(name: str, *arguments: int) -> None:
    if sys.platform == "linux" and (function := getattr(ctypes.CDLL(None), name, None)):
        function(*arguments)
