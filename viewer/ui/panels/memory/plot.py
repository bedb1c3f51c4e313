"""The memory plot, and what a click or a drag in it does."""

from collections.abc import Callable
from functools import cache
from pathlib import Path

import streamlit as st

from viewer.charts.memory import timeline_figure
from viewer.ui.kit.components import draw_chart
from viewer.ui.panels.memory.scope import Scope

_FEWEST_NODES = 3


def draw_plot(scope: Scope, budget: int | None) -> None:
    context = scope.context
    findings = [context.document.analysis.graphs[at].findings for at in scope.graphs]
    spanning = context.document.analysis.spanning.findings
    figure = timeline_figure(
        scope.timeline,
        [
            [*own, *(other for other in spanning if other.graphs[:1] == [at])]
            for own, at in zip(findings, scope.graphs, strict=True)
        ],
        context.dark,
        selected=scope.selected,
        span=context.view.plot_range,
        budget=budget,
    )
    draw_chart(figure, "memory_plot")


def listen_to_plot(scope: Scope) -> None:
    def on_event() -> None:
        match st.session_state["memory_events"].get("event"):
            case {"type": "click", "at": int(at)}:
                scope.select(at)
            case {"type": "zoom", "first": int(first), "last": int(last)}:
                end = len(scope.timeline.curve) - 1
                first = max(min(first, end - _FEWEST_NODES + 1), 0)
                last = min(max(last, first + _FEWEST_NODES - 1), end)
                scope.context.view.plot_range = None if (first, last) == (0, end) else (first, last)
            case {"type": "reset"}:
                scope.context.view.plot_range = None

    _listener()(key="memory_events", data={"chart": "memory_plot"}, on_event_change=on_event)


@cache
def _listener() -> Callable[..., object]:
    script = Path(__file__).with_name("plot_events.js").read_text(encoding="utf-8")
    return st.components.v2.component("fxlens.plot_events", js=script, isolate_styles=False)
