"""The tables of collectives, of their totals by module, and of the ops that were not checked."""

from collections.abc import Callable
from pathlib import PurePath
from typing import Any

import streamlit as st

from fxlens.model.sizes import format_bytes
from planners.sharding.results import ShardingResults, Transfer, totals_by_module
from viewer.text import shorten, to_csv
from viewer.ui.kit.context import Context
from viewer.ui.kit.downloads import download_button
from viewer.ui.kit.paging import chosen_sort, sort_heads
from viewer.ui.kit.tree import Tree, capped, cells, draw_tree, jump, listing, node_link, tag

_MOST_ROWS = 300
_COLUMNS: dict[str, Callable[[Transfer], Any]] = {
    "Node": lambda transfer: transfer.node,
    "Cause": lambda transfer: transfer.cause,
    "Collective": lambda transfer: transfer.collective,
    "Tensor": lambda transfer: transfer.value,
    "Change": lambda transfer: transfer.change,
    "Over": lambda transfer: f"{transfer.over} (inferred)" if transfer.is_inferred else transfer.over,
    "Input": lambda transfer: transfer.input_bytes,
    "Sent per rank": lambda transfer: transfer.sent_bytes,
    "Module": lambda transfer: transfer.module or "",
    "Source": lambda transfer: PurePath(str(transfer.source or "")).name,
}
_BYTES = ("Input", "Sent per rank")


def draw_transfers(context: Context, details: ShardingResults) -> None:
    if not details.transfers:
        st.text("No op that was checked communicates.")
        return
    column, descending = sort = chosen_sort(context, "sharding.sort", _COLUMNS, "-Sent per rank")
    ordered = context.cached(("transfers", column, descending), lambda: _sorted(details.transfers, column, descending))
    heads = sort_heads("sharding.sort", _COLUMNS, sort, _BYTES)
    rows = [_row(context, transfer) for transfer in ordered[:_MOST_ROWS]]
    draw_tree(context, listing(heads, rows, _rest(len(ordered))), "sharding_transfers")
    download_button(
        "Download as CSV",
        lambda: to_csv(list(_COLUMNS), ([cell(transfer) for cell in _COLUMNS.values()] for transfer in ordered)),
        "collectives.csv",
        "text/csv",
        key="sharding_csv",
        type="tertiary",
    )


def _sorted(transfers: list[Transfer], column: str, descending: bool) -> list[Transfer]:
    cell = _COLUMNS[column]
    known = sorted((transfer for transfer in transfers if cell(transfer) is not None), key=cell, reverse=descending)
    return known + [transfer for transfer in transfers if cell(transfer) is None]


def _row(context: Context, transfer: Transfer) -> Tree:
    texts: dict[str, Tree] = {name: shorten(str(cell(transfer)), 40) for name, cell in _COLUMNS.items()}
    for name in _BYTES:
        size = _COLUMNS[name](transfer)
        texts[name] = tag("span.soft", "unknown") if size is None else format_bytes(size)
    if transfer.cause == "implicit":
        texts["Cause"] = tag("span.warning", "▲ implicit")
    elif transfer.cause == "unknown":
        texts["Cause"] = tag(
            "span.soft", "unknown", title="Only the Dynamo graph shows which collectives are implicit."
        )
    view = context.view
    return tag(
        "tr",
        *cells(*texts.values()),
        click=jump(transfer.node, view.graph) | {"subgraph": list(transfer.subgraph)},
        current=(transfer.node, transfer.subgraph) == (view.node, view.subgraph),
    )


def _rest(total: int) -> Tree:
    return tag("span.soft", f"The first {_MOST_ROWS} of {total:,}.") if total > _MOST_ROWS else None


def draw_modules(context: Context, details: ShardingResults) -> None:
    totals = context.cached("transfers by module", lambda: totals_by_module(details.transfers))
    everything = sum(transfer.sent_bytes or 0 for transfer in details.transfers)
    rows = [
        tag(
            "tr",
            *cells(
                shorten(module, 70) or tag("span.soft", "in no module"),
                f"{number:,}",
                "unknown" if unknown == number else f"{'at least ' if unknown else ''}{format_bytes(sent)}",
                f"{sent / everything:.0%}" if everything else None,
            ),
        )
        for module, number, sent, unknown in totals[:_MOST_ROWS]
    ]
    heads = ("Module, with those inside it", "Collectives", "Sent per rank", "Share")
    draw_tree(context, listing(heads, rows, _rest(len(totals))), "sharding_modules")


def draw_unchecked(context: Context, details: ShardingResults) -> None:
    rows = [
        tag(
            "tr",
            *cells(
                shorten(entry.op, 50),
                tag("span", shorten(entry.reason, 90), title=entry.reason),
                tag("div.links", *capped(map(node_link, entry.nodes), len(entry.nodes), 3)),
            ),
        )
        for entry in details.unchecked[:_MOST_ROWS]
    ]
    draw_tree(context, listing(("Op", "Why", "Nodes"), rows, _rest(len(details.unchecked))), "sharding_unchecked")
