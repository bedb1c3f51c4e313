"""The ways to bring a graph to the page: files, a folder, pasted text."""

import io
from collections.abc import Sequence
from typing import BinaryIO, Literal

import streamlit as st

from viewer.service.deployment import is_team_server
from viewer.service.opening import Opening, publish
from viewer.ui.kit.session import Pending, Session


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
