"""Why the selected finding is there, when it began, and a repro of it."""

from functools import partial

import streamlit as st

from fxlens.errors import FxlensError
from planners.dependency.when import History
from planners.dependency.why import explain
from planners.findings import Finding
from viewer.report.bug_report import ReproFiles, as_markdown, make_repro
from viewer.service import worker
from viewer.text import plain
from viewer.ui.kit.context import Context
from viewer.ui.kit.downloads import download_button, what_leaves
from viewer.ui.kit.tree import draw_tree, tag
from viewer.ui.panels.why.explanation import explanation_rows
from viewer.ui.panels.why.stages import draw_stage


def applies(context: Context) -> bool:
    # The tab looks for the stage or pass that made a fault, and a run's memory has neither.
    return context.finding is not None and context.analysis.run_memory is None


def draw(context: Context) -> None:
    finding = context.finding
    assert finding
    position = finding.graphs[0] if finding.graphs else context.view.graph
    graph, key = context.document.bundle.graphs[position], context.view.finding
    why = context.cached(("why", key), lambda: explain(graph, finding))
    onset = context.cached(
        ("when", key), lambda: None if finding.graphs else _history(context).onset(position, finding)
    )
    has_stages = onset is not None and onset.before is not None
    text, *pictures = st.columns([4, 3, 3] if has_stages else [1], gap="small")
    with text.container(gap="xsmall"):
        with st.container(horizontal=True, gap="xsmall"):
            if finding.nodes:
                with st.popover("Repro", key="why_repro"):
                    _draw_repro(context, position, finding)
            with st.popover("Copy as Markdown", key="why_markdown"):
                st.caption(f"A bug report with a Mermaid drawing. The icon at its top right copies it. {what_leaves()}")
                st.code(context.cached(("report", key), lambda: as_markdown(graph, finding)), language=None, height=260)
        draw_tree(context, tag("div", *explanation_rows(context, position, finding, why, onset)), "why_text")
    if onset and onset.before is not None:
        with pictures[0].container(gap="xxsmall"):
            draw_stage(context, onset, onset.before, "Before the fault")
        with pictures[1].container(gap="xxsmall"):
            draw_stage(context, onset, onset.first, "First with the fault")


def _history(context: Context) -> History:
    document = context.document
    return History(document.bundle, [result.findings for result in document.analysis.graphs])


def _draw_repro(context: Context, position: int, finding: Finding) -> None:
    st.caption("The smallest graph that still has this finding, and a pytest file that needs only torch.")
    anonymous = st.checkbox("Replace names and source lines", key="why_anonymous")
    document = context.document
    wanted = (id(document), position, context.view.finding, anonymous)
    if st.button("Cut the graph down", key="why_cut", type="primary"):
        st.session_state["why_wanted"] = wanted
    if st.session_state.get("why_wanted") != wanted:
        return
    job = partial(worker.call, make_repro, document.bundle, document.analysis, position, finding, anonymous)
    try:
        with st.spinner("Cutting the graph down…"):
            files: ReproFiles = context.cached(("repro", *wanted[1:]), job)
    except FxlensError as error:
        del st.session_state["why_wanted"]
        st.error(plain(str(error)))
        return
    st.text(files.summary)
    with st.container(horizontal=True, gap="xsmall"):
        for name, content in (("repro.fxl", files.graph), ("test_repro.py", files.test), ("repro.md", files.report)):
            notice = "Names and source lines are replaced." if anonymous else None
            download_button(plain(name), content, name, key=f"why_download_{name}", notice=notice)
