"""Memory against node order, one line for each device."""

from __future__ import annotations

import html
from collections import defaultdict
from itertools import cycle
from typing import TYPE_CHECKING

from fxlens.model.sizes import format_bytes
from planners.memory.profile import Block, MemoryProfile, curve_of
from viewer.canvas.colours import device_colour
from viewer.charts.style import MOST_POINTS, byte_axis, figure, layout, plain_axis, thinned

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_HEIGHT = 240
_MOST_DEVICES = 16


def device_figure(profile: MemoryProfile, dark: bool) -> Figure:
    """Draws each device's memory over time.

    Resident inputs are included, since they fill a device as much as anything else.
    """
    blocks: dict[str | None, list[Block]] = defaultdict(list, {device: [] for device in profile.resident_by_device})
    for block in profile.blocks:
        blocks[block.device].append(block)
    devices = sorted(blocks, key=str)[:_MOST_DEVICES]
    traces, highest = [], 1
    for device, dash in zip(devices, cycle(("solid", "dash", "dot")), strict=False):
        resident = profile.resident_by_device.get(device, 0)
        curve = [resident + size for size in curve_of(blocks[device], len(profile.curve))]
        kept = thinned(curve, 0, len(curve) - 1, MOST_POINTS // len(devices))
        highest = max(highest, *curve)
        traces.append(
            {
                "x": kept,
                "y": [float(curve[at]) for at in kept],
                "text": [format_bytes(curve[at]) for at in kept],
                "name": f"{html.escape(device or 'unknown')}, at most {format_bytes(max(curve))} with inputs",
                "mode": "lines",
                "line": {"shape": "hvh", "color": device_colour(device), "width": 3, "dash": dash},
                "hovertemplate": "%{text} at node %{x}<extra></extra>",
            }
        )
    xaxis = plain_axis(dark, title="node order", tickformat=",d", dtick=1 if len(profile.curve) <= 12 else None)
    axes = {"xaxis": xaxis, "yaxis": byte_axis(0, highest * 1.08, dark)}
    return figure(traces, layout(dark, _HEIGHT, showlegend=True, **axes))
