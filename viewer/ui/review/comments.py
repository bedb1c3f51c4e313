"""Threads on the selection, and the forms that add to them."""

from collections.abc import Callable

import streamlit as st

from fxlens.wording import counted
from planners.findings import Finding
from viewer.service.document import finding_key, graph_keys
from viewer.service.sharing import library
from viewer.service.sharing.links import moment
from viewer.service.store.records import LONGEST_COMMENT, Target, Thread
from viewer.text import plain
from viewer.ui.kit.context import Context
from viewer.ui.review import visitor
from viewer.ui.review.visit import Visit, action, draw_failure, open_visit, switch

_MOST_THREADS = 10
_REPLYING = "replying_to"


def finding_target(context: Context, finding: Finding) -> Target:
    holder = finding.graphs[0] if finding.graphs else context.view.graph
    return Target(graph_keys(context.document)[holder], finding.subgraph, finding=finding_key(finding))


def describe(target: Target) -> str:
    if target.finding:
        return f"the {target.finding.rpartition('-')[0]} finding"
    return target.node or "the graph"


def draw_comments(context: Context) -> None:
    if not (visit := open_visit()):
        return
    targets = _targets(context)
    with st.container(key="comments", gap="xsmall"):
        if visit.outage:
            st.warning(plain(visit.outage))
        if visit.number < (newest := visit.review.share.revisions):
            show = action("comments")(switch)
            st.button(f"Open revision {newest}, the newest", on_click=show, args=(visit.token, newest, "review"))
        if "Finding" in targets:
            _draw_expected(visit, targets["Finding"])
        threads = [thread for thread in visit.review.threads if thread.target in targets.values()]
        threads.sort(key=lambda thread: thread.resolved_by is None)
        if len(threads) > _MOST_THREADS:
            st.caption(f"The Review tab has {counted(len(threads) - _MOST_THREADS, 'more thread')}.")
        for thread in threads[-_MOST_THREADS:]:
            with st.container(border=True, gap="xxsmall", key=f"comments_thread_{thread.id}"):
                st.caption(plain(f"On {describe(thread.target)}"))
                draw_thread(visit, thread, "comments")
        draw_failure("comments")
        draw_new_thread(context, visit, "comments")


def _targets(context: Context) -> dict[str, Target]:
    graph = graph_keys(context.document)[context.view.graph]
    targets = {}
    if finding := context.finding:
        targets["Finding"] = finding_target(context, finding)
    if node := context.node:
        targets["Node"] = Target(graph, context.view.subgraph, node=node.name)
    return targets | {"Graph": Target(graph, context.view.subgraph)}


def _draw_expected(visit: Visit, target: Target) -> None:
    assert target.finding
    marker = visit.review.expected.get((target.graph, target.finding))

    @action("comments")
    def mark(key: str) -> None:
        library.store().mark_expected(visit.token, target.graph, key, visitor.name(), marked=marker is None)

    with st.container(horizontal=True, vertical_alignment="center", gap="xsmall"):
        if marker is not None:
            st.caption(plain(f"{marker} marked this finding as expected."), width="content")
        label = "Mark as expected" if marker is None else "Undo"
        st.button(label, key=f"comments_expected_{marker is None}", on_click=mark, args=(target.finding,))


def draw_thread(
    visit: Visit, thread: Thread, place: str, draw_first_button: Callable[[], object] | None = None
) -> None:
    """Draws a thread. `place` tells apart the two parts of the page that may show one thread."""
    key = f"{place}_{thread.id}"
    for comment in thread.comments:
        revision = f" · revision {comment.revision}" if visit.review.share.revisions > 1 else ""
        st.caption(f"**{plain(comment.author)}** · {plain(moment(comment.created_at))}{revision}")
        st.text(comment.text)

    @action(place)
    def resolve() -> None:
        library.store().resolve(visit.token, thread.id, visitor.name(), resolved=thread.resolved_by is None)

    @action(place)
    def reply() -> None:
        text, author = st.session_state[f"{key}_text"], visitor.name(f"{key}_name")
        library.store().reply(visit.token, visit.number, thread.id, author, text)
        st.session_state[_REPLYING] = None

    if st.session_state.get(_REPLYING) == key:
        with st.form(f"{key}_form", border=False):
            _text_field("Your reply", f"{key}_text")
            visitor.name_field(f"{key}_name")
            with st.container(horizontal=True, gap="xsmall"):
                st.form_submit_button("Send", on_click=reply, type="primary")
                st.form_submit_button("Cancel", on_click=_start_reply, args=(None,))
        return
    with st.container(horizontal=True, vertical_alignment="center"):
        if draw_first_button:
            draw_first_button()
        st.button("Reply", key=f"{key}_reply", type="tertiary", on_click=_start_reply, args=(key,))
        label = "Resolve" if thread.resolved_by is None else "Reopen"
        st.button(label, key=f"{key}_{label}", type="tertiary", on_click=resolve)
        if thread.resolved_by is not None:
            st.caption(plain(f"✓ Resolved by {thread.resolved_by}"), width="content")


def _start_reply(key: str | None) -> None:
    st.session_state[_REPLYING] = key


def draw_new_thread(context: Context, visit: Visit, place: str) -> None:
    targets = _targets(context)
    choice = f"{place}_on_{len(targets)}_{next(iter(targets))}"

    @action(place)
    def post() -> None:
        target = targets[st.session_state[choice]]
        text, author = st.session_state[f"{place}_text"], visitor.name(f"{place}_name")
        library.store().comment(visit.token, visit.number, target, author, text)
        st.session_state[f"{place}_text"] = ""  # Only now, so that a failure loses nothing.

    with st.form(f"{place}_form", border=False), st.container(gap="xsmall"):
        _text_field("Your comment", f"{place}_text")
        with st.container(horizontal=True, vertical_alignment="center", gap="xsmall"):
            visitor.name_field(f"{place}_name")
            st.form_submit_button("Comment", on_click=post)
            st.radio("Comment on", list(targets), key=choice, horizontal=True, label_visibility="collapsed")


def _text_field(label: str, key: str) -> None:
    st.text_area(label, key=key, placeholder=label, height=68, max_chars=LONGEST_COMMENT, label_visibility="collapsed")
