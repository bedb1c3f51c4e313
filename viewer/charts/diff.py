"""The memory curves of two graphs on one plot."""

import html
from collections.abc import Sequence

import plotly.graph_objects as go

from fxlens.model import Graph
from fxlens.sizes import format_bytes
from planners.memory.profile import MemoryProfile

_MOST_POINTS = 1500
_UNITS = ("B", "KiB", "MiB", "GiB", "TiB")
_LINES = ({"color": "#8a8f98", "dash": "dash"}, {"color": "#2f74ff", "dash": "solid"})


def curves_figure(sides: Sequence[tuple[str, Graph, MemoryProfile]]) -> go.Figure:
    """The earlier graph, then the later. The axis is the share of the order, since their lengths differ."""
    power = min(len(_UNITS) - 1, max(max(profile.peak_bytes for _, _, profile in sides).bit_length() - 1, 0) // 10)
    figure = go.Figure()
    for (title, graph, profile), line in zip(sides, _LINES, strict=True):
        curve = profile.curve
        width = -(-len(curve) // _MOST_POINTS)
        buckets = (range(start, min(start + width, len(curve))) for start in range(0, len(curve), width))
        points = [max(bucket, key=curve.__getitem__) for bucket in buckets]
        floor = "at least " if profile.unknown_sizes else ""
        figure.add_scatter(
            x=[at / max(len(curve) - 1, 1) for at in points],
            y=[curve[at] / 1024**power for at in points],
            customdata=points,
            text=[f"{html.escape(graph.nodes[at].name)}: {format_bytes(curve[at])}" for at in points],
            hoverinfo="text",
            name=f"{title}: peak {floor}{format_bytes(profile.peak_bytes)}",
            mode="lines+markers",
            line={"shape": "hvh", "width": 2, **line},
            marker={"size": [9 if at == profile.peak_position else 3 for at in points], "line": {"width": 0}},
            unselected={"marker": {"opacity": 1}},
        )
    figure.update_layout(
        height=230,
        margin={"l": 0, "r": 0, "t": 0, "b": 0},
        legend={"orientation": "h", "y": 1, "yanchor": "bottom"},
        xaxis={"title": "place in the order", "tickformat": ".0%"},
        yaxis={"title": f"{_UNITS[power]} alive", "rangemode": "tozero"},
    )
    return figure
