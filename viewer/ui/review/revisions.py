"""A share's revisions: choosing one, adding one, and what changed."""

import streamlit as st

from fxlens.errors import FxlensError, Unreadable
from fxlens.settings import Settings
from fxlens.wording import counted
from viewer.service.document import Document
from viewer.service.opening import Opening, open_bundle
from viewer.service.sharing import library
from viewer.service.sharing.links import moment
from viewer.service.sharing.packing import pack
from viewer.service.sharing.progress import Progress, progress
from viewer.service.store.records import LONGEST_LABEL, Snapshot
from viewer.service.view_state import ViewState
from viewer.text import plain
from viewer.text.phrases import first_lines
from viewer.ui.kit.context import Context
from viewer.ui.review import visitor
from viewer.ui.review.visit import Visit, action, switch

_MOST_FINDINGS = 20


def draw_revisions(visit: Visit) -> None:
    revisions = visit.review.revisions
    if len(revisions) > 1:
        _draw_picker(visit)
    else:
        st.caption(plain(_title(visit, 1)))
    if visit.number > 1:
        _draw_progress(progress(visit.document_of(visit.number - 1), visit.document_of(visit.number)), visit.number - 1)
    if visit.review.share.owned:
        _draw_uploader(visit)


def draw_changes(context: Context, visit: Visit) -> None:
    if visit.number == 1:
        return
    from planners.tools.diff import pair_graphs
    from viewer.ui.panels.diff import draw_diff

    before = visit.document_of(visit.number - 1)
    earlier = {new: old for old, new in pair_graphs(before.bundle.graphs, context.document.bundle.graphs)}
    st.markdown(f"**Changes since revision {visit.number - 1}**")
    if context.view.graph in earlier:
        draw_diff(context, before, earlier[context.view.graph])
    else:
        st.text("That revision has no counterpart of this graph.")


def _title(visit: Visit, number: int) -> str:
    revision = visit.review.revisions[number - 1]
    return " · ".join(filter(None, [f"Revision {number}", revision.note, revision.author, moment(revision.created_at)]))


def _draw_picker(visit: Visit) -> None:
    @action("review")
    def choose() -> None:
        switch(visit.token, st.session_state["review_revision"], "review")

    st.session_state["review_revision"] = visit.number
    st.selectbox(
        "Revision",
        range(len(visit.review.revisions), 0, -1),
        format_func=lambda number: _title(visit, number),
        key="review_revision",
        on_change=choose,
        label_visibility="collapsed",
    )


def _draw_progress(found: Progress, since: int) -> None:
    groups = {
        "went away": found.vanished,
        "appeared": found.appeared,
        "in graphs that this revision lacks": found.unchecked,
    }
    if not any(groups.values()):
        st.text(f"The findings are the same as in revision {since}.")
    if found.lost_passes:
        st.warning(f"No longer checked: {', '.join(sorted(found.lost_passes))}. What went away may still be there.")
    for verb, findings in groups.items():
        if findings:
            st.markdown(f"**{counted(len(findings), 'finding')} {verb}**")
            lines = list(dict.fromkeys(f"{finding.rule}: {finding.message}" for finding in findings))
            st.text("\n".join(first_lines(lines, _MOST_FINDINGS)))


def _draw_uploader(visit: Visit) -> None:
    key = f"review_files_{visit.review.share.revisions}"

    @action("review")
    def add() -> None:
        if not (files := st.session_state[key]):
            raise Unreadable("The revision", "choose its files first.")
        for file in files:
            file.seek(0)
        opened = Opening.of_streams([(file.name, file) for file in files]).result()
        newest = visit.review.revisions[-1]
        opened = _with_settings(opened, newest.settings)
        data, note = pack(opened.original, newest.without_source), st.session_state[f"{key}_note"]
        snapshot = Snapshot(data, opened.settings, ViewState(), newest.without_source, visitor.name(), note)
        number = library.store().revise(visit.review.share.id, visitor.identity(), snapshot)
        if not newest.without_source:
            library.adopt(visit.token, number, opened)
        switch(visit.token, number, "review")

    with (
        st.form("review_upload", border=False),
        st.container(horizontal=True, vertical_alignment="center", gap="xsmall"),
    ):
        st.file_uploader("The new revision's files", accept_multiple_files=True, key=key, label_visibility="collapsed")
        st.text_input(
            "What changed",
            key=f"{key}_note",
            placeholder="What changed",
            max_chars=LONGEST_LABEL,
            label_visibility="collapsed",
        )
        st.form_submit_button("Add revision", on_click=add)


def _with_settings(opened: Document, settings: Settings) -> Document:
    """Applies the earlier revision's shapes and declarations to `opened`, if they fit."""
    try:
        return opened if settings == opened.settings else open_bundle(opened.original, settings)
    except FxlensError as error:
        st.toast(plain(f"The earlier sizes and declarations do not fit this revision, and were left out. {error}"))
        return opened
