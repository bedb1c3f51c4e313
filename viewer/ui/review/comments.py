"""Threads, and what a visitor can do to them. static/comments.js draws them, and keeps the drafts.

They are fragments, so writing a comment redraws them and not the graph.
"""

from functools import partial
from typing import Any

import msgspec
import streamlit as st

from fxlens.errors import FxlensError, Unreadable
from viewer.service.sharing import library
from viewer.service.sharing.links import moment
from viewer.service.store.records import LONGEST_COMMENT, LONGEST_LABEL, Comment, Place, Target, Thread
from viewer.text import plain
from viewer.ui.kit.components import Event, mount
from viewer.ui.kit.context import Context
from viewer.ui.review import visitor
from viewer.ui.review.targets import describe, place_in, select, selected_targets
from viewer.ui.review.visit import POLL_SECONDS, Visit, action, draw_failure, open_visit, polled_visit

_MOST_THREADS = 10
_MOST_ANSWERS = 8
_LONGEST_SUBJECT = 20_000


class _Subject(msgspec.Struct):
    """What a new thread is about. The browser keeps it with the draft, so a later selection does not change it."""

    target: Target
    place: Place | None
    revision: int


def draw_comments(context: Context) -> None:
    if not (visit := open_visit()):
        return
    with st.container(key="comments", gap="xsmall"):
        if visit.outage:
            st.warning(plain(visit.outage))
        if target := selected_targets(context).get("Finding"):
            _draw_expected(visit, target)
        draw_failure("comments")
        _draw_selected_threads(context)
        visit.fragments.add("selected_threads")


@st.fragment(key="selected_threads", run_every=POLL_SECONDS)
def _draw_selected_threads(context: Context) -> None:
    if visit := polled_visit():
        targets = set(selected_targets(context).values())
        threads = [thread for thread in visit.review.threads if thread.target in targets]
        threads.sort(key=lambda thread: thread.resolved_by is None)
        hidden = max(len(threads) - _MOST_THREADS, 0)
        note = f"The Review tab has {hidden:,} more." if hidden else ""
        draw_threads(context, visit, threads[hidden:], "comments_list", note)


def _draw_expected(visit: Visit, target: Target) -> None:
    assert target.finding
    marker = visit.review.expected.get((target.graph, target.finding))

    @action("comments")
    def mark(key: str) -> None:
        library.store().mark_expected(visit.token, target.graph, key, visitor.name(), marked=marker is None)

    with st.container(horizontal=True, vertical_alignment="center", gap="xsmall"):
        if marker is not None:
            st.caption(plain(f"{marker} marked this finding as expected."), width="content")
        if not visit.read_only:
            label = "Mark as expected" if marker is None else "Undo"
            st.button(label, key=f"comments_expected_{marker is None}", on_click=mark, args=(target.finding,))


def draw_threads(
    context: Context, visit: Visit, threads: list[Thread], key: str, note: str = "", overview: bool = False
) -> None:
    """Draws threads and the form for a new one. In an `overview`, each has a button that selects its target."""
    me = visitor.identity().digest
    subjects = []
    for target in selected_targets(context).values():
        place = place_in(context.document, target)
        stored = _Subject(target, _as_shared(visit, target, place), visit.number)
        subjects.append({"label": describe(target, stored.place), "value": msgspec.json.encode(stored).decode()})
    data = {
        "share": visit.review.share.id,
        "threads": [_thread(context, visit, thread, me) for thread in threads],
        "subjects": subjects,
        "note": note,
        "overview": overview,
        "readOnly": visit.read_only,
        "needsName": not visitor.name(),
        "answers": visit.answers,
        "longest": {"text": LONGEST_COMMENT, "name": LONGEST_LABEL},
    }
    mount("fxlensComments", data, key, partial(_receive, context, visit))


def _as_shared(visit: Visit, target: Target, place: Place | None) -> Place | None:
    """A graph's title may hold a file's or a function's name, which the author's own copy has and the share lacks."""
    return place_in(visit.document_of(visit.number), target) if visit.revision.without_source else place


def _thread(context: Context, visit: Visit, thread: Thread, me: str) -> dict[str, Any]:
    here = place_in(context.document, thread.target)
    return {
        "id": thread.id,
        "about": f"On {describe(thread.target, thread.place or here)}{'' if here else ' · not in this revision'}",
        "present": here is not None,
        "resolvedBy": thread.resolved_by,
        "comments": [_comment(visit, comment, me) for comment in thread.comments],
    }


def _comment(visit: Visit, comment: Comment, me: str) -> dict[str, Any]:
    share = visit.review.share
    facts = [moment(comment.created_at), share.revisions > 1 and f"revision {comment.revision}"]
    return {
        "id": comment.id,
        "author": comment.author,
        "facts": " · ".join(fact for fact in (*facts, comment.edited_at and "edited") if fact),
        "text": comment.text,
        "mayEdit": comment.writer == me,
        "mayDelete": comment.writer == me or share.owned,
    }


def _receive(context: Context, visit: Visit, event: Event) -> None:
    match event:
        case {"type": "show", "thread": int(number)}:
            show_thread(context, visit, number)
            st.rerun()
        case {"attempt": str(attempt)}:
            try:
                _write(visit, event)
                answer = ""
            except FxlensError as error:
                answer = str(error)
            visit.answers = dict([*visit.answers.items(), (attempt[:64], answer)][-_MOST_ANSWERS:])
            visit.read_at = None
            st.rerun(sorted(visit.fragments) or "app")


def show_thread(context: Context, visit: Visit, number: int) -> None:
    for thread in visit.review.threads:
        if thread.id == number:
            select(context, thread.target)
            if not place_in(context.document, thread.target):
                context.view.panel = "review"


def _write(visit: Visit, event: Event) -> None:
    visitor.require_admission()
    if isinstance(name := event.get("name"), str):
        visitor.remember_name(name)
    store, token, author, writer = library.store(), visit.token, visitor.name(), visitor.identity()
    match event:
        case {"type": "comment", "text": str(text), "draft": str(draft), "subject": str(encoded)}:
            about = _subject(encoded)
            store.comment(token, about.revision, about.target, author, text, writer, draft, about.place)
        case {"type": "reply", "text": str(text), "draft": str(draft), "id": int(thread)} if 0 < thread < 2**31:
            store.reply(token, visit.number, thread, author, text, writer, draft)
        case {"type": "edit", "text": str(text), "id": int(comment)} if 0 < comment < 2**31:
            store.edit_comment(token, comment, writer, text)
        case {"type": "delete", "id": int(comment)} if 0 < comment < 2**31:
            store.delete_comment(token, comment, writer)
        case {"type": "resolve" | "reopen" as verb, "id": int(thread)} if 0 < thread < 2**31:
            store.resolve(token, thread, author, resolved=verb == "resolve")
        case _:
            raise Unreadable("The comment", "the page sent something that this server does not know. Reload it.")


def _subject(encoded: str) -> _Subject:
    try:
        return msgspec.json.decode(encoded[:_LONGEST_SUBJECT].encode(errors="replace"), type=_Subject)
    except msgspec.DecodeError as error:
        raise Unreadable("The comment", "what it is about could not be read. Choose that again.") from error
