"""The one way in which a file leaves the page. It says what the file includes, and heeds a share's ban on copies."""

from collections.abc import Callable
from typing import Any

import streamlit as st

from viewer.text import plain
from viewer.text.phrases import source_notice
from viewer.ui.kit import session as sessions

BAN = "The owner of this share does not allow downloads or copies."
_FORBIDDEN = "downloads_forbidden"


def forbid_downloads(forbidden: bool) -> None:
    st.session_state[_FORBIDDEN] = forbidden


def copies_forbidden() -> bool:
    return bool(st.session_state.get(_FORBIDDEN))


def download_button(
    label: str,
    content: str | bytes | Callable[[], str | bytes],
    file_name: str,
    mime: str | None = None,
    *,
    key: str,
    about: str = "",
    notice: str | None = None,
    **look: Any,
) -> None:
    """Offers a file that is made from the open document. `notice` is for one whose source does not follow from that."""
    if copies_forbidden():
        st.button(label, key=f"{key}_forbidden", disabled=True, help=BAN, **look)
        return
    hint = plain(f"{about} {notice or what_leaves()}")
    st.download_button(label, content, file_name, mime, key=key, on_click="ignore", help=hint, **look)


def what_leaves() -> str:
    document = sessions.current().document
    return source_notice(bool(document and document.original.without_source))
