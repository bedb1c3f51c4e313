"""A table whose cells may be links to nodes."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from viewer.page.tree import Tree, draw_tree, node_link, table, tag
from viewer.panels.memory.scope import Scope
from viewer.text import shorten

_Item = TypeVar("_Item")
_MOST_ROWS = 200


def draw_table(
    scope: Scope,
    key: str,
    columns: Sequence[str],
    items: Sequence[_Item],
    row: Callable[[_Item], Sequence[Tree | int]],
) -> None:
    """`items` has the largest first. A cell that is a number is a position on the timeline."""

    def cell(content: Tree | int) -> Tree:
        if isinstance(content, int):
            name = scope.name(content)
            return tag("td", node_link(name, shorten(name, 32), scope.graph_at(content)))
        return tag("td", shorten(content, 100) if isinstance(content, str) else content)

    rows = (tag("tr", *map(cell, row(item))) for item in items[:_MOST_ROWS])
    rest = tag("span.soft", f"The largest {_MOST_ROWS} of {len(items):,}.") if len(items) > _MOST_ROWS else None
    draw_tree(scope.context, tag("div.fx-listing", tag("div.scroll", table(columns, rows)), rest), key)
