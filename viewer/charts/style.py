"""The colours, axes and thinning that the charts share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from fxlens.model.sizes import format_bytes

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

MOST_POINTS = 2000
LABELS = {
    "workspace": "Workspace",
    "resident": "Resident inputs",
    "saved": "Saved activations",
    "temporary": "Temporaries",
    "communication": "Communication",
    "output": "Outputs",
}
COLOURS = {
    "workspace": "#a78bfa",
    "resident": "#9ca3af",
    "saved": "#e69f00",
    "temporary": "#3b82f6",
    "communication": "#cc79a7",
    "output": "#009e73",
}


@dataclass(frozen=True)
class Theme:
    text: str
    grid: str
    paper: str
    alarm: str
    warning: str


def theme(dark: bool) -> Theme:
    if dark:
        return Theme("#e5e7eb", "#2d333f", "#0e1117", "#f87171", "#fbbf24")
    return Theme("#1f2937", "#e5e7eb", "#ffffff", "#dc2626", "#b45309")


def translucent(colour: str, opacity: float) -> str:
    return f"rgba({int(colour[1:3], 16)},{int(colour[3:5], 16)},{int(colour[5:7], 16)},{opacity})"


def figure(traces: list[dict[str, Any]], settings: dict[str, Any]) -> Figure:
    """Builds a figure without Plotly's validation, which is slow. A trace without a type is a scatter."""
    from plotly.graph_objects import Figure

    return Figure({"data": [{"type": "scatter"} | trace for trace in traces], "layout": settings}, _validate=False)


def layout(dark: bool, height: int, **overrides: Any) -> dict[str, Any]:
    colours = theme(dark)
    return {
        "template": {},
        "height": height,
        "margin": {"l": 8, "r": 8, "t": 24, "b": 8},
        "font": {"color": colours.text, "size": 12, "family": "system-ui, sans-serif"},
        "paper_bgcolor": "rgba(0,0,0,0)",
        "plot_bgcolor": "rgba(0,0,0,0)",
        "hoverlabel": {"bgcolor": colours.paper, "font": {"color": colours.text}, "align": "left"},
        "legend": {"orientation": "h", "x": 1, "xanchor": "right", "y": 1, "yanchor": "bottom", "traceorder": "normal"},
    } | overrides


def plain_axis(dark: bool, title: str = "", **overrides: Any) -> dict[str, Any]:
    axis = {"showgrid": False, "zeroline": False, "automargin": True, "linecolor": theme(dark).grid}
    return axis | ({"title": {"text": title, "standoff": 2, "font": {"size": 11}}} if title else {}) | overrides


def byte_axis(low: float, high: float, dark: bool) -> dict[str, Any]:
    """Returns an axis with ticks at round numbers of KiB, MiB or GiB."""
    step = 1 << max(int((high - low) / 2.5).bit_length() - 1, 0)
    ticks = list(range(-(-int(low) // step) * step, int(high) + 1, step))
    labels = [format_bytes(tick) for tick in ticks]
    if len(set(labels)) < len(labels):  # A narrow window high up needs more digits.
        power = min((max(ticks).bit_length() - 1) // 10, 4)
        labels = [f"{tick / 1024**power:.7g} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}" for tick in ticks]
    return plain_axis(
        dark,
        range=[low, high],
        tickvals=[float(tick) for tick in ticks],
        ticktext=labels,
        showgrid=True,
        gridcolor=theme(dark).grid,
        fixedrange=True,
    )


def thinned(curve: Sequence[int], first: int, last: int, most: int = MOST_POINTS) -> list[int]:
    """Picks at most `most` positions from `first` to `last`, each the highest of its stretch, so no peak is lost."""
    width = -(-(last - first + 1) // most)
    if width <= 1:
        return list(range(first, last + 1))
    stretches = ((start, curve[start : min(start + width, last + 1)]) for start in range(first, last + 1, width))
    return [start + stretch.index(max(stretch)) for start, stretch in stretches]
