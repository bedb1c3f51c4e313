"""A panel's own choices. They live in the view's options, and so in the URL and in a share."""

from collections.abc import Mapping, Sequence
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


def draw_choice(context: Context, name: str, key: str, titles: Mapping[str, str], default: str | None = None) -> str:
    """Draws a row of buttons for an option, and returns the chosen key of `titles`: at first `default` or the first."""
    chosen = chosen_option(context, name, [default, *titles] if default else list(titles))
    kept = keep_option(context, name, key, chosen)
    st.segmented_control(
        "Show", list(titles), format_func=titles.__getitem__, required=True, label_visibility="collapsed", **kept
    )
    return chosen
