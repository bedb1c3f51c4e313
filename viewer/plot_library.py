"""Where Streamlit keeps its copy of plotly.js. It is several megabytes, so the page asks for it ahead of a plot."""

from functools import cache
from pathlib import Path

import streamlit as st


@cache
def plot_library() -> str:
    """Its address relative to the page; empty if it is no longer kept there."""
    root = Path(st.__file__).with_name("static")
    return next((path.relative_to(root).as_posix() for path in root.glob("static/js/PlotlyChart.*.js")), "")
