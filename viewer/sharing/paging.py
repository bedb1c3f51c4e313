"""Shows a long list of shares or threads a page at a time."""

from collections.abc import Sequence
from typing import TypeVar

import streamlit as st

_Item = TypeVar("_Item")


def one_page(items: Sequence[_Item], size: int, key: str) -> Sequence[_Item]:
    if len(items) <= size:
        return items
    start = st.selectbox(
        "Page",
        range(0, len(items), size),
        format_func=lambda first: f"From {first + 1:,}",
        key=key,
        label_visibility="collapsed",
        width=150,
    )
    return items[start : start + size]
