"""Searches for a better order, and shows it beside Inductor's."""

from contextlib import closing
from typing import Any

import streamlit as st

from fxlens import limits
from planners.tools.ordering import DEFAULT_SECONDS, search_orders
from planners.tools.ordering.export import export_order, why_not_exportable
from planners.tools.ordering.result import Model, Ordering
from viewer.charts.orders import orders_figure
from viewer.report.order import MODEL_NAMES, method_rows, progress_line, summary
from viewer.service import worker
from viewer.text import plain
from viewer.ui.kit.components import draw_chart
from viewer.ui.kit.context import Context, draw_choice
from viewer.ui.kit.downloads import download_button
from viewer.ui.kit.streamlit_internals import Container
from viewer.ui.kit.tree import draw_tree, table, tag

_TIME_LIMITS = (2.0, DEFAULT_SECONDS, 60.0, 240.0)


def applies(context: Context) -> bool:
    return context.analysis.memory is not None and not context.view.subgraph


def draw(context: Context) -> None:
    found: dict[Model, Ordering] = context.cached("orderings", dict)
    with st.container(horizontal=True, vertical_alignment="center"):
        started = st.button("Search", type="primary", key="order_search")
        model = _choose_model(context)
        seconds = st.selectbox(
            "Time limit",
            [limit for limit in _TIME_LIMITS if limit < limits.WORKER_SECONDS.value] or _TIME_LIMITS[:1],
            index=int(limits.WORKER_SECONDS.value > DEFAULT_SECONDS),
            format_func="At most {:g} s".format,
            key="order_seconds",
            label_visibility="collapsed",
            width=150,
        )
        beside = st.empty()
        if started:
            found[model] = _search(context, model, seconds, beside)
        if (ordering := found.get(model)) and not ordering.obstacle:
            _offer_export(context, ordering, beside)
    if ordering is None:
        st.text("Search looks for the node order with the lowest peak. It stops as soon as an order is proven optimal.")
    elif ordering.obstacle:
        st.info(plain(ordering.obstacle))
    else:
        _draw_result(context, ordering)


def _choose_model(context: Context) -> Model:
    if context.graph.kind != "scheduler":
        return "real"
    titles: dict[str, str] = dict(MODEL_NAMES.items())
    return "inductor" if draw_choice(context, "order.model", "order_model", titles) == "inductor" else "real"


def _search(context: Context, model: Model, seconds: float, place: Container) -> Ordering:
    place.progress(0.0, "Scoring the known orders", width=520)
    events: Any = worker.stream(search_orders, context.graph, model, seconds)
    # A click elsewhere ends this run of the page at its next update; closing the stream then stops the child.
    with closing(events):
        for event in events:
            if not isinstance(event, Ordering):
                place.progress(event.fraction, plain(progress_line(event)), width=520)
    place.empty()
    assert isinstance(event, Ordering)
    return event


def _offer_export(context: Context, ordering: Ordering, place: Container) -> None:
    graph = context.graph
    if reason := why_not_exportable(graph):
        place.caption(plain(reason))
        return
    usage = "apply_order(gm)" if graph.kind == "fx" else "install() before the model is compiled"
    with place:
        download_button(
            "Export the order",
            lambda: export_order(graph, ordering.order),
            "fxlens_order.py",
            "text/x-python",
            key="order_export",
            about=f"A Python file: import it and call {usage}.",
        )


def _draw_result(context: Context, ordering: Ordering) -> None:
    words, chart = st.columns([2, 3])
    with words, st.container(gap="xsmall"):
        headline, *rest = summary(ordering)
        st.markdown(f"**{plain(headline)}** {plain(' '.join(rest))}")
        rows = method_rows(ordering)
        body = (tag("tr", *(tag("td", cell) for cell in row.values())) for row in rows)
        draw_tree(context, tag("div.fx-listing", table(rows[0], body)), "order_methods")
        for note in ordering.notes:
            st.caption(plain(note))

    def select() -> None:
        for point in st.session_state["order_chart"].selection.points[:1]:
            context.select_node(context.graph.nodes[point["customdata"][0]].name)

    figure = orders_figure(context.graph, ordering, context.dark)
    with chart:
        draw_chart(figure, "order_chart", select)
