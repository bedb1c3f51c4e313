"""Memory by device, and the copies between devices."""

from collections import defaultdict

import streamlit as st

from fxlens.model.sizes import format_bytes
from fxlens.wording import counted
from planners.devices import DeviceResults, Transfer
from viewer.charts.devices import device_figure
from viewer.ui.kit.components import draw_chart
from viewer.ui.kit.context import Context
from viewer.ui.kit.tree import Tree, draw_tree, jump, table, tag

_MOST_ROWS = 200


def applies(context: Context) -> bool:
    return "devices" in context.analysis.details


def draw(context: Context) -> None:
    plot, transfers = st.columns([3, 2])
    with plot:
        if memory := context.analysis.memory:
            figure = context.cached(("device plot", context.dark), lambda: device_figure(memory, context.dark))
            draw_chart(figure, "devices_plot")
        else:
            st.text("The sizes are unknown, so there is no plot of memory by device.")
    with transfers:
        draw_tree(context, _transfers(context, context.analysis.details["devices"]), "devices_transfers")


def _transfers(context: Context, details: DeviceResults) -> Tree:
    colour = tag("button.link", "Colour the graph by device", click={"type": "colour", "colour": "device"})
    if not details.transfers:
        return tag("div", tag("p", f"Nothing is copied between devices. In use: {', '.join(details.devices)}."), colour)
    largest = sorted(details.transfers, key=lambda transfer: -(transfer.size or 0))[:_MOST_ROWS]
    rows = (
        tag(
            "tr",
            tag("td", transfer.node),
            tag("td", _route(transfer)),
            tag("td", "unknown" if transfer.size is None else format_bytes(transfer.size)),
            tag("td", {True: "non-blocking", False: "blocking", None: ""}[transfer.non_blocking]),
            click=jump(transfer.node, context.view.graph),
            current=transfer.node == context.view.node,
        )
        for transfer in largest
    )
    listing = tag("div.scroll", table(("Transfer", "Devices", "Bytes", "Kind"), rows))
    footer = tag("span.soft", f"{counted(len(details.transfers), 'transfer')}: {_totals(details.transfers)}")
    return tag("div.fx-listing", listing, tag("div.links", footer, colour))


def _route(transfer: Transfer) -> str:
    return f"{transfer.source} → {transfer.target}"


def _totals(transfers: list[Transfer]) -> str:
    """Sums up the bytes sent between each of the busiest pairs of devices."""
    sizes = defaultdict(list)
    for transfer in transfers:
        sizes[_route(transfer)].append(transfer.size)
    known = {route: sum(filter(None, sent)) for route, sent in sizes.items()}

    def total(route: str) -> str:
        if None not in sizes[route]:
            return format_bytes(known[route])
        return f"at least {format_bytes(known[route])}" if known[route] else "unknown"

    return ", ".join(f"{route} {total(route)}" for route in sorted(known, key=lambda route: -known[route])[:4])
