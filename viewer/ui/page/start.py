"""The start page, and its ways to open a graph: files, a folder, pasted text or a sample."""

import io
from collections.abc import Sequence
from typing import BinaryIO, Literal

import streamlit as st

import samples
from viewer.service.deployment import is_team_server
from viewer.service.opening import Opening, publish
from viewer.text import plain
from viewer.ui.kit.session import Pending, Session
from viewer.ui.page.address import open_sample
from viewer.ui.review.page import draw_my_shares

_HOW_TO = """\
# Every stage of an unchanged program, also if it crashes:
#   fxlens run -o run.fxl train.py
with fxlens.capture("run.fxl"):
    compiled_model(x).sum().backward()

# One GraphModule or ExportedProgram:
fxlens.save(gm, "graph.fxl")

# Without fxlens on that machine:
open("graph.txt", "w").write(gm.print_readable(False))
#   TORCH_TRACE=trace_folder python train.py
"""


def draw_start(session: Session) -> None:
    with st.container(key="start"):
        st.title("fxlens", anchor=False)
        st.text(
            "Finds cycles, bad shardings and missing syncs in PyTorch compiler graphs, and what fills their memory."
        )
        left, right = st.columns([5, 6], gap="large")
        with left:
            draw_uploader(session)
            st.caption(
                "A pickle, a .pt2, printed graphs, scheduler dumps, logs, traces, a debug folder, or an archive. "
                "Nothing in it is run, and weights are never loaded."
            )
            draw_other_ways(session)
            st.code(_HOW_TO, language=None)
        with right:
            st.subheader("Samples", anchor=False)
            with st.container(key="samples", horizontal=True, gap="xsmall"):
                for sample in samples.catalogue():
                    label = f"**{plain(sample.title)}** {plain(sample.about)}"
                    st.button(label, key=f"sample_{sample.key}", on_click=open_sample, args=(session, sample.key))
            draw_my_shares()


def draw_uploader(session: Session, accept: Literal[True, "directory"] = True) -> None:
    """Draws the uploader, to which static/drop.js hands the files that are dropped anywhere on the page."""
    # A new key after each upload empties the widget, which frees the bytes that it holds.
    key = f"upload_{accept}_{session.uploads}"

    def receive() -> None:
        if files := st.session_state[key]:
            _open(session, [(file.name, file) for file in files])

    with st.container(key="upload_files" if accept is True else "upload_folder"):
        label = "Graph files" if accept is True else "A folder"
        st.file_uploader(label, accept_multiple_files=accept, key=key, on_change=receive, label_visibility="collapsed")


def draw_other_ways(session: Session) -> None:
    def receive() -> None:
        if (text := st.session_state["pasted"]).strip():
            _open(session, [("pasted text", io.BytesIO(text.encode(errors="replace")))])

    with st.form("paste", border=False):
        hint = "print_readable(), str(graph), gm.code, a scheduler dump, or a log or an exception that holds one"
        st.text_area("Paste a graph", key="pasted", placeholder=hint, height=110)
        st.form_submit_button("Open the text", on_click=receive)
    draw_uploader(session, "directory")


def _open(session: Session, files: Sequence[tuple[str, BinaryIO]]) -> None:
    started = Opening.of_streams(files)
    session.uploads += 1
    st.session_state["paste_menu"] = False
    # On a team server, only a share lets an upload outlive its tab.
    session.begin(Pending(started, {} if is_team_server() else {"open": publish(started)}))
