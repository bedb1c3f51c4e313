"""The charts of a plan: the run's curve after the change, and the peak against recomputation."""

from __future__ import annotations

from collections.abc import Sequence
from html import escape
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from fxlens.model.sizes import format_bytes
from planners.tools.plan.advice import Point
from planners.tools.plan.pricing import Plan, modules_in_words
from viewer.charts.run import RunPlot, add_compared, run_plot
from viewer.charts.style import COLOURS, byte_axis, figure, layout, plain_axis, theme

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_HEIGHT = 250


def plan_plot(plan: Plan, budget: int | None, span: tuple[int, int] | None = None) -> RunPlot:
    """Stacks the predicted memory by category, under the line of the recorded total."""
    graph, recorded = plan.step.graph, plan.step.memory
    predicted = replace(recorded, peaks=[plan.peak], curves={plan.peak.device: plan.curve}, allocator={})
    plot = replace(run_plot(graph, predicted, span=span), headline=None, budget=budget)
    if plan.changes:
        plot.peak.text = f"{'estimated' if plan.estimates else 'predicted'} {plot.peak.text}"
        add_compared(plot, graph, graph, replace(recorded, peaks=[recorded.accelerator_peak]), "now")
    return plot


def frontier_figure(plan: Plan, points: Sequence[Point], budget: int | None, dark: bool) -> Figure:
    """Draws the cheapest checkpointing for each peak, with the plan on view among them."""
    step, colours = plan.step, theme(dark)

    def share(flops: int | None) -> float:
        return (flops or 0) / max(step.flops, 1)

    traces: list[dict[str, Any]] = [
        {
            "mode": "lines+markers",
            "name": "Cheapest checkpointing; click a point",
            "x": [share(point.flops) for point in points],
            "y": [float(point.peak_bytes) for point in points],
            "customdata": [point.budget for point in points],
            "text": [
                f"{format_bytes(point.peak_bytes)}: {escape(modules_in_words(step, point.modules)) or 'no checkpoint'}"
                for point in points
            ],
            "hoverinfo": "text",
            "line": {"color": COLOURS["temporary"]},
            "marker": {"size": 9},
            "unselected": {"marker": {"opacity": 1}},
        },
        {
            "mode": "markers",
            "name": "The ticked changes",
            "x": [share(plan.extra_flops)],
            "y": [float(plan.peak.bytes)],
            "hoverinfo": "skip",
            "marker": {"size": 16, "symbol": "diamond-open", "color": COLOURS["saved"], "line": {"width": 2}},
            "unselected": {"marker": {"opacity": 1}},
        },
    ]
    highest = max(plan.peak.bytes, *(point.peak_bytes for point in points))
    if budget is not None and budget <= 2 * highest:
        highest = max(highest, budget)
        across = [0, max(0.01, *traces[0]["x"], *traces[1]["x"])]
        line = {"color": colours.alarm, "dash": "dash", "width": 1}
        traces.append(
            {
                "mode": "lines",
                "name": "Budget",
                "x": across,
                "y": [float(budget)] * 2,
                "line": line,
                "hoverinfo": "skip",
            }
        )
    xaxis = plain_axis(dark, "extra FLOPs in each step", tickformat=".1~%", fixedrange=True)
    return figure(traces, layout(dark, _HEIGHT, xaxis=xaxis, yaxis=byte_axis(0, 1.1 * highest, dark)))
