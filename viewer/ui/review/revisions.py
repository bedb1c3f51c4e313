"""A share's revisions: choosing one, adding one, and what changed."""

import streamlit as st

from fxlens.errors import Unreadable
from fxlens.model import Bundle
from fxlens.settings import Settings
from viewer.service import worker
from viewer.service.opening import Opening
from viewer.service.sharing import library
from viewer.service.sharing.links import moment
from viewer.service.sharing.packing import Prepared, prepare
from viewer.service.sharing.progress import Progress
from viewer.service.store.records import LONGEST_LABEL, Snapshot
from viewer.service.transport import Packed
from viewer.service.view_state import ViewState
from viewer.text import plain
from viewer.text.parsing import parse_dims
from viewer.text.phrases import first_lines, source_notice
from viewer.ui.kit.context import Context
from viewer.ui.review import source_choice, visitor
from viewer.ui.review.visit import Visit, action, switch

_MOST_FINDINGS = 20
_MOST_PEAKS = 4
_FIELDS = ("inputs", "dims", "mesh", "declare")


def draw_revisions(visit: Visit) -> None:
    revisions = visit.review.revisions
    if len(revisions) > 1:
        _draw_picker(visit)
    else:
        st.caption(plain(_title(visit, 1)))
    if visit.number > 1:
        _draw_progress(visit.progress())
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


def _draw_progress(found: Progress) -> None:
    if not (groups := found.groups()):
        st.text(f"{found.summary()[0]}.")
    for heading, lines in groups:
        st.markdown(f"**{heading}**")
        st.text("\n".join(first_lines(list(dict.fromkeys(lines)), _MOST_FINDINGS)))
    if found.peaks:
        st.text("\n".join(first_lines(list(map(str, found.peaks)), _MOST_PEAKS)))


def prepare_revision(share_id: str, bundle: Bundle, typed: Settings, leave_out_source: bool) -> Prepared:
    """Packs the next revision of one of the visitor's shares, and says which earlier settings it could not keep."""
    _, newest = library.store().owned(share_id, visitor.identity())
    prepared = worker.call(prepare, Packed.of(bundle), typed, leave_out_source, newest.settings, subject="The revision")
    if prepared.warning:
        st.toast(plain(prepared.warning), duration="long")
    return prepared


def _draw_uploader(visit: Visit) -> None:
    share, newest = visit.review.share, visit.review.revisions[-1]
    key = f"review_files_{share.revisions}"
    leave_out = newest.without_source or source_choice.choice().leave_out

    @action("review")
    def add() -> None:
        if not (files := st.session_state[key]):
            raise Unreadable("The revision", "choose its files first.")
        for file in files:
            file.seek(0)
        typed = _typed_settings(key)
        opened = Opening.of_streams([(file.name, file) for file in files]).result()
        new = prepare_revision(share.id, opened.original, typed, leave_out)
        note = st.session_state[f"{key}_note"]
        snapshot = Snapshot(new.data, new.settings, ViewState(), new.without_source, visitor.name(), note)
        number = library.store().revise(share.id, visitor.identity(), snapshot)
        if not new.without_source and new.settings == opened.settings:
            library.adopt(visit.token, number, opened)
        switch(visit.token, number, "review")

    with st.form("review_upload", border=False):
        with st.container(horizontal=True, vertical_alignment="center", gap="xsmall"):
            label = "The new revision's files"
            st.file_uploader(label, accept_multiple_files=True, key=key, label_visibility="collapsed")
            st.text_input(
                "What changed",
                key=f"{key}_note",
                placeholder="What changed",
                max_chars=LONGEST_LABEL,
                label_visibility="collapsed",
            )
            st.form_submit_button("Add revision", on_click=add)
        st.caption(f"The new revision keeps the shapes and declarations of the newest. {source_notice(leave_out)}")
        with st.expander("Other shapes and declarations"):
            earlier = newest.settings
            sizes = ", ".join(f"{name}={size}" for name, size in earlier.dims.items())
            st.text_input("Input shapes", key=f"{key}_inputs", placeholder=earlier.inputs or "f32[8,32],i64[8]")
            st.text_input("Symbolic sizes", key=f"{key}_dims", placeholder=sizes or "s0=128, s1=4")
            st.text_input("Device mesh", key=f"{key}_mesh", placeholder=earlier.mesh or "dp=2,tp=4")
            st.text_area("Declarations, as for --declare", key=f"{key}_declare", placeholder=earlier.declare)


def _typed_settings(key: str) -> Settings:
    inputs, sizes, mesh, declare = (st.session_state[f"{key}_{name}"].strip() for name in _FIELDS)
    dims = parse_dims(filter(str.strip, sizes.split(",")), "The symbolic sizes")
    return Settings(inputs=inputs or None, dims=dims, mesh=mesh or None, declare=declare or None)
