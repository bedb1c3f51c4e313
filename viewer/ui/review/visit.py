"""The link that a browser tab has open. Its access is checked again on every run of the page."""

import copy
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import ParamSpec

import streamlit as st

from fxlens.errors import FxlensError
from fxlens.model import Bundle
from viewer.service.deployment import current
from viewer.service.document import Document
from viewer.service.sharing import library
from viewer.service.sharing.links import Reach, reach
from viewer.service.store.records import NoAccess, Review, Revision, StoreUnavailable
from viewer.service.view_state import ViewState
from viewer.text import plain
from viewer.ui.kit import session as sessions
from viewer.ui.review import visitor

_Parameters = ParamSpec("_Parameters")
_VISIT = "visit"
_FAILURE = "sharing_failure"
_REVISION_IN_URL = "rev"


@dataclass
class Visit:
    token: str
    review: Review
    number: int
    """The revision on screen."""
    stored: Bundle | None = None
    """The graphs on screen, if they are the stored ones. An author's own copy may still have its source lines."""
    outage: str | None = None
    retry_at: float = 0

    @property
    def revision(self) -> Revision:
        return self.review.revisions[self.number - 1]

    def document_of(self, number: int) -> Document:
        return library.document(self.token, number, self.review.revisions[number - 1].settings)

    def refresh(self) -> None:
        """Reads the review again, or raises `NoAccess`. While the database is down, what was last read stays."""
        started = time.monotonic()
        if started < self.retry_at:
            return
        try:
            self.review, self.outage = library.store().review(self.token, visitor.identity(), self.review), None
            self.number = min(self.number, len(self.review.revisions))  # An older backup may have been restored.
        except StoreUnavailable as error:
            # A database that is slow to fail must not slow every click.
            self.outage, self.retry_at = str(error), started + 5 * (time.monotonic() - started)


def open_visit() -> Visit | None:
    visit: Visit | None = st.session_state.get(_VISIT)
    return visit if visit and sessions.current().address.get("share") == visit.token else None


def enter(token: str, number: int | None = None) -> tuple[Document, ViewState]:
    """Opens a revision of a share: by default the one in the URL, or else the newest."""
    review = library.store().review(token, visitor.identity())
    numbers = {str(revision.number): revision.number for revision in review.revisions}
    visit = Visit(token, review, number or numbers.get(st.query_params.get(_REVISION_IN_URL, ""), len(numbers)))
    document = visit.document_of(visit.number)
    visit.stored, st.session_state[_VISIT] = document.original, visit
    return document, copy.deepcopy(visit.revision.view)


def switch(token: str, number: int, panel: str | None = None) -> None:
    """Shows a revision as its author saw it."""
    document, view = enter(token, number)
    session = sessions.current()
    session.pending, session.error, session.address = None, None, {"share": token}
    session.show(document, view)
    session.view.panel = panel or session.view.panel
    _write_revision(st.session_state[_VISIT])


def attach(token: str, number: int, stored: Bundle | None) -> None:
    """Makes what is on screen the visit of a link that was just made from it."""
    review = library.store().review(token, visitor.identity())
    visit = st.session_state[_VISIT] = Visit(token, review, number, stored)
    sessions.current().address = {"share": token}
    _write_revision(visit)
    _share_document(visit)


def leave() -> None:
    st.session_state.pop(_VISIT, None)
    st.query_params.pop(_REVISION_IN_URL, None)


def recheck() -> None:
    if not (visit := open_visit()):
        return
    session = sessions.current()
    try:
        visit.refresh()
    except NoAccess as error:
        library.forget(visit.review.share.id)
        leave()
        session.address = {}
        if not visit.review.share.owned:
            session.document, session.pending, session.error = None, None, str(error)
    else:
        _share_document(visit)


def _share_document(visit: Visit) -> None:
    """Gives visitors who type in the same settings one document."""
    session = sessions.current()
    if session.document and session.document.original is visit.stored and not (session.pending or session.error):
        session.document = library.adopt(visit.token, visit.number, session.document)
        visit.stored = session.document.original


def _write_revision(visit: Visit) -> None:
    if visit.number == visit.review.share.revisions:
        st.query_params.pop(_REVISION_IN_URL, None)
    else:
        st.query_params[_REVISION_IN_URL] = str(visit.number)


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
