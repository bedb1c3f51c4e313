"""Puts the page together."""

import logging
import time
from functools import partial

import streamlit as st

from viewer.canvas import dot
from viewer.service import worker
from viewer.text import plain
from viewer.text.phrases import bug_notice
from viewer.ui.kit import session as sessions
from viewer.ui.kit.components import load_scripts, mount
from viewer.ui.kit.events import handle
from viewer.ui.kit.session import Session
from viewer.ui.kit.streamlit_internals import Container
from viewer.ui.kit.viewport import Viewport
from viewer.ui.page.address import follow_url, write_url
from viewer.ui.page.details_pane import draw_details_pane
from viewer.ui.page.findings_pane import draw_findings_pane
from viewer.ui.page.graph_pane import draw_graph_pane
from viewer.ui.page.header import draw_header
from viewer.ui.page.overview import draw_overview
from viewer.ui.page.panel_tabs import draw_panels, prepare_panels
from viewer.ui.page.start import draw_start
from viewer.ui.panels.memory.run.overview import draw_run_overview
from viewer.ui.review.page import draw_banner, draw_comments, sign_in_gate

_log = logging.getLogger(__name__)
_POLL_SECONDS = 0.02
_GRACE_SECONDS = 0.4
"""How long the first drawing waits for the remaining passes, so that a quick upload is drawn only once."""


def draw_page() -> None:
    st.set_page_config(page_title="fxlens", layout="wide")
    load_scripts()
    if not sign_in_gate():
        return
    try:
        _draw(sessions.current())
    except Exception as error:
        _log.exception("Drawing the page failed")
        st.error(plain(bug_notice("The page could not be drawn", error)))
        st.button("Back to the start page", on_click=sessions.current().close)


def _draw(session: Session) -> None:
    follow_url(session)
    status = st.container(key="status").empty()
    if session.pending and not session.pending.shown:
        _await_progress(session, status)
    session.catch_up()
    if session.error:
        with status.container(horizontal=True, vertical_alignment="center", wrap=False):
            st.error(plain(session.error))
            st.button("Dismiss", key="dismiss_error", on_click=setattr, args=(session, "error", None))
    if session.document:
        _draw_dashboard(session)
    else:
        draw_start(session)
        write_url(session)
        worker.warm()
        dot.warm()
    if session.pending:
        _await_progress(session, status)
        st.rerun()


def _draw_dashboard(session: Session) -> None:
    context = session.context()
    viewport = Viewport(context)
    # The plot and the widgets would hold the graph back, so a tab's first drawing is of the panes alone.
    # The canvas asks for the rest once it is on screen.
    panes_alone, session.has_drawn = not session.has_drawn, True
    header = st.container(key="top", gap="xsmall")
    with st.container(key="above_panes"):
        draw_run_overview(context)
    with st.container(key="panes", horizontal=True, gap="xsmall", wrap=False):
        with st.container(key="findings_pane"):
            (draw_overview if session.view.overview else draw_findings_pane)(context, session.complete)
        with st.container(key="graph_pane"):
            draw_graph_pane(context, viewport, session.upload, report_drawn=panes_alone)
        with st.container(key="details_pane", gap="xsmall"):
            draw_details_pane(context)
            draw_comments(context)
    write_url(session)
    if panes_alone:
        with header:
            st.space(37)
            draw_banner(context)
        prepare_panels()
        return
    with header:
        draw_header(session, context)
        draw_banner(context)
    if session.complete:
        draw_panels(context)
        mount("fxlensPlace", session.view.open_groups or (), "place", partial(handle, context))


def _await_progress(session: Session, status: Container) -> None:
    """Shows the stage until there is something new to draw."""
    assert session.pending
    opening, shown = session.pending.opening, session.pending.shown
    known = len(opening.document.analysis.all_findings()) if shown and opening.document else -1
    ready_since = None
    reported = time.monotonic()
    while not opening.finished.wait(_POLL_SECONDS):
        now = time.monotonic()
        if opening.document and len(opening.document.analysis.all_findings()) != known:
            ready_since = ready_since or now
            if now - ready_since > _GRACE_SECONDS:
                break
        # Streamlit notices a click only when the script sends something.
        if now - reported > 0.2:
            status.progress(opening.progress, plain(f"{opening.stage}…"))
            reported = now
    status.empty()
