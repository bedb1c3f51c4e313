"""What is alive at a node: by module, and as lifetimes."""

from __future__ import annotations

from collections.abc import Sequence
from html import escape
from typing import TYPE_CHECKING, Any

from fxlens.model.sizes import format_bytes
from planners.memory.alive import Tensor, bytes_by_module
from planners.memory.profile import Block
from planners.memory.timeline import Timeline
from viewer.charts.style import COLOURS, LABELS, figure, layout, plain_axis, theme, translucent

if TYPE_CHECKING:
    from plotly.graph_objects import Figure


_MOST_TILES = 500


def treemap_figure(tensors: Sequence[Tensor], dark: bool) -> Figure:
    """Draws live tensors as a treemap of modules.

    `tensors` has the largest first. A module counts all its tensors, but only the largest get tiles.
    """
    totals = bytes_by_module(tensors)
    paths = sorted(totals, key=lambda path: (-totals[path], len(path)))[:_MOST_TILES]
    ids = {path: f"module {number}" for number, path in enumerate(paths)}
    grey = theme(dark).grid
    tiles = [
        (ids[path], ids[path[:-1]] if path else "", path[-1] if path else "All", totals[path], grey) for path in paths
    ]
    for number, tensor in enumerate(tensors[:_MOST_TILES]):
        if parent := ids.get(tuple(tensor.module.split(".")) if tensor.module else ()):
            block = tensor.block
            tiles.append(
                (f"tensor {number}", parent, block.name, block.size, translucent(COLOURS[block.category], 0.6))
            )
    trace = {
        "type": "treemap",
        "ids": [tile[0] for tile in tiles],
        "parents": [tile[1] for tile in tiles],
        "labels": [f"{escape(tile[2])} · {format_bytes(tile[3])}" for tile in tiles],
        "values": [float(tile[3]) for tile in tiles],
        "marker": {"colors": [tile[4] for tile in tiles], "line": {"color": theme(dark).paper}},
        "textfont": {"color": theme(dark).text},
        "branchvalues": "total",
        "hovertemplate": "%{label}<br>%{percentRoot:.1%}<extra></extra>",
    }
    return figure([trace], layout(dark, 380, uniformtext={"minsize": 10, "mode": "hide"}))


def lifetimes_figure(timeline: Timeline, blocks: Sequence[Block], at: int, dark: bool) -> Figure:
    """Draws a bar for each block's lifetime, with a tick for each use."""
    traces: list[dict[str, Any]] = []
    for category, label in LABELS.items():
        if rows := [(row, block) for row, block in enumerate(blocks) if block.category == category]:
            traces.append(
                {
                    "type": "bar",
                    "orientation": "h",
                    "name": label,
                    "y": [row for row, _ in rows],
                    "base": [max(block.first, 0) - 0.5 for _, block in rows],
                    "x": [block.last - max(block.first, 0) + 1 for _, block in rows],
                    "hovertext": [_lifetime(timeline, block) for _, block in rows],
                    "hoverinfo": "text",
                    "marker": {"color": translucent(COLOURS[category], 0.75)},
                }
            )
    uses = [(user, row) for row, block in enumerate(blocks) for user in block.users[-100:]]
    tick = {"symbol": "line-ns-open", "size": 9, "color": theme(dark).text}
    traces.append(
        {"mode": "markers", "name": "Use", "marker": tick, "hoverinfo": "skip"}
        | {"x": [user for user, _ in uses], "y": [row for _, row in uses]}
    )
    names = [f"{escape(block.name[:40])} · {format_bytes(block.size)}" for block in blocks]
    line = {"color": theme(dark).text, "width": 1}
    settings = layout(
        dark,
        70 + 20 * len(blocks),
        barmode="overlay",
        xaxis=plain_axis(dark, range=[-0.5, len(timeline.curve) - 0.5], tickformat=",d"),
        yaxis=plain_axis(
            dark, tickvals=list(range(len(blocks))), ticktext=names, range=[len(blocks) - 0.5, -0.5], fixedrange=True
        ),
        shapes=[{"type": "line", "yref": "paper", "x0": at, "x1": at, "y0": 0, "y1": 1, "line": line}],
    )
    return figure(traces, settings)


def _lifetime(timeline: Timeline, block: Block) -> str:
    start = "the start" if block.first < 0 else timeline.node(block.first).name
    return escape(f"{block.name}: from {start} to {timeline.node(block.last).name}")
