"""The pieces that the Sharding and Ranks panels build their tables from."""

from collections.abc import Iterable

from viewer.page.tree import Tree, option_link, table, tag


def choice(text: str, option: str, value: str, chosen: bool = False) -> Tree:
    """A link that sets one of the view's options."""
    return tag("strong", text) if chosen else option_link(text, option, value)


def listing(heads: Iterable[Tree], rows: Iterable[Tree], *below: Tree) -> Tree:
    return tag("div.fx-listing", tag("div.scroll", table(heads, rows)), *below)


def cells(*contents: Tree) -> list[Tree]:
    return [tag("td", content) for content in contents]
