"""Charts that compare memory: before and after a change, at several sizes, and between two graphs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from html import escape
from typing import TYPE_CHECKING

from fxlens.model import Graph
from fxlens.model.sizes import format_bytes
from planners.memory.profile import MemoryProfile
from viewer.charts.memory import HEIGHT
from viewer.charts.style import COLOURS, MOST_POINTS, byte_axis, figure, layout, plain_axis, thinned, translucent

if TYPE_CHECKING:
    from plotly.graph_objects import Figure


_DIFF_HEIGHT = 230
_DIFF_LINES = ({"color": COLOURS["resident"], "dash": "dash"}, {"color": COLOURS["temporary"], "dash": "solid"})


def comparison_figure(before: Sequence[int], after: Sequence[int], dark: bool) -> Figure:
    traces = []
    for name, curve, colour in (("Now", before, COLOURS["resident"]), ("What if", after, COLOURS["temporary"])):
        points = thinned(curve, 0, len(curve) - 1)
        traces.append(
            {
                "mode": "lines",
                "name": f"{name}: peak {format_bytes(max(curve))}",
                "x": points,
                "y": [float(curve[at]) for at in points],
                "text": [format_bytes(curve[at]) for at in points],
                "hovertemplate": f"{name}: %{{text}}<extra></extra>",
                "line": {"shape": "hvh", "color": colour, "width": 1 if curve is before else 2},
                "fill": "tozeroy" if curve is before else "none",
                "fillcolor": translucent(colour, 0.3),
            }
        )
    xaxis = plain_axis(dark, tickformat=",d", title="node order")
    yaxis = byte_axis(0, 1.1 * max(*before, *after, 1), dark)
    return figure(traces, layout(dark, HEIGHT, xaxis=xaxis, yaxis=yaxis, hovermode="x"))


def size_figure(symbol: str, peaks: Mapping[int, tuple[int, int]], chosen: int, dark: bool) -> Figure:
    """Draws the peak against a symbolic size. `peaks` has the peak and the resident bytes for each of its values."""
    sizes = sorted(peaks)
    series = {
        "Peak": ([peaks[size][0] for size in sizes], COLOURS["temporary"], "solid"),
        "With the resident inputs": ([sum(peaks[size]) for size in sizes], COLOURS["resident"], "dot"),
    }
    traces = [
        {
            "mode": "lines+markers",
            "name": name,
            "x": sizes,
            "y": [float(height) for height in heights],
            "text": [format_bytes(height) for height in heights],
            "hovertemplate": "%{text}<extra></extra>",
            "line": {"color": colour, "dash": dash},
            "marker": {"size": [11 if size == chosen else 5 for size in sizes], "color": colour},
        }
        for name, (heights, colour, dash) in series.items()
    ]
    xaxis = plain_axis(dark, escape(symbol))
    yaxis = byte_axis(0, 1.1 * max([1, *map(sum, peaks.values())]), dark)
    return figure(traces, layout(dark, HEIGHT, xaxis=xaxis, yaxis=yaxis, hovermode="x"))


def curves_figure(sides: Sequence[tuple[str, Graph, MemoryProfile]], dark: bool) -> Figure:
    """Draws the memory curves of the earlier and the later graph.

    The x axis is the share of the order, since their lengths differ.
    """
    traces = []
    for (title, graph, profile), line in zip(sides, _DIFF_LINES, strict=True):
        curve = profile.curve
        points = thinned(curve, 0, len(curve) - 1, MOST_POINTS // len(sides))
        at_least = "at least " if profile.unknown_sizes else ""
        traces.append(
            {
                "x": [at / max(len(curve) - 1, 1) for at in points],
                "y": [float(curve[at]) for at in points],
                "customdata": points,
                "text": [f"{escape(graph.nodes[at].name)}: {format_bytes(curve[at])}" for at in points],
                "hoverinfo": "text",
                "name": f"{title}: peak {at_least}{format_bytes(profile.peak_bytes)}",
                "mode": "lines+markers",
                "line": {"shape": "hvh", "width": 2, **line},
                "marker": {"size": [9 if at == profile.peak_position else 3 for at in points], "line": {"width": 0}},
                "unselected": {"marker": {"opacity": 1}},
            }
        )
    xaxis = plain_axis(dark, "place in the order", tickformat=".0%")
    yaxis = byte_axis(0, 1.1 * max(1, *(profile.peak_bytes for _, _, profile in sides)), dark)
    return figure(traces, layout(dark, _DIFF_HEIGHT, xaxis=xaxis, yaxis=yaxis))
