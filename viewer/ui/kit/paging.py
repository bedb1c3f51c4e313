"""Shows a long list a page at a time, and sorts a table by the column that the user chose."""

import zlib
from collections.abc import Collection, Sequence
from typing import TypeVar

import streamlit as st

from viewer.text.parsing import whole_number
from viewer.ui.kit.context import Context
from viewer.ui.kit.tree import Tree, option_link, tag

_Item = TypeVar("_Item")
_ROWS = 100


def page_of(
    context: Context, name: str, positions: Sequence[int], listing: str = "", follow: bool = True
) -> tuple[Sequence[int], Tree]:
    """Returns one page of `positions`, and the buttons that turn it.

    It is the page that the user turned to, until the selection moves to another or `listing` changes.
    Without `follow`, a new listing starts at its top and not at the selection.
    """
    view = context.view
    listing_mark, selection_mark = _digest(f"{view.graph} {view.subgraph} {listing}"), _digest(view.node or "")
    number, _, marks = view.options.get(f"{name}.page", "").partition(" ")
    same_listing = marks.startswith(f"{listing_mark} ")
    page = (whole_number(number) or 0) if same_listing else 0
    selected = context.position
    if marks != f"{listing_mark} {selection_mark}" and (follow or same_listing) and selected in positions:
        page = positions.index(selected) // _ROWS
    last = max(len(positions) - 1, 0) // _ROWS
    page = min(page, last)
    view.options[f"{name}.page"] = f"{page} {listing_mark} {selection_mark}"

    def turn(text: str, to: int) -> Tree:
        value = f"{to} {listing_mark} {selection_mark}"
        return option_link(text, f"{name}.page", value) if to != page and 0 <= to <= last else None

    shown = positions[page * _ROWS : (page + 1) * _ROWS]
    place = f"{min(page * _ROWS + 1, len(positions)):,}–{page * _ROWS + len(shown):,} of {len(positions):,}"
    buttons = turn("First", 0), turn("Previous", page - 1), turn("Next", page + 1), turn("Last", last)
    return shown, tag("div.links", tag("span.soft", place), *buttons)


def _digest(text: str) -> str:
    """Hashes what a page number belongs to, because an option is too short for the texts themselves."""
    return f"{zlib.crc32(text.encode()):x}"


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


def chosen_sort(context: Context, option: str, columns: Collection[str], default: str) -> tuple[str, bool]:
    """Returns the column that a table is sorted by, and whether downwards. A leading `-` in the option says that."""
    sort = context.view.options.get(option, default)
    sort = sort if sort.removeprefix("-") in columns else default
    return sort.removeprefix("-"), sort.startswith("-")


def sort_heads(option: str, columns: Collection[str], sort: tuple[str, bool], sizes: Collection[str]) -> list[Tree]:
    """Builds the headings that sort a table. The columns in `sizes` sort downwards at the first click."""
    column, descending = sort

    def head(name: str) -> Tree:
        arrow = "" if name != column else " ↓" if descending else " ↑"
        then_descending = not descending if name == column else name in sizes
        return option_link(f"{name}{arrow}", option, f"-{name}" if then_descending else name)

    return list(map(head, columns))
