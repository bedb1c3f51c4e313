"""What the page calls for sharing. The store is imported only once a share is needed."""

import contextlib

import streamlit as st

from fxlens.errors import FxlensError
from viewer.service.document import Document
from viewer.service.sharing import library
from viewer.service.store.keys import Identity
from viewer.service.store.records import NoAccess, StoreUnavailable
from viewer.service.view_state import ViewState
from viewer.text import plain
from viewer.ui.kit import session as sessions
from viewer.ui.kit.context import Context
from viewer.ui.kit.downloads import forbid_downloads
from viewer.ui.review import source_choice, visit, visitor
from viewer.ui.review.banner import comment_counts, draw_banner
from viewer.ui.review.comments import draw_comments
from viewer.ui.review.dialog import draw_share_dialog, open_share_dialog, report_button
from viewer.ui.review.owner import draw_my_shares
from viewer.ui.review.targets import finding_target

__all__ = [
    "comment_counts",
    "draw_banner",
    "draw_comments",
    "draw_my_shares",
    "expected_findings",
    "open_link",
    "share_button",
    "shows_revision_in_url",
    "sign_in_gate",
]


def sign_in_gate() -> bool:
    """Whether to draw the page. It also takes away a share whose link has died since the last run."""
    if not visitor.admit():
        return False
    visit.recheck()
    if opened := visit.open_visit():
        opened.fragments.clear()
    if not sessions.current().document:
        source_choice.forget()
    return sessions.current().started or _store_answers()


def _store_answers() -> bool:
    """Whether the database answers. If it does not, the link stays in the address bar for another try."""
    try:
        if token := st.query_params.get("share"):
            library.store().review(token)
    except StoreUnavailable as error:
        st.error(plain(str(error)))
        st.button("Try again")
        return False
    except FxlensError:
        pass  # `open_link` reports it.
    return True


def open_link(token: str) -> tuple[Document, ViewState]:
    if key := st.query_params.pop("owner", None):
        with contextlib.suppress(NoAccess):  # With a wrong key it is still a reviewer's link.
            library.store().add_owner(token, Identity.of_key(key), visitor.identity())
    return visit.enter(token)


def shows_revision_in_url() -> bool:
    """Whether the open share, if there is one, is at the revision that the URL names."""
    opened = visit.open_visit()
    return not opened or st.query_params.get(visit.REVISION_IN_URL, str(opened.number)) == str(opened.number)


def share_button(context: Context) -> None:
    opened = visit.open_visit()
    forbid_downloads(bool(opened and not opened.may_copy))
    report_button(context, "Report", key="report_download")
    st.button("Share", key="share_open", type="primary", on_click=open_share_dialog)
    draw_share_dialog(context)


def expected_findings(context: Context) -> set[str]:
    if not (opened := visit.open_visit()):
        return set()
    marks, findings = opened.review.expected, context.findings
    return {key for graph, key in marks if key in findings and finding_target(context, findings[key]).graph == graph}
