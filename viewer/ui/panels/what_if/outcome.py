"""The curve before a change, and after it."""

from collections.abc import Sequence

import streamlit as st

from fxlens.model.sizes import format_bytes
from viewer.charts.style import PLAIN_CHART
from viewer.charts.what_if import comparison_figure
from viewer.ui.kit.context import Context


def change_in_words(subject: str, before: int, after: int) -> str:
    if after == before:
        return f"{subject} stays at {format_bytes(before)}."
    share = f" ({(after - before) / before:+.1%})" if before else ""
    direction = "falls" if after < before else "rises"
    return f"{subject} {direction} from {format_bytes(before)} to {format_bytes(after)}{share}."


def peak_in_words(context: Context, before: Sequence[int], after: Sequence[int]) -> str:
    is_floor = context.analysis.memory and context.analysis.memory.unknown_sizes
    return change_in_words("The floor of the peak" if is_floor else "The peak", max(before), max(after))


def draw_curves(context: Context, before: Sequence[int], after: Sequence[int]) -> None:
    st.plotly_chart(
        comparison_figure(before, after, context.dark), key="what_if_curves", theme=None, config=PLAIN_CHART
    )
