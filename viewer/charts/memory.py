"""Bytes against node order, stacked by category."""

from __future__ import annotations

from collections.abc import Iterable
from html import escape
from typing import TYPE_CHECKING, Any

from fxlens.model.sizes import format_bytes
from planners.findings import Finding, Severity
from planners.memory.budget import Need
from planners.memory.timeline import Timeline
from viewer.charts.style import COLOURS, LABELS, byte_axis, figure, layout, plain_axis, theme, thinned, translucent

if TYPE_CHECKING:
    from plotly.graph_objects import Figure


HEIGHT = 210
_MOST_MARKS = 300
_MOST_MARKERS = 150
_LONGEST_NAME = 40
_SYMBOLS = {Severity.ERROR: "x", Severity.WARNING: "triangle-up", Severity.INFO: "circle-open"}

Json = dict[str, Any]


def timeline_figure(
    timeline: Timeline,
    findings: Iterable[Iterable[Finding]] = (),
    dark: bool = False,
    *,
    selected: int | None = None,
    span: tuple[int, int] | None = None,
    budget: int | None = None,
) -> Figure:
    """Draws the memory timeline. `findings` holds a list for each part, and every x is a position on the timeline."""
    plot = _Plot(timeline, dark, span)
    over = None if budget is None else Need.of(timeline).against(budget).first_over
    plot.add_stack([timeline.peak_position, selected, over])
    plot.add_estimate()
    plot.add_findings(findings)
    if budget is not None:
        plot.add_budget(budget, over)
    if len(timeline.parts) > 1:
        plot.add_rule(timeline.parts[1].offset - 0.5, "backward →", "dot")
    if selected is not None:
        plot.add_rule(selected, "" if selected == timeline.peak_position else _name(timeline, selected), "solid")
    plot.add_peak()
    return plot.as_figure()


def _name(timeline: Timeline, at: int) -> str:
    name = timeline.node(at).name
    return escape(name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 1]}…")


def _first_drawn(timeline: Timeline) -> int:
    """Skips the inputs that an FX graph lists first. They compute nothing, and can take up half of the axis."""
    nodes = timeline.parts[0].graph.nodes
    first_op = next((at for at, node in enumerate(nodes) if node.op not in ("placeholder", "get_attr")), 0)
    return min(first_op, timeline.peak_position)


class _Plot:
    def __init__(self, timeline: Timeline, dark: bool, span: tuple[int, int] | None) -> None:
        self._timeline, self._dark, self._theme = timeline, dark, theme(dark)
        end = len(timeline.curve) - 1
        self._first, self._last = sorted(min(max(at, 0), end) for at in span or (_first_drawn(timeline), end))
        self._base = timeline.base_bytes
        self._highest = max(timeline.curve[self._first : self._last + 1])
        self._lowest = 0
        self._traces: list[Json] = []
        self._shapes: list[Json] = []
        self._labels: list[Json] = []

    def add_stack(self, wanted: list[int | None]) -> None:
        timeline = self._timeline
        extra = [at for at in (*wanted, self._first, self._last) if at is not None and self._shows(at)]
        points = sorted({*thinned(timeline.curve, self._first, self._last), *extra})
        # The first and the last node get their full width.
        x = [points[0] - 0.5, *points, points[-1] + 0.5]
        padded = [points[0], *points, points[-1]]
        bands = {"workspace": timeline.workspace_bytes, "resident": timeline.resident_bytes}
        layers = {name: [size] * len(x) for name, size in bands.items() if size}
        layers |= {name: [curve[at] for at in padded] for name, curve in timeline.by_category.items()}
        for name, heights in layers.items():
            self._traces.append(
                {
                    "x": x,
                    "y": [float(height) for height in heights],
                    "name": f"{LABELS[name]} ({format_bytes(bands[name])})" if name in bands else LABELS[name],
                    "mode": "lines",
                    "stackgroup": "memory",
                    "line": {"width": 0, "shape": "hvh", "color": COLOURS[name]},
                    "fillcolor": translucent(COLOURS[name], 0.4 if name in bands else 0.75),
                    "hoverinfo": "skip",
                }
            )
        self._traces.append(
            {
                "x": points,
                "y": [self._height(at) for at in points],
                "text": [self._hover(at) for at in points],
                "name": "Alive",
                # A marker is an element of the page, so a long curve is hovered and clicked as a line of no width.
                "mode": "markers" if len(points) < _MOST_MARKERS else "lines",
                "line": {"width": 0, "color": self._theme.text},
                "marker": {"size": 3, "color": self._theme.text, "opacity": 0.5},
                "hovertemplate": "%{text}<extra></extra>",
                "showlegend": False,
            }
        )

    def add_estimate(self) -> None:
        if curve := self._timeline.inductor_curve:
            points = thinned(curve, self._first, self._last)
            self._highest = max(self._highest, *(curve[at] for at in points))
            self._traces.append(
                {
                    "x": points,
                    "y": [float(self._base + curve[at]) for at in points],
                    "name": f"Inductor's estimate ({format_bytes(max(curve))})",
                    "mode": "lines",
                    "line": {"width": 1.3, "dash": "3px,2px", "shape": "hvh", "color": self._theme.text},
                    "hoverinfo": "skip",
                }
            )

    def add_findings(self, findings: Iterable[Iterable[Finding]]) -> None:
        marks: dict[Severity, dict[int, str]] = {severity: {} for severity in Severity}
        for part, own in zip(self._timeline.parts, findings, strict=False):
            for finding in own:
                at = part.graph.index.position.get(finding.nodes[0]) if finding.nodes else None
                if at is not None and not finding.subgraph and self._shows(at + part.offset):
                    marks[finding.severity].setdefault(at + part.offset, finding.rule)
        for severity, rules in marks.items():
            if points := list(rules)[:_MOST_MARKS]:
                colour = {Severity.ERROR: self._theme.alarm, Severity.WARNING: self._theme.warning}.get(severity)
                self._traces.append(
                    {
                        "x": points,
                        "y": [self._height(at) for at in points],
                        "text": [f"{escape(rules[at])} at {_name(self._timeline, at)}" for at in points],
                        "name": severity.value.capitalize(),
                        "mode": "markers",
                        "marker": {"symbol": _SYMBOLS[severity], "size": 10, "color": colour or self._theme.text},
                        "hovertemplate": "%{text}<extra></extra>",
                        "cliponaxis": False,
                    }
                )

    def add_budget(self, budget: int, over: int | None) -> None:
        text = f"budget {format_bytes(budget)}"
        if over is not None:
            text += f", first exceeded at {_name(self._timeline, over)}"
        if budget - self._base > 4 * self._highest:
            return  # It would flatten the curve.
        self._highest, self._lowest = max(self._highest, budget - self._base), min(0, budget - self._base)
        line = {"color": self._theme.alarm, "width": 1.5, "dash": "dash"}
        self._shapes.append(
            {"type": "line", "xref": "paper", "x0": 0, "x1": 1, "y0": budget, "y1": budget, "line": line}
        )
        on_left = not self._is_left(self._timeline.peak_position)
        side = {"xref": "paper", "x": 0 if on_left else 1, "xanchor": "left" if on_left else "right"}
        self._label(text, self._theme.alarm, y=budget, yanchor="bottom", **side)
        if over is not None and self._shows(over):
            self._mark(over, "circle-open", 12, self._theme.alarm)

    def add_rule(self, x: float, text: str, dash: str) -> None:
        if self._shows(x):
            line = {"color": self._theme.text, "width": 1, "dash": dash}
            self._shapes.append({"type": "line", "yref": "paper", "x0": x, "x1": x, "y0": 0, "y1": 1, "line": line})
            if text and dash == "solid":
                self._label(text, self._theme.text, x=x, yref="paper", y=0, yanchor="bottom", xanchor=self._side(x))
            elif text:
                self._label(text, self._theme.text, x=x, yref="paper", y=0.14, yanchor="bottom", xanchor="left")

    def add_peak(self) -> None:
        timeline, at = self._timeline, self._timeline.peak_position
        if self._shows(at):
            size = f"{'at least ' if timeline.is_lower_bound else ''}{format_bytes(timeline.peak_bytes)}"
            text = f"<b>peak {size}</b> at {_name(timeline, at)}"
            if self._base:
                text += f" ({format_bytes(self._base + timeline.peak_bytes)} in all)"
            self._mark(at, "diamond", 9, self._theme.text)
            self._label(text, self._theme.text, x=at, y=self._height(at), yanchor="bottom", xanchor=self._side(at))

    def as_figure(self) -> Figure:
        reach = max(self._highest - self._lowest, 1)
        # Large resident inputs would flatten the curve, so only the top of their band shows.
        low = max(0.0, self._base + self._lowest - 0.3 * reach)
        can_run = all(part.profile.can_run for part in self._timeline.parts)
        title = "node order" if can_run else "recorded order, in which the graph cannot run"
        title += " (a lower bound: some sizes are unknown)" if self._timeline.is_lower_bound else ""
        xaxis = plain_axis(self._dark, title, range=[self._first - 0.5, self._last + 0.5], tickformat=",d")
        if self._last - self._first < 12:
            xaxis["dtick"] = 1
        settings = layout(
            self._dark,
            HEIGHT,
            xaxis=xaxis,
            yaxis=byte_axis(low, self._base + self._highest + 0.2 * reach, self._dark),
            shapes=self._shapes,
            annotations=self._labels,
            hovermode="x",
            dragmode="zoom",
            showlegend=True,
        )
        settings["legend"] |= {"itemclick": False, "itemdoubleclick": False}
        return figure(self._traces, settings)

    def _shows(self, x: float) -> bool:
        return self._first <= x <= self._last

    def _is_left(self, x: float) -> bool:
        return 2 * x < self._first + self._last

    def _side(self, x: float) -> str:
        return "left" if self._is_left(x) else "right"

    def _height(self, at: int) -> float:
        return float(self._base + self._timeline.curve[at])

    def _hover(self, at: int) -> str:
        timeline = self._timeline
        text = f"<b>{_name(timeline, at)}</b><br>{format_bytes(timeline.curve[at])} alive"
        if timeline.inductor_curve:
            text += f"<br>{format_bytes(timeline.inductor_curve[at])} by Inductor's estimate"
        return text

    def _mark(self, at: int, symbol: str, size: int, colour: str) -> None:
        marker = {"symbol": symbol, "size": size, "color": colour}
        point = {"x": [at], "y": [self._height(at)], "mode": "markers", "marker": marker}
        self._traces.append(point | {"hoverinfo": "skip", "showlegend": False, "cliponaxis": False})

    def _label(self, text: str, colour: str, **place: Any) -> None:
        look = {"showarrow": False, "font": {"color": colour}, "bgcolor": translucent(self._theme.paper, 0.75)}
        self._labels.append(
            {"text": text, "yshift": 4, "xshift": 7 if place["xanchor"] == "left" else -7} | look | place
        )
