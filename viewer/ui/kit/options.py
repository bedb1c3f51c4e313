"""Widgets whose values live in the link."""

from collections.abc import Sequence
from typing import Any

import streamlit as st

from viewer.ui.kit.context import Context


def keep_option(context: Context, name: str, key: str, shown: object) -> dict[str, Any]:
    """Returns the arguments for a widget that shows `shown` and keeps the user's choice in the link."""

    def change() -> None:
        chosen = st.session_state[key]
        set_option(context, name, "" if chosen is None else str(chosen).strip())

    st.session_state[key] = shown
    return {"key": key, "on_change": change}


def set_option(context: Context, name: str, text: str) -> None:
    """Sets one of the view's options. An empty text takes the option out of the link."""
    if text:
        context.view.options[name] = text
    else:
        context.view.options.pop(name, None)


def chosen_option(context: Context, name: str, offered: Sequence[str]) -> str:
    """Returns the link's choice for an option, or the first of `offered` if the link holds some other text."""
    wanted = context.view.options.get(name, "")
    return wanted if wanted in offered else offered[0]


def whole_number(text: str) -> int | None:
    """Parses a number from a link, or returns None unless the text is at most twelve digits."""
    return int(text) if text.isascii() and text.isdigit() and len(text) <= 12 else None
