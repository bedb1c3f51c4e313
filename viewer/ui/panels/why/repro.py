"""Cuts the graph down to a repro of the finding, and offers its files."""

from functools import partial

import streamlit as st

from fxlens.errors import Unreadable
from planners.findings import Finding
from viewer.report.bug_report import ReproFiles, make_repro
from viewer.service import worker
from viewer.text import plain
from viewer.ui.kit.context import Context


def draw_repro(context: Context, position: int, finding: Finding) -> None:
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
        with st.spinner("Cutting"):
            files: ReproFiles = context.cached(("repro", *wanted[1:]), job)
    except Unreadable as error:
        del st.session_state["why_wanted"]
        st.error(plain(str(error)))
        return
    st.text(files.summary)
    with st.container(horizontal=True, gap="xsmall"):
        for name, content in (("repro.fxl", files.graph), ("test_repro.py", files.test), ("repro.md", files.report)):
            st.download_button(plain(name), content, name, key=f"why_download_{name}", on_click="ignore")
