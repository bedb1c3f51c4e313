"""The page before anything is open."""

import streamlit as st

import samples
from viewer.text import plain
from viewer.ui.kit.session import Session
from viewer.ui.page.address import open_sample
from viewer.ui.page.uploads import draw_other_ways, draw_uploader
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
