"""The memory curves of several orders of one graph, on top of each other."""

from __future__ import annotations

from html import escape
from typing import TYPE_CHECKING, Any

from fxlens.model import Graph
from fxlens.model.sizes import format_bytes
from planners.tools.ordering.result import OURS, RECORDED, Method, Model, Ordering
from viewer.charts.style import COLOURS, byte_axis, figure, layout, plain_axis, theme, thinned

if TYPE_CHECKING:
    from plotly.graph_objects import Figure


_HEIGHT = 200
_LINES: dict[str, dict[str, Any]] = {
    RECORDED: {"color": COLOURS["resident"], "width": 3.5},
    "baseline": {"color": COLOURS["workspace"], "width": 1.2},
    "lpmf": {"color": COLOURS["saved"], "width": 1.2},
    "bfs": {"color": COLOURS["communication"], "width": 1.2},
    "dfs": {"color": COLOURS["output"], "width": 1.2},
    OURS: {"color": COLOURS["temporary"], "width": 1.6},
}


def orders_figure(graph: Graph, ordering: Ordering, dark: bool = False) -> Figure:
    """Draws the memory curve of each order.

    The recorded order and ours show at first, and the others at a click on the legend.
    """
    model, end = ordering.model, len(graph.nodes) - 1
    traces = [_trace(graph, method, model) for method in ordering.methods if model in method.curves]
    if bound := ordering.lower_bound_bytes:
        line = {"color": theme(dark).text, "width": 1, "dash": "dot"}
        ends = {"x": [-0.5, end + 0.5], "y": [float(bound)] * 2}
        traces.append(ends | {"name": "lower bound", "mode": "lines", "line": line, "hoverinfo": "skip"})
    highest = max(method.peak(model) or 0 for method in ordering.methods)
    title = "step of each order"
    settings = layout(
        dark,
        _HEIGHT,
        xaxis=plain_axis(dark, range=[-0.5, end + 0.5], tickformat=",d", title=title, dtick=1 if end < 12 else None),
        yaxis=byte_axis(0, 1.06 * highest + 1, dark),
        hovermode="closest",
        dragmode="zoom",
    )
    return figure(traces, settings)


def _trace(graph: Graph, method: Method, model: Model) -> dict[str, Any]:
    """Builds one order's curve. Each point's `customdata` is its node's position in the recorded order."""
    curve = method.curves[model]
    steps = thinned(curve, 0, len(curve) - 1)
    positions = [method.order[step] for step in steps]
    return {
        "x": steps,
        "y": [float(curve[step]) for step in steps],
        "customdata": [[at] for at in positions],
        "text": [
            f"<b>{escape(graph.nodes[at].name[:40])}</b><br>{format_bytes(curve[step])} alive"
            for at, step in zip(positions, steps, strict=True)
        ],
        "name": method.name,
        "mode": "lines+markers",
        "marker": {"size": 2, "opacity": 0},
        "line": _LINES[method.name] | {"shape": "hvh"},
        "hovertemplate": "%{text}",
        "visible": True if method.name in (RECORDED, OURS) else "legendonly",
    }
