"""The button that saves the HTML report."""

import re

import streamlit as st

from viewer.service.opening import open_bundle
from viewer.service.sharing.packing import title_of
from viewer.service.sharing.privacy import without_source
from viewer.ui.kit.context import Context
from viewer.ui.panels.memory.budget import budget_of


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
