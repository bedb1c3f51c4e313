"""Two memory curves compared, and the peak against a size."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from html import escape
from typing import TYPE_CHECKING

from fxlens.model.sizes import format_bytes
from viewer.charts.memory import HEIGHT
from viewer.charts.style import COLOURS, byte_axis, figure, layout, plain_axis, thinned, translucent

if TYPE_CHECKING:
    from plotly.graph_objects import Figure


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
    """Draws the peak against a symbolic size. `peaks` has the peak and the resident bytes for each value of the
    symbol.
    """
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
