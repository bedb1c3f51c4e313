"""The memory curves of two graphs on one plot."""

from __future__ import annotations

from collections.abc import Sequence
from html import escape
from typing import TYPE_CHECKING

from fxlens.model import Graph
from fxlens.model.sizes import format_bytes
from planners.memory.profile import MemoryProfile
from viewer.charts.style import COLOURS, MOST_POINTS, byte_axis, figure, layout, plain_axis, thinned

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_HEIGHT = 230
_LINES = ({"color": COLOURS["resident"], "dash": "dash"}, {"color": COLOURS["temporary"], "dash": "solid"})


def curves_figure(sides: Sequence[tuple[str, Graph, MemoryProfile]], dark: bool) -> Figure:
    """Draws the memory curves of the earlier and the later graph.

    The x axis is the share of the order, since their lengths differ.
    """
    traces = []
    for (title, graph, profile), line in zip(sides, _LINES, strict=True):
        curve = profile.curve
        points = thinned(curve, 0, len(curve) - 1, MOST_POINTS // len(sides))
        floor = "at least " if profile.unknown_sizes else ""
        traces.append(
            {
                "x": [at / max(len(curve) - 1, 1) for at in points],
                "y": [float(curve[at]) for at in points],
                "customdata": points,
                "text": [f"{escape(graph.nodes[at].name)}: {format_bytes(curve[at])}" for at in points],
                "hoverinfo": "text",
                "name": f"{title}: peak {floor}{format_bytes(profile.peak_bytes)}",
                "mode": "lines+markers",
                "line": {"shape": "hvh", "width": 2, **line},
                "marker": {"size": [9 if at == profile.peak_position else 3 for at in points], "line": {"width": 0}},
                "unselected": {"marker": {"opacity": 1}},
            }
        )
    xaxis = plain_axis(dark, "place in the order", tickformat=".0%")
    yaxis = byte_axis(0, 1.1 * max(1, *(profile.peak_bytes for _, _, profile in sides)), dark)
    return figure(traces, layout(dark, _HEIGHT, xaxis=xaxis, yaxis=yaxis))
