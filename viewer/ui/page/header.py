"""The top line: what is open, how it fares, and the buttons."""

from collections import Counter

import streamlit as st

from fxlens.model.sizes import format_bytes
from planners.findings import Severity
from viewer.text import shorten
from viewer.text.graph_titles import SIGNS, graph_titles, tally
from viewer.ui.kit.context import Context
from viewer.ui.kit.session import Session, has_overview
from viewer.ui.kit.settings_form import draw_settings_form
from viewer.ui.kit.tree import Tree, draw_tree, tag
from viewer.ui.page.start import draw_paste_and_folder, draw_uploader
from viewer.ui.review.page import share_button


def draw_header(session: Session, context: Context) -> None:
    with st.container(key="header", horizontal=True, vertical_alignment="center", gap="xsmall", wrap=False):
        st.button("fxlens", key="home", type="tertiary", on_click=session.close, help="The start page")
        if has_overview(context.document):
            _draw_overview_button(context)
        _draw_picker(context, session.upload)
        _draw_summary(context)
        draw_uploader(session)
        more = st.popover("Paste", key="paste_menu", on_change="rerun")
        if more.open:
            with more, st.container(width=440):
                draw_paste_and_folder(session)
        sizes = st.popover("Sizes", key="sizes_menu", on_change="rerun")
        if sizes.open:
            with sizes, st.container(width=380):
                draw_settings_form(context, "settings")
        if session.complete:
            share_button(context)


def _draw_overview_button(context: Context) -> None:
    def close() -> None:
        context.open_graph(context.view.graph)

    if context.view.overview:
        st.button("Close overview", key="overview_toggle", on_click=close)
    else:
        st.button("Overview", key="overview_toggle", on_click=context.show_overview)


def _draw_picker(context: Context, upload: str) -> None:
    document = context.document
    if len(document.bundle.graphs) < 2:
        return
    key, titles = f"graph_{upload}", graph_titles(document.bundle)

    def title(at: int) -> str:
        spanning = [finding for finding in document.analysis.spanning.findings if at in finding.graphs]
        found = Counter(finding.severity for finding in [*document.analysis.graphs[at].findings, *spanning])
        # The marks come first, because a long title is clipped at its end.
        marks = [f"{SIGNS[kind]} {found[kind]:,}" for kind in (Severity.ERROR, Severity.WARNING) if found[kind]]
        return " · ".join([f"{at + 1}. {' '.join(marks)}", titles[at]]) if marks else f"{at + 1}. {titles[at]}"

    def choose() -> None:
        context.open_graph(st.session_state[key])

    places = range(len(document.bundle.graphs))
    titles = document.cached(("titles", len(document.analysis.all_findings())), lambda: list(map(title, places)))
    # Under the overview nothing counts as chosen, so that choosing the graph beside it opens that one too.
    st.session_state[key] = None if context.view.overview else context.view.graph
    st.selectbox(
        "Graph",
        places,
        index=None if context.view.overview else 0,
        placeholder=titles[context.view.graph],
        format_func=titles.__getitem__,
        key=key,
        on_change=choose,
        label_visibility="collapsed",
        width=370,
    )


def _draw_summary(context: Context) -> None:
    findings, memory = context.findings.values(), context.analysis.memory
    name = context.document.bundle.name
    parts = [
        tag("span.name", shorten(name.rpartition("/")[2], 48), title=name),
        *(
            tag(f"b.{severity}", text)
            for severity in Severity
            if (text := tally(finding for finding in findings if finding.severity is severity))
        ),
    ]
    if memory:
        peak = f"peak {'≥ ' if memory.unknown_sizes else ''}{format_bytes(memory.peak_bytes)}"
        resident = format_bytes(memory.resident_bytes)
        hint = f"One call of this graph, {memory.method}, on top of {resident} of resident inputs."
        parts.append(tag("button.link", peak, click={"type": "peak"}, title=f"{hint} Click to select the peak."))
        parts.append(tag("span.soft", f"one call, {memory.method.split()[0]}"))
    draw_tree(context, tag("div.fx-summary", *parts, _link_to_run(context)), "summary")


def _link_to_run(context: Context) -> Tree:
    """Gives the run's peak beside that of one graph, since the run's is the one to compare with a GPU's memory."""
    document, graph = context.document, context.outer_graph
    if graph.run:
        return None
    runs = document.leading_runs()
    if (at := next((at for at in runs if document.bundle.graphs[at].rank == graph.rank), None)) is None:
        return None
    memory = runs[at]
    return tag(
        "button.link",
        f"the whole run: {'≥ ' if memory.caveat else ''}{format_bytes(memory.peak.bytes)}"
        + (", predicted" if (run := document.bundle.graphs[at].run) and run.is_fake else ""),
        click={"type": "run", "graph": at, "device": memory.peak.device},
        title=f"All that was alive at once. It covers {memory.covers}; {memory.method}. Click to go to the run.",
    )
