"""The lines above a shared graph: its title, its revision, what that changed, and the open threads."""

import time
from collections import Counter
from collections.abc import Iterator
from functools import partial

import streamlit as st

from fxlens.errors import FxlensError
from fxlens.wording import counted
from viewer.service.document import graph_keys
from viewer.service.sharing.links import link_status
from viewer.service.store.records import Thread
from viewer.text import shorten
from viewer.text.phrases import source_notice
from viewer.ui.kit.components import Event, mount
from viewer.ui.kit.context import Context
from viewer.ui.kit.tree import Tree, tag
from viewer.ui.review.comments import show_thread
from viewer.ui.review.targets import describe
from viewer.ui.review.visit import POLL_SECONDS, Visit, action, draw_failure, open_visit, polled_visit, switch

_MOST_THREADS = 4
_PAUSE_SECONDS = 3
_LONGEST_WAIT_SECONDS = 30
_REVIEW = {"type": "review"}


def draw_banner(context: Context) -> None:
    if visit := open_visit():
        _draw(context)
        visit.fragments.add("share_banner")
        draw_failure("banner")


@st.fragment(key="share_banner", run_every=POLL_SECONDS)
def _draw(context: Context) -> None:
    if not (visit := polled_visit()):
        return
    if _badges_are_due(context, visit):
        st.rerun()
    rows = tag("div", *_revision(context, visit)), tag("div", *_changes(visit), *_threads(visit))
    tree = tag("div.fx-banner", *rows, test_id="share-banner")
    mount("fxlensTree", tree, "banner", partial(_receive, context, visit))


def _badges_are_due(context: Context, visit: Visit) -> bool:
    """New badges need a new layout and a run of the whole page, so they wait for a pause in the writing."""
    now = time.monotonic()
    if _counts(context, visit) == visit.badges:
        visit.badges_right_at = now
        return False
    return now > min(visit.changed_at + _PAUSE_SECONDS, visit.badges_right_at + _LONGEST_WAIT_SECONDS)


def _revision(context: Context, visit: Visit) -> Iterator[Tree]:
    share, revision = visit.review.share, visit.revision
    yield tag("b.cut", share.title, title=share.title)
    yield tag("button.link", f"Revision {visit.number} of {share.revisions}", click=_REVIEW)
    if visit.number < share.revisions:
        newest = {"type": "revision", "number": share.revisions}
        yield tag("button.link", tag("b", f"Open revision {share.revisions}, the newest"), click=newest)
    yield tag("span.cut", f"{revision.author}: {revision.note}" if revision.note else f"by {revision.author}")
    if visit.read_only:
        status = link_status(share.revoked, share.expires_at)
        yield tag("span.warning", f"Only its owners can open this address, and only to read. Its link: {status}.")
    bare = context.document.original.without_source
    yield tag("span.chip", "source left out" if bare else "with source", title=source_notice(bare))
    if share.copies_forbidden:
        yield tag("span.chip", "no copies", title="Reviewers can neither download from this share nor share it anew.")


def _changes(visit: Visit) -> Iterator[Tree]:
    if visit.number > 1:
        try:
            text = ". ".join(visit.progress().summary())
        except FxlensError as error:
            text = str(error)
        yield tag("button.link.cut", f"Since revision {visit.number - 1}: {text}", click=_REVIEW, title=text)


def _threads(visit: Visit) -> Iterator[Tree]:
    threads = [thread for thread in reversed(visit.review.threads) if thread.resolved_by is None]
    yield tag("button.link", counted(len(threads), "open thread") if threads else "No open threads", click=_REVIEW)
    yield from map(_thread, threads[: _MOST_THREADS // (1 + (visit.number > 1))])


def _thread(thread: Thread) -> Tree:
    first = next(comment for comment in thread.comments if comment.text)
    about, click = f"On {describe(thread.target, thread.place)}", {"type": "thread", "number": thread.id}
    return tag("button.cut", tag("b", f"{first.author}: "), shorten(first.text, 120), click=click, title=about)


def _receive(context: Context, visit: Visit, event: Event) -> None:
    match event:
        case {"type": "review"}:
            context.view.panel = "review"
        case {"type": "thread", "number": int(number)}:
            show_thread(context, visit, number)
        case {"type": "revision", "number": int(number)} if 1 <= number <= visit.review.share.revisions:
            action("banner")(switch)(visit.token, number, "review")
    st.rerun()


def comment_counts(context: Context) -> dict[str, int]:
    """Counts the comments of open threads by node. One on a finding counts for the finding's first node."""
    if not (visit := open_visit()):
        return {}
    visit.badges, visit.badges_right_at = _counts(context, visit), time.monotonic()
    return visit.badges


def _counts(context: Context, visit: Visit) -> dict[str, int]:
    counts: Counter[str] = Counter()
    here = graph_keys(context.document)[context.view.graph], context.view.subgraph
    for thread in visit.review.threads:
        target = thread.target
        if thread.resolved_by is None and (target.graph, target.subgraph) == here:
            finding = context.findings.get(target.finding or "")
            if node := target.node or (finding and next(iter(finding.nodes), None)):
                counts[node] += sum(bool(comment.text) for comment in thread.comments)
    return dict(counts)
