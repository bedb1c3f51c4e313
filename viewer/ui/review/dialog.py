"""The share dialog, and the button that saves the HTML report."""

import re

import streamlit as st

from fxlens.errors import FxlensError, Unreadable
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
from viewer.text.phrases import source_notice
from viewer.ui.kit import session as sessions
from viewer.ui.kit.context import Context
from viewer.ui.kit.downloads import BAN, download_button
from viewer.ui.panels.diff.baseline import compared_file
from viewer.ui.panels.memory.budget import budget_of
from viewer.ui.review import source_choice, visit, visitor
from viewer.ui.review.owner import ABOUT_COPIES, EXPIRIES, FORBID_COPIES, draw_controls
from viewer.ui.review.revisions import prepare_revision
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
    if not visitor.is_admitted():
        st.rerun()
    session = sessions.current()
    address = session.address
    visit.recheck()
    moved = session.document is not context.document or session.address != address
    if moved or st.session_state.get(_STEP) != step or visit.open_visit() is not opened:
        st.rerun()
    draw_failure("share")
    if step == "form" and (opened is None or opened.may_copy):
        _draw_form(context)
    elif opened:
        _draw_link(context, opened)
    else:
        st.text("The link no longer works. A revoked or expired share is still under My shares, on the start page.")


def _draw_form(context: Context) -> None:
    document = context.document
    st.text(_what_is_stored(document))
    earlier = _choose_share()
    _draw_source_choice(document)
    with st.container(horizontal=True, gap="xsmall"):
        if earlier:
            st.text_input("What changed", key="share_note", max_chars=LONGEST_LABEL)
        else:
            st.session_state.setdefault("share_title", _default_title())
            st.text_input("Title", key="share_title", max_chars=LONGEST_LABEL)
            st.selectbox("Expires", EXPIRIES, format_func=EXPIRIES.__getitem__, key="share_expiry", width=150)
    if earlier:
        st.caption("Where you typed in no shapes or declarations, the revision takes those of the one before.")
    else:
        st.checkbox(FORBID_COPIES, key="share_no_copies", help=ABOUT_COPIES)
    visitor.name_field("share_name")
    _draw_reach()
    with st.container(horizontal=True, gap="xsmall"):
        label = "Add revision" if earlier else "Create link"
        st.button(label, type="primary", on_click=_store, args=(earlier,))
        report_button(context, "Download the report", "share_report")


def _what_is_stored(document: Document) -> str:
    graphs = document.original.graphs
    size = f"{counted(len(graphs), 'graph')} with {counted(sum(len(graph.nodes) for graph in graphs), 'node')}"
    source = "" if document.original.without_source else ", and also source lines, stacks, file paths and host names"
    compared = ", the file that you compare with" if compared_file(document) else ""
    return (
        f"This stores {size} in this server's database: names, ops, constant arguments, shapes and module paths"
        f"{source}. With them go your view{compared}, and the shapes and declarations that you typed in. "
        "Weights are never stored."
    )


def _draw_source_choice(document: Document) -> None:
    made = source_choice.choice()
    st.session_state["share_omit"] = made.leave_out
    st.checkbox(
        "Leave out source lines and paths",
        key="share_omit",
        on_change=action("share")(lambda: _choose_source(st.session_state["share_omit"])),
        disabled=document.original.without_source and made.whole is None,
    )
    if document.original.without_source:
        back = "Untick the box to have them back." if made.whole else "This upload came without them."
        st.caption(f"This page, and every link, report and download from it, is now without them. {back}")


def _default_title() -> str:
    document = sessions.current().document
    return title_of(document.bundle)[:LONGEST_LABEL] if document else ""


def _choose_source(leave_out: bool) -> None:
    """The default title follows the choice, because PyTorch puts the host's name in that of a trace's file."""
    is_default = st.session_state.get("share_title") == _default_title()
    source_choice.choose(leave_out)
    if is_default:
        st.session_state["share_title"] = _default_title()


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
        on_change=_follow_earlier_choice,
    )
    return live.get(chosen)


@action("share")
def _follow_earlier_choice() -> None:
    share_id = st.session_state["share_as"]
    if share_id and library.store().owned(share_id, visitor.identity())[1].without_source:
        source_choice.choose(leave_out=True)


@action("share")
def _store(earlier: Share | None) -> None:
    state, session, store = st.session_state, sessions.current(), library.store()
    if opened := visit.open_visit():
        opened.refresh()
        if not opened.may_copy:
            raise Unreadable("This share", "its owner does not allow copies.")
    # The box may have been ticked so shortly before that the page has not followed yet.
    if leave_out := state["share_omit"] or source_choice.choice().leave_out:
        _choose_source(leave_out=True)
    if not (document := session.document):
        return
    if earlier:
        new = prepare_revision(earlier.id, document.original, document.settings, leave_out)
    else:
        new = pack(document.original, document.settings, leave_out)
    view = view_without_source(session.view) if leave_out else session.view
    snapshot = Snapshot(new.data, new.settings, view, leave_out, visitor.name("share_name"))
    if baseline := compared_file(document):
        snapshot.baseline = pack(baseline.original, baseline.settings, leave_out).data
    if earlier and earlier.token:
        snapshot.note = state["share_note"]
        token, number = earlier.token, store.revise(earlier.id, visitor.identity(), snapshot)
    else:
        expires_at, owners = expiry_time(state["share_expiry"]), [visitor.identity()]
        token, number = store.create(state["share_title"], snapshot, owners, expires_at, state["share_no_copies"]), 1
    if settings_without_source(new.settings) == settings_without_source(document.settings):
        visit.attach(token, number, document.original)
    else:  # It inherited settings, which may change the findings.
        visit.switch(token, number)
    _go_to("link")


def _draw_link(context: Context, opened: Visit) -> None:
    share = opened.review.share
    st.text(share.title)
    if opened.read_only:
        status = link_status(share.revoked, share.expires_at)
        st.text(f"Its link: {status}. Only its owners can open this address, and only to read.")
    else:
        with st.container(key="share_link"):
            st.code(link(visit.page_reach().base, opened.token), language=None, wrap_lines=True)
        who = "Anyone who has it and signs in" if current().sign_in else "Anyone who has it"
        status = link_status(share.revoked, share.expires_at)
        st.caption(
            plain(
                f"{who} can look and comment. It {status}. {source_status(opened.review.revisions)}"
                "It opens the newest revision as its author saw it; the address bar has a link to your own selection."
            )
        )
    if compared_file(context.document) and not opened.revision.has_baseline:
        st.warning("The link lacks the file that you compare with. Share this view separately for that.")
    if settings_without_source(context.document.settings) != settings_without_source(opened.revision.settings):
        st.warning("The link lacks your changes to the shapes and declarations. Share this view separately for those.")
    _draw_reach()
    if share.owned:
        draw_controls(share, "share")
    if not opened.may_copy:
        st.caption(BAN)
        return
    with st.container(horizontal=True, vertical_alignment="center", gap="xsmall"):
        report_button(context, "Download the report", "share_report")
        st.button("Share this view separately", on_click=_go_to, args=("form",))
        st.caption(source_notice(context.document.original.without_source), width="content")


def source_status(revisions: list[Revision]) -> str:
    """Says which revisions hold source lines. The link opens every revision, so any one gives them away."""
    holding = [str(revision.number) for revision in revisions if not revision.without_source]
    if len(holding) == len(revisions):
        return "It includes source lines and paths. "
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


def report_button(context: Context, label: str, key: str) -> None:
    document, budget, made = context.document, budget_of(context), source_choice.choice()

    def report() -> bytes:
        from viewer.report.html import as_html

        shown = document
        if made.leave_out and not document.original.without_source:  # The page has not followed the box yet.
            shown = open_bundle(without_source(document.original), document.settings)
        return as_html(shown, budget).encode(errors="replace")

    stem = re.sub(r"[^\w-]+", "_", title_of(document.bundle).partition(".")[0])[:80] or "graph"
    hint = "One HTML file with the findings, the graph around each, and the memory plot. It works offline."
    download_button(label, report, f"{stem}-report.html", "text/html", key=key, about=hint)
