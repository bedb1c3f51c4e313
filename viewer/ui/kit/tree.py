"""Lists and tables as a tree of plain data, which the browser builds without ever parsing markup.

One component holds a whole list, so it redraws far faster than a widget for each row would.
"""

import hashlib
from collections.abc import Callable, Iterable
from functools import partial
from itertools import islice
from typing import Any

import streamlit as st

from viewer.text import shorten
from viewer.ui.kit.components import Event, mount
from viewer.ui.kit.context import Context
from viewer.ui.kit.events import handle

Tree = dict[str, Any] | str | None

_OPENED_LISTS = "opened_lists"
_MORE_AT_ONCE = 200


def tag(
    name: str, *children: Tree, click: Event | None = None, current: bool = False, test_id: str = "", **attributes: str
) -> Tree:
    """Builds an element.

    `name` is a tag and its classes, as in `span.soft`. The `current` element is scrolled into view.
    """
    kind, *classes = name.split(".")
    attributes["class"] = " ".join([*classes, *(["current"] if current else [])])
    if test_id:
        attributes["data-testid"] = test_id
    return {"tag": kind, "attributes": attributes, "children": [child for child in children if child], "click": click}


def table(heads: Iterable[Tree], rows: Iterable[Tree]) -> Tree:
    return tag("table", tag("thead", tag("tr", *(tag("th", head) for head in heads))), tag("tbody", *rows))


def jump(name: str, graph: int | None = None) -> Event:
    """Returns the event that selects a node, by default in the graph on the canvas."""
    return {"type": "jump", "name": name, "graph": graph}


def option_link(text: str, option: str, value: str) -> Tree:
    """Builds a link that sets one of the view's options."""
    return tag("button.link", text, click={"type": "option", "name": option, "value": value})


def node_link(name: str, text: str | None = None, graph: int | None = None) -> Tree:
    return tag("button.link", shorten(text or name, 30), click=jump(name, graph), title=name)


def capped(items: Iterable[Tree], total: int, most: int = 12) -> list[Tree]:
    """Returns the first `most` items and a link to more. A tab remembers which lists it opened, by how they begin."""
    rest = iter(items)
    shown = list(islice(rest, most))
    if total <= most:
        return shown
    name = hashlib.sha256(ascii((total, shown)).encode()).hexdigest()[:16]
    shown += islice(rest, opened_lists().get(name, 0))
    if left := total - len(shown):
        shown.append(tag("button.link.row", f"and {left:,} more", click={"type": "more", "list": name}))
    return shown


def opened_lists() -> dict[str, int]:
    """Says how many more items this tab shows of each capped list. A cached tree that has one must be keyed by it."""
    opened: dict[str, int] = st.session_state.setdefault(_OPENED_LISTS, {})
    return opened


def draw_tree(context: Context, tree: Tree, key: str) -> None:
    mount_tree(tree, key, partial(handle, context))


def mount_tree(tree: Tree, key: str, on_event: Callable[[Event], None]) -> None:
    """Draws a tree whose clicks go to `on_event`, except those that open a capped list."""

    def receive(event: Event) -> None:
        match event:
            case {"type": "more", "list": str(name)}:
                opened = opened_lists()
                opened[name[:16]] = opened.get(name[:16], 0) + _MORE_AT_ONCE
            case _:
                on_event(event)

    mount("fxlensTree", tree, key, receive)


def choice(text: str, option: str, value: str, chosen: bool = False) -> Tree:
    """Builds a link that sets one of the view's options, or bold text if that value is already chosen."""
    return tag("strong", text) if chosen else option_link(text, option, value)


def listing(heads: Iterable[Tree], rows: Iterable[Tree], *below: Tree) -> Tree:
    return tag("div.fx-listing", tag("div.scroll", table(heads, rows)), *below)


def cells(*contents: Tree) -> list[Tree]:
    return [tag("td", content) for content in contents]
