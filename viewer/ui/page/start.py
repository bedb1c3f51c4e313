"""The start page, and its ways to open a graph: files, a folder, pasted text or a sample."""

import io
from collections.abc import Sequence
from functools import partial
from typing import BinaryIO, Literal, NamedTuple

import streamlit as st

import samples
from viewer.service.opening import Opening
from viewer.text import plain
from viewer.ui.kit.session import Session
from viewer.ui.page.address import open_sample
from viewer.ui.review.page import draw_my_shares

_HOW_TO = """\
# Every stage, also if it crashes:
with fxlens.capture("run.fxl"):
    compiled_model(x).sum().backward()

# One GraphModule or ExportedProgram:
fxlens.save(gm, "graph.fxl")

# Without fxlens on that machine:
gm.print_readable()
# TORCH_TRACE=folder python train.py
"""


class _Question(NamedTuple):
    text: str
    command: str
    """What records a file that answers it."""
    rules: tuple[str, ...] = ()
    """A sample stands under the first question that has one of its rules."""
    otherwise: str = ""
    """What answers it too, for a job that ran without fxlens."""


_FIT = _Question("Will it fit, and what do I change?", "fxlens run --steps 2 --fake -o run.fxl train.py")
_WRONG = _Question("Is a sync, a device or a workspace wrong?", "fxlens check run.fxl --declare facts.toml")
_QUESTIONS = (
    _Question(
        "Why did this compile crash?",
        "fxlens run -o run.fxl train.py",
        ("cycle", "self-loop", "partition-cycle", "unexplained-crash"),
    ),
    _FIT,
    _Question(
        "Why did it run out of memory?",
        "fxlens run --steps 3 -o run.fxl train.py",
        ("out-of-memory", "memory-growth", "uneven-memory"),
        "a CUDA memory snapshot or a profiler trace",
    ),
    _Question(
        "Why does it hang?",
        "torchrun --no-python fxlens run -o ranks train.py",
        ("rank-stalled", "collective-mismatch"),
        "the flight recorder dumps of all ranks",
    ),
    _Question(
        "Why does it communicate so much?",
        "torchrun --no-python fxlens run --steps 2 -o ranks train.py",
        ("implicit-redistribution", "unlike-twins", "undone-redistribution", "cluster-mismatch"),
    ),
    _Question(
        "Did my pass break anything?",
        "fxlens run --trace-passes -o run.fxl train.py",
        ("unsafe-mutation", "mutation-reordered", "stale-metadata"),
    ),
    _WRONG,
)


def draw_start(session: Session) -> None:
    with st.container(key="start"):
        st.title("fxlens", anchor=False)
        st.text("Finds out why a PyTorch job crashed, hung or ran out of memory. Open a file of yours, or a sample.")
        left, right = st.columns([1, 2], gap="medium")
        with left:
            draw_uploader(session)
            st.caption(
                "An .fxl file, memory snapshots, flight recorder dumps, a pickle, a .pt2, printed graphs, scheduler "
                "dumps, logs, traces, a debug folder or an archive. Nothing in it is run, and weights are never loaded."
            )
            draw_paste_and_folder(session)
            st.code(_HOW_TO, language=None, wrap_lines=True)
        with right:
            _draw_questions(session)
            draw_my_shares()


def _draw_questions(session: Session) -> None:
    catalogue = samples.catalogue()
    fixed = {sample.fixes: sample for sample in catalogue if sample.fixes}

    def button(sample: samples.Sample, label: str) -> None:
        opens = partial(open_sample, session, sample.key)
        st.button(plain(label), key=f"sample_{sample.key}", help=plain(sample.about), type="tertiary", on_click=opens)

    with st.container(key="samples", horizontal=True, gap="xsmall"):
        for number, question in enumerate(_QUESTIONS):
            with st.container(key=f"question_{number}", gap=None):
                st.subheader(question.text, anchor=False)
                otherwise = f"  \n`or open {question.otherwise}`" if question.otherwise else ""
                st.caption(f"`{question.command}`{otherwise}")
                for sample in (each for each in catalogue if not each.fixes and _question_of(each) is question):
                    with st.container(horizontal=True, gap="xsmall"):
                        button(sample, sample.title)
                        if sample.key in fixed:
                            button(fixed[sample.key], "✓ fixed version")


def _question_of(sample: samples.Sample) -> _Question:
    asked = (question for question in _QUESTIONS if set(question.rules) & set(sample.expect))
    return next(asked, _WRONG if sample.expect else _FIT)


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


def draw_paste_and_folder(session: Session) -> None:
    def receive() -> None:
        if (text := st.session_state["pasted"]).strip():
            _open(session, [("pasted text", io.BytesIO(text.encode(errors="replace")))])

    with st.form("paste", border=False):
        hint = "print_readable(), str(graph), gm.code, a scheduler dump, or a log or an exception that holds one"
        st.text_area("Paste a graph", key="pasted", placeholder=hint, height=110)
        st.form_submit_button("Open the text", on_click=receive)
    draw_uploader(session, "directory")


def _open(session: Session, files: Sequence[tuple[str, BinaryIO]]) -> None:
    session.uploads += 1
    st.session_state["paste_menu"] = False
    session.open(Opening.of_streams(files))
