"""The share dialog, and the button that saves the HTML report."""

import re

import streamlit as st

from fxlens.errors import FxlensError
from fxlens.wording import counted, listed
from viewer.service.deployment import current
from viewer.service.document import Document
from viewer.service.opening import open_bundle
from viewer.service.sharing import library
from viewer.service.sharing.links import expiry_time, link, link_status
from viewer.service.sharing.packing import pack, title_of
from viewer.service.sharing.privacy import settings_without_source, view_without_source, without_source
from viewer.service.store.records import LONGEST_LABEL, Revision, Share, Snapshot
from viewer.text import plain
from viewer.ui.kit.context import Context
from viewer.ui.panels.memory.budget import budget_of
from viewer.ui.review import visit, visitor
from viewer.ui.review.owner import EXPIRIES, draw_controls
from viewer.ui.review.visit import Visit, action, draw_failure

_STEP = "share_step"
"""None while the dialog is closed. It is kept in the session, because any run of the page would close it otherwise."""


def open_share_dialog() -> None:
    visit.clear_failure()
    _go_to("link" if visit.open_visit() else "form")


def _go_to(step: str | None) -> None:
    st.session_state[_STEP] = step


def draw_share_dialog(context: Context) -> None:
    if step := st.session_state.get(_STEP):
        st.dialog("Share", width="medium", on_dismiss=lambda: _go_to(None))(_draw)(context, step, visit.open_visit())


def _draw(context: Context, step: str, opened: Visit | None) -> None:
    """Draws the share dialog. A click in here runs this function alone, with the arguments of the page's last run."""
    visit.recheck()
    if st.session_state.get(_STEP) != step or visit.open_visit() is not opened:
        st.rerun()
    draw_failure("share")
    if step == "form":
        _draw_form(context)
    elif opened:
        _draw_link(context, opened)
    else:
        st.text("The link no longer works. A revoked or expired share is still under My shares, on the start page.")


def _draw_form(context: Context) -> None:
    document = context.document
    st.text(_what_is_stored(document))
    earlier = _choose_share()
    omit_key = f"share_omit_{earlier and earlier.id}"
    leave_out = st.checkbox("Leave out source lines and paths", value=_left_out(earlier), key=omit_key)
    with st.container(horizontal=True, gap="xsmall"):
        if earlier:
            st.text_input("What changed", key="share_note", max_chars=LONGEST_LABEL)
        else:
            st.text_input("Title", title_of(document.bundle), key="share_title", max_chars=LONGEST_LABEL)
            st.selectbox("Expires", EXPIRIES, format_func=EXPIRIES.__getitem__, key="share_expiry", width=150)
    visitor.name_field("share_name")
    _draw_reach()
    with st.container(horizontal=True, gap="xsmall"):
        label = "Add revision" if earlier else "Create link"
        st.button(label, type="primary", on_click=_store, args=(context, earlier, omit_key))
        report_button(context, "Download the report", "share_report", leave_out)


def _what_is_stored(document: Document) -> str:
    graphs = document.original.graphs
    size = f"{counted(len(graphs), 'graph')} with {counted(sum(len(graph.nodes) for graph in graphs), 'node')}"
    return (
        f"This stores {size} in this server's database: names, ops, constant arguments, shapes, module paths, file "
        "paths and source lines. With them go your view, and the shapes and declarations that you typed in. "
        "Weights are never stored."
    )


def _choose_share() -> Share | None:
    """Asks which of the visitor's shares, if any, this is to be a revision of."""
    try:
        owned = library.store().owned_by(visitor.identity())
    except FxlensError:
        return None  # Creating the link will say what is wrong.
    live = {share.id: share for share in owned if share.token and not share.expired}
    if not live:
        return None
    chosen = st.selectbox(
        "Share as",
        ["", *live],
        format_func=lambda key: f"A revision of {live[key].title} ({key[:6]})" if key else "A new link",
        key="share_as",
    )
    return live.get(chosen)


def _left_out(earlier: Share | None) -> bool:
    try:
        return bool(earlier and library.store().owned(earlier.id, visitor.identity())[1].without_source)
    except FxlensError:
        return True


@action("share")
def _store(context: Context, earlier: Share | None, omit_key: str) -> None:
    state, document, leave_out = st.session_state, context.document, st.session_state[omit_key]
    data = pack(document.original, leave_out)
    settings, view = document.settings, context.view
    if leave_out:
        settings, view = settings_without_source(settings), view_without_source(view)
    snapshot = Snapshot(data, settings, view, leave_out, visitor.name("share_name"))
    if earlier and earlier.token:
        snapshot.note = state["share_note"]
        token, number = earlier.token, library.store().revise(earlier.id, visitor.identity(), snapshot)
    else:
        expires_at = expiry_time(state["share_expiry"])
        token, number = library.store().create(state["share_title"], snapshot, [visitor.identity()], expires_at), 1
    visit.attach(token, number, stored=None if leave_out else document.original)
    _go_to("link")


def _draw_link(context: Context, opened: Visit) -> None:
    share = opened.review.share
    st.text(share.title)
    with st.container(key="share_link"):
        st.code(link(visit.page_reach().base, opened.token), language=None, wrap_lines=True)
    who = "Anyone who has it and signs in" if current().sign_in else "Anyone who has it"
    source = source_status(opened.review.revisions)
    st.caption(
        plain(
            f"{who} can look and comment. It {link_status(share.revoked, share.expires_at)}. {source}"
            "It opens the newest revision as its author saw it; the address bar has a link to your own selection."
        )
    )
    if settings_without_source(context.document.settings) != settings_without_source(opened.revision.settings):
        st.warning("The link lacks your changes to the shapes and declarations. Share this view separately for those.")
    _draw_reach()
    if share.owned:
        draw_controls(share, "share")
    with st.container(horizontal=True, gap="xsmall"):
        report_button(context, "Download the report", "share_report", opened.stored is None)
        st.button("Share this view separately", on_click=_go_to, args=("form",))


def source_status(revisions: list[Revision]) -> str:
    """Says which revisions hold source lines. The link opens every revision, so any one gives them away."""
    holding = [str(revision.number) for revision in revisions if not revision.without_source]
    if len(holding) == len(revisions):
        return ""
    return f"Source lines are still in revision {listed(holding)}. " if holding else "Source lines were left out. "


def _draw_reach() -> None:
    reach = visit.page_reach()
    if reach.local_only:
        st.warning(
            "The link works on this machine only. For a reviewer elsewhere, send the report, or share through a team "
            "server with `fxlens share --server`. Or start this dashboard with `--host` and `--public-url`."
        )
    elif reach.caveat:
        st.info(plain(reach.caveat))


def report_button(context: Context, label: str, key: str, leave_out_source: bool = False) -> None:
    document, budget = context.document, budget_of(context)

    def report() -> bytes:
        from viewer.report.html import as_html

        # Findings may quote the source, so they are found again without it.
        shown = open_bundle(without_source(document.original), document.settings) if leave_out_source else document
        return as_html(shown, budget).encode(errors="replace")

    stem = re.sub(r"[^\w-]+", "_", title_of(document.bundle).partition(".")[0])[:80] or "graph"
    hint = "One HTML file with the findings, the graph around each, and the memory plot. It works offline."
    st.download_button(label, report, f"{stem}-report.html", "text/html", key=key, on_click="ignore", help=hint)
