"""Memory by device, and the copies between devices."""

from collections import defaultdict

import streamlit as st

from fxlens.model.sizes import format_bytes
from fxlens.wording import counted
from planners.devices import DeviceResults, Transfer
from viewer.charts.devices import device_figure
from viewer.charts.style import PLAIN_CHART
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
            st.plotly_chart(figure, key="devices_plot", theme=None, config=PLAIN_CHART)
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
            tag("td", _way(transfer)),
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


def _way(transfer: Transfer) -> str:
    return f"{transfer.source} → {transfer.target}"


def _totals(transfers: list[Transfer]) -> str:
    """Sums up the bytes sent between each of the busiest pairs of devices."""
    sizes = defaultdict(list)
    for transfer in transfers:
        sizes[_way(transfer)].append(transfer.size)
    known = {way: sum(filter(None, sent)) for way, sent in sizes.items()}

    def total(way: str) -> str:
        if None not in sizes[way]:
            return format_bytes(known[way])
        return f"at least {format_bytes(known[way])}" if known[way] else "unknown"

    return ", ".join(f"{way} {total(way)}" for way in sorted(known, key=lambda way: -known[way])[:4])
