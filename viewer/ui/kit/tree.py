"""Lists and tables as a tree of plain data, which the browser builds without ever parsing markup.

One component holds a whole list, so it redraws far faster than a widget for each row would.
"""

from collections.abc import Iterable
from functools import partial
from itertools import islice
from typing import Any

from viewer.text import shorten
from viewer.ui.kit.components import Event, mount
from viewer.ui.kit.context import Context
from viewer.ui.kit.events import handle

Tree = dict[str, Any] | str | None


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
    shown = list(islice(items, most))
    return [*shown, tag("span.soft", f"and {total - most:,} more")] if total > most else shown


def draw_tree(context: Context, tree: Tree, key: str) -> None:
    mount("fxlensTree", tree, key, partial(handle, context))


def choice(text: str, option: str, value: str, chosen: bool = False) -> Tree:
    """Builds a link that sets one of the view's options, or bold text if that value is already chosen."""
    return tag("strong", text) if chosen else option_link(text, option, value)


def listing(heads: Iterable[Tree], rows: Iterable[Tree], *below: Tree) -> Tree:
    return tag("div.fx-listing", tag("div.scroll", table(heads, rows)), *below)


def cells(*contents: Tree) -> list[Tree]:
    return [tag("td", content) for content in contents]
