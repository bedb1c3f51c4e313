"""The pieces that the Sharding and Ranks panels build their tables from."""

from collections.abc import Iterable

from viewer.page.tree import Tree, tag


def choice(text: str, option: str, value: str, chosen: bool = False) -> Tree:
    """A link that sets one of the view's options."""
    click = {"type": "option", "name": option, "value": value}
    return tag("strong", text) if chosen else tag("button.link", text, click=click)


def listing(heads: Iterable[Tree], rows: Iterable[Tree], *below: Tree) -> Tree:
    table = tag("table", tag("thead", tag("tr", *(tag("th", head) for head in heads))), tag("tbody", *rows))
    return tag("div.fx-listing", tag("div.scroll", table), *below)


def cells(*contents: Tree) -> list[Tree]:
    return [tag("td", content) for content in contents]
