"""The Review tab: every thread of a share, and its revisions."""

from functools import partial

import streamlit as st

from fxlens.model.walks import deepest_subgraph
from fxlens.wording import counted
from planners.findings import Finding
from viewer.service.document import finding_key, position_of
from viewer.service.sharing.links import moment
from viewer.service.store.records import Target, Thread
from viewer.text import plain, to_csv
from viewer.text.graph_titles import graph_title
from viewer.ui.kit.context import Context
from viewer.ui.kit.paging import one_page
from viewer.ui.review.comments import describe, draw_new_thread, draw_thread
from viewer.ui.review.revisions import draw_changes, draw_revisions
from viewer.ui.review.visit import Visit, draw_failure, open_visit

_PAGE = 10


def applies(context: Context) -> bool:
    return open_visit() is not None


def draw(context: Context) -> None:
    if not (visit := open_visit()):
        return
    draw_failure("review")
    left, middle, right = st.columns([4, 3, 4], gap="medium")
    with left, st.container(key="review_threads", gap="xsmall"):
        _draw_threads(context, visit)
    with middle:
        draw_new_thread(context, visit, "review")
    with right, st.container(key="review_revisions", gap="xsmall"):
        draw_revisions(visit)
    draw_changes(context, visit)


def _draw_threads(context: Context, visit: Visit) -> None:
    threads = sorted(visit.review.threads, key=lambda thread: (thread.resolved_by is not None, -thread.id))
    if not threads:
        st.text("No comments yet. One can be on the selected finding, the selected node or the graph.")
        return
    resolved = sum(thread.resolved_by is not None for thread in threads)
    with st.container(horizontal=True, vertical_alignment="center"):
        st.markdown(f"**{counted(len(threads) - resolved, 'open thread')}**, {resolved:,} resolved", width="content")
        csv = partial(comments_csv, visit.review.threads)
        st.download_button("CSV", csv, "comments.csv", "text/csv", key="review_csv", on_click="ignore", type="tertiary")
        shown = one_page(threads, _PAGE, "review_page")
    with st.container(height=240 if len(shown) > 1 else "content", border=False, gap="xsmall"):
        for thread in shown:
            with st.container(border=True, gap="xxsmall", key=f"review_thread_{thread.id}"):
                _draw_thread(context, visit, thread)


def _draw_thread(context: Context, visit: Visit, thread: Thread) -> None:
    target, bundle = thread.target, context.document.bundle
    position = position_of(context.document, target.graph)
    finding = None if position is None else _finding(context, position, target)
    present = position is not None and (finding is not None if target.finding else _has_node(context, position, target))
    words = [f"On {describe(target)}"]
    if position is not None and len(bundle.graphs) > 1:
        words.append(graph_title(bundle, position))
    st.caption(plain(" · ".join(words if present else [*words, "not in this revision"])))

    def select() -> None:
        assert position is not None
        if finding:
            context.select_finding(finding, position)
        elif target.node:
            context.select_node(target.node, position, target.subgraph)
        else:
            context.select_graph(position, target.subgraph)

    show = partial(st.button, "Show", key=f"review_show_{thread.id}", type="tertiary", on_click=select)
    draw_thread(visit, thread, "review", show if present else None)


def _finding(context: Context, position: int, target: Target) -> Finding | None:
    analysis = context.document.analysis
    candidates = (*analysis.graphs[position].findings, *analysis.spanning.findings)
    by_key = context.document.cached(("review", position), lambda: {finding_key(one): one for one in candidates})
    return by_key.get(target.finding or "")


def _has_node(context: Context, position: int, target: Target) -> bool:
    graph, path = deepest_subgraph(context.document.bundle.graphs[position], target.subgraph)
    return path == target.subgraph and (target.node is None or target.node in graph.index.position)


def comments_csv(threads: list[Thread]) -> str:
    rows = (
        (thread.id, describe(thread.target), c.revision, c.author, moment(c.created_at), c.text, thread.resolved_by)
        for thread in threads
        for c in thread.comments
    )
    return to_csv(["thread", "on", "revision", "author", "time", "text", "resolved by"], rows)
