"""The Review tab: every thread of a share, and its revisions."""

from functools import partial

import streamlit as st

from fxlens.wording import counted
from viewer.ui.kit.context import Context
from viewer.ui.kit.downloads import download_button
from viewer.ui.kit.paging import one_page
from viewer.ui.review.comments import draw_threads
from viewer.ui.review.revisions import draw_changes, draw_revisions
from viewer.ui.review.targets import comments_csv
from viewer.ui.review.visit import POLL_SECONDS, draw_failure, open_visit, polled_visit

_PAGE = 10


def applies(context: Context) -> bool:
    return open_visit() is not None


def draw(context: Context) -> None:
    if not (visit := open_visit()):
        return
    draw_failure("review")
    left, right = st.columns([7, 4], gap="medium")
    with left, st.container(key="review_threads", gap="xsmall"):
        _draw_threads(context)
        visit.fragments.add("all_threads")
    with right, st.container(key="review_revisions", gap="xsmall"):
        draw_revisions(visit)
    draw_changes(context, visit)


@st.fragment(key="all_threads", run_every=POLL_SECONDS)
def _draw_threads(context: Context) -> None:
    if not (visit := polled_visit()):
        return
    threads = sorted(visit.review.threads, key=lambda thread: (thread.resolved_by is not None, -thread.id))
    resolved = sum(thread.resolved_by is not None for thread in threads)
    with st.container(horizontal=True, vertical_alignment="center"):
        st.markdown(f"**{counted(len(threads) - resolved, 'open thread')}**, {resolved:,} resolved", width="content")
        if threads:
            csv = partial(comments_csv, visit.review.threads, context.document)
            notice = "It has every comment as it was written, and the names of its nodes, graph and rank."
            download_button("CSV", csv, "comments.csv", "text/csv", key="review_csv", notice=notice, type="tertiary")
        shown = one_page(threads, _PAGE, "review_page")
    note = "" if threads else "No comments yet. One can be on the selected finding, the selected node or the graph."
    draw_threads(context, visit, list(shown), "review_list", note, overview=True)
