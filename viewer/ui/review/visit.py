"""The link that a browser tab has open. Its access is checked again on every run of the page."""

import copy
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import wraps
from typing import ParamSpec

import streamlit as st
from msgspec.structs import replace

from fxlens.errors import FxlensError
from fxlens.model import Bundle
from viewer.service.deployment import current
from viewer.service.document import Document
from viewer.service.sharing import library
from viewer.service.sharing.links import Reach, reach
from viewer.service.sharing.progress import Progress, progress
from viewer.service.store.keys import Identity, is_share_id, is_token, share_id_of
from viewer.service.store.records import NoAccess, Review, Revision, StoreUnavailable
from viewer.service.view_state import ViewState
from viewer.text import plain
from viewer.ui.kit import session as sessions
from viewer.ui.panels.diff.baseline import compare_with, compared_file
from viewer.ui.review import visitor

POLL_SECONDS = 4
_FRESH_SECONDS = 1
_Parameters = ParamSpec("_Parameters")
_VISIT = "visit"
_FAILURE = "sharing_failure"
REVISION_IN_URL = "rev"


@dataclass
class Visit:
    token: str
    """The link's token, or just the share's id for an owner who reads it without a working link."""
    review: Review
    number: int
    """The revision on screen."""
    stored: Bundle | None = None
    """The graphs on screen, if they are the stored ones. An author's own copy may still have its source lines."""
    outage: str | None = None
    retry_at: float = 0
    read_at: float | None = None
    frame: object = None
    """What the last run of the whole page drew outside the fragments."""
    fragments: set[str] = field(default_factory=set)
    """The keys of the fragments that show threads in that run."""
    badges: dict[str, int] = field(default_factory=dict)
    badges_right_at: float = 0
    changed_at: float = 0
    answers: dict[str, str] = field(default_factory=dict)
    """For the browser's last attempts to write: why each failed, or an empty text."""
    _shown: Document | None = None
    _progress: Progress | None = None

    @property
    def revision(self) -> Revision:
        return self.review.revisions[self.number - 1]

    @property
    def read_only(self) -> bool:
        return is_share_id(self.token)

    @property
    def may_copy(self) -> bool:
        return self.review.share.owned or not self.review.share.copies_forbidden

    @property
    def reader(self) -> Identity | None:
        return visitor.identity() if self.read_only else None

    def document_of(self, number: int) -> Document:
        document = library.document(self.token, self.review.revisions[number - 1], self.reader)
        if number == self.number:
            self._shown = document  # The library forgets a document that nobody holds.
        return document

    def progress(self) -> Progress:
        """Compares the revision on screen with the one before, both as they are stored."""
        if self._progress is None:
            self._progress = progress(self.document_of(self.number - 1), self.document_of(self.number))
        return self._progress

    def current_frame(self) -> object:
        return replace(self.review.share, changes=0), self.review.expected, self.outage

    def refresh(self) -> None:
        """Reads the review again, or raises `NoAccess`. While the database is down, what was last read stays."""
        started = time.monotonic()
        if started < self.retry_at:
            return
        try:
            known = self.review
            self.review, self.outage = _read(self.token, known), None
            self.changed_at = self.changed_at if self.review is known else time.monotonic()
            self.number = min(self.number, len(self.review.revisions))  # An older backup may have been restored.
        except StoreUnavailable as error:
            # A database that is slow to fail must not slow every click.
            self.outage, self.retry_at = str(error), started + 5 * (time.monotonic() - started)
        self.read_at = time.monotonic()


def _read(token: str, known: Review | None = None) -> Review:
    if is_share_id(token):
        return library.store().review_as_owner(token, visitor.identity(), known)
    return library.store().review(token, visitor.identity(), known)


def _read_by_link_or_as_owner(token: str) -> tuple[str, Review]:
    """Reads a share through its link, or else as its owner. Returns the token that did it, too."""
    try:
        review = _read(token)
    except NoAccess as refusal:
        if not is_token(token):
            raise
        try:
            return share_id_of(token), _read(share_id_of(token))
        except NoAccess:
            raise refusal from None
    share = review.share
    return (share.token if is_share_id(token) and share.token and not share.expired else token), review


def open_visit() -> Visit | None:
    visit: Visit | None = st.session_state.get(_VISIT)
    return visit if visit and sessions.current().address.get("share") == visit.token else None


def polled_visit() -> Visit | None:
    """Brings in others' comments for a fragment. Any other news, such as a revocation, runs the whole page."""
    visit = open_visit()
    if visit and (visit.read_at is None or time.monotonic() > visit.read_at + _FRESH_SECONDS):
        if not visitor.is_admitted():
            st.rerun()
        try:
            visit.refresh()
        except NoAccess:
            st.rerun()
        if visit.current_frame() != visit.frame:
            st.rerun()
    return visit


def _begin(token: str, review: Review, number: int, stored: Bundle | None = None) -> Visit:
    visit = Visit(token, review, number, stored, read_at=time.monotonic())
    visit.frame = visit.current_frame()
    if earlier := st.session_state.get(_VISIT):
        visit.answers = earlier.answers
    return visit


def enter(token: str, number: int | None = None) -> tuple[Document, ViewState]:
    """Opens a revision of a share, and makes it the tab's address: by default the one in the URL, or the newest."""
    token, review = _read_by_link_or_as_owner(token)
    numbers = {str(revision.number): revision.number for revision in review.revisions}
    visit = _begin(token, review, number or numbers.get(st.query_params.get(REVISION_IN_URL, ""), len(numbers)))
    document = visit.document_of(visit.number)
    compare_with(document, library.baseline(token, visit.revision, visit.reader))
    visit.stored, st.session_state[_VISIT] = document.original, visit
    sessions.current().address = {"share": token}
    _write_revision(visit)
    return document, copy.deepcopy(visit.revision.view)


def switch(token: str, number: int, panel: str | None = None) -> None:
    """Shows a revision as its author saw it."""
    document, view = enter(token, number)
    session = sessions.current()
    session.pending = session.error = None
    session.show(document, view)
    session.view.panel = panel or session.view.panel


def attach(token: str, number: int, stored: Bundle) -> None:
    """Makes what is on screen the visit of a link that was just made from it."""
    visit = st.session_state[_VISIT] = _begin(token, _read(token), number, stored)
    sessions.current().address = {"share": token}
    _write_revision(visit)
    _share_document(visit)


def leave() -> None:
    """Leaves the open share, because it was deleted or the visitor opened something else."""
    st.session_state.pop(_VISIT, None)
    st.query_params.pop(REVISION_IN_URL, None)


def recheck() -> None:
    if not (visit := open_visit()):
        return
    session = sessions.current()
    try:
        _refresh_by_link_or_as_owner(visit)
    except NoAccess as error:
        library.forget(visit.review.share.id)
        if visit.review.share.owned:  # They deleted it, and keep what is on screen.
            leave()
            session.address = {}
        else:  # The link stays in the address bar, for when its owner extends it.
            del st.session_state[_VISIT]
            session.document, session.pending, session.error = None, None, str(error)
    else:
        visit.frame = visit.current_frame()
        _share_document(visit)


def _refresh_by_link_or_as_owner(visit: Visit) -> None:
    """Refreshes a visit. An owner stays on the share when its link ends, and gets the link back when it works again."""
    try:
        visit.refresh()
        if not (visit.read_only and visit.review.share.token and not visit.review.share.expired):
            return
        visit.token = visit.review.share.token
    except NoAccess:
        if not visit.review.share.owned:
            raise
        try:
            visit.token, visit.review = _read_by_link_or_as_owner(visit.review.share.id)
        except StoreUnavailable:
            return
    sessions.current().address = {"share": visit.token}


def _share_document(visit: Visit) -> None:
    """Gives visitors who type in the same settings one document."""
    session = sessions.current()
    if session.document and session.document.original is visit.stored and not (session.pending or session.error):
        baseline = compared_file(session.document)
        session.document = library.adopt(visit.token, visit.number, session.document)
        visit.stored = session.document.original
        compare_with(session.document, baseline)


def _write_revision(visit: Visit) -> None:
    """Names the revision in the URL even if it is the newest, so that a reload never moves to another."""
    st.query_params[REVISION_IN_URL] = str(visit.number)


def page_reach() -> Reach:
    host = st.get_option("server.address") or "0.0.0.0"
    return reach(current().public_url, st.context.url, host, st.get_option("server.port"))


def action(place: str) -> Callable[[Callable[_Parameters, object]], Callable[_Parameters, None]]:
    """Guards a widget's callback. If it fails, `draw_failure(place)` says why, and the page stays as it is."""

    def decorate(function: Callable[_Parameters, object]) -> Callable[_Parameters, None]:
        @wraps(function)
        def guarded(*arguments: _Parameters.args, **keywords: _Parameters.kwargs) -> None:
            clear_failure()
            try:
                visitor.require_admission()
                function(*arguments, **keywords)
            except FxlensError as error:
                st.session_state[_FAILURE] = (place, str(error))

        return guarded

    return decorate


def clear_failure() -> None:
    st.session_state.pop(_FAILURE, None)


def draw_failure(place: str) -> None:
    where, message = st.session_state.get(_FAILURE, (None, ""))
    if where == place:
        st.error(plain(message))
