"""How many nodes wait at each workspace size, against the memory that all contexts then take."""

from __future__ import annotations

from typing import TYPE_CHECKING

from fxlens.model.sizes import format_bytes
from planners.workspace import Demand
from viewer.charts.style import COLOURS, figure, layout, plain_axis, theme

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_HEIGHT = 230


def workspace_figure(demand: Demand, sizes: list[int], chosen: int, dark: bool) -> Figure:
    waits = [len(demand.waiting(size)) for size in sizes]
    bars = {
        "type": "bar",
        "x": list(range(len(sizes))),
        "y": waits,
        "text": waits,
        "textposition": "outside",
        "hoverinfo": "skip",
        "marker": {"color": [theme(dark).warning if size == chosen else COLOURS["workspace"] for size in sizes]},
    }
    ticks = [f"{'▲ ' * (size == chosen)}{format_bytes(size * demand.contexts)}" for size in sizes]
    title = f"memory of all {demand.contexts:,} contexts" if demand.contexts > 1 else "memory"
    xaxis = plain_axis(dark, title=title, tickvals=bars["x"], ticktext=ticks, fixedrange=True)
    yaxis = plain_axis(dark, title="nodes that wait", range=[0, max(*waits, 1) * 1.25], showticklabels=False)
    return figure([bars], layout(dark, _HEIGHT, xaxis=xaxis, yaxis=yaxis, bargap=0.5))
