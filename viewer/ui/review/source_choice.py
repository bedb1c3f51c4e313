"""The choice to leave out source lines and paths.

The tab then shows the upload without them, as a reviewer will see it. Whatever leaves the page is made from what it
shows, so no export can forget the choice.
"""

from dataclasses import dataclass, field

import streamlit as st

from viewer.service.document import Document, finding_key
from viewer.service.opening import Opening, open_bundle
from viewer.service.sharing.privacy import settings_without_source, view_without_source, without_source
from viewer.ui.kit import session as sessions
from viewer.ui.panels.diff.baseline import compare_with, compared_file

_CHOICE = "source_choice"


@dataclass
class Choice:
    upload: str
    leave_out: bool = False
    """It is set before the document is replaced, which takes a while."""
    whole: Document | None = None
    address: dict[str, str] = field(default_factory=dict)
    """These two are what the tab goes back to if the box is unticked."""


def choice() -> Choice:
    session = sessions.current()
    made: Choice | None = st.session_state.get(_CHOICE)
    if made is None or made.upload != session.upload:
        bare = bool(session.document and session.document.original.without_source)
        made = st.session_state[_CHOICE] = Choice(session.upload, bare)
    return made


def forget() -> None:
    st.session_state.pop(_CHOICE, None)


def choose(leave_out: bool) -> None:
    session, made = sessions.current(), choice()
    if not (document := session.document):
        return
    if leave_out:
        made.leave_out = True
        if not document.original.without_source:
            opening = Opening.of_bundle(without_source(document.original), settings_without_source(document.settings))
            _show(opening.result())
            made.whole, made.address = document, session.address
            session.view.search = view_without_source(session.view).search
            session.keep_for_reload(opening)
    elif whole := made.whole:
        unchanged = settings_without_source(whole.settings) == document.settings
        _show(whole if unchanged else open_bundle(whole.original, document.settings))
        made.leave_out, made.whole = False, None
        session.address = session.address if "share" in session.address else made.address
    else:
        made.leave_out = document.original.without_source


def _show(document: Document) -> None:
    session = sessions.current()
    assert session.document
    selected, baseline = session.context().finding, compared_file(session.document)
    session.document = document
    if baseline:
        compare_with(document, baseline)
    context = session.context()
    if selected and not context.finding:  # The key of a finding without nodes depends on its source lines.
        alike = (one for one in context.findings.values() if (one.rule, one.ranks) == (selected.rule, selected.ranks))
        session.view.finding = next(map(finding_key, alike), None)
