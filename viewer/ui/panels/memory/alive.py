"""What is alive at the selected node, or else at the peak."""

from collections.abc import Callable

import streamlit as st

from fxlens.model.sizes import format_bytes
from fxlens.wording import counted
from planners.memory.alive import Tensor, describe
from planners.memory.difference import differences
from viewer.charts.alive import lifetimes_figure, treemap_figure
from viewer.charts.style import LABELS
from viewer.text import to_csv
from viewer.ui.kit.components import draw_chart
from viewer.ui.kit.context import draw_choice
from viewer.ui.kit.downloads import download_button
from viewer.ui.kit.tree import Tree, node_link
from viewer.ui.panels.memory.scope import Scope, draw_table, forward_position

_VIEW = "memory.view"
_TITLES = {"table": "Table", "modules": "By module", "lifetimes": "Lifetimes", "estimate": "Against Inductor"}
_MOST_BARS = 25
_COLUMNS = ("Tensor", "Size", "Shape", "Category", "Producer", "Op", "Last user", "Module", "Source")


def draw_alive(scope: Scope) -> None:
    context, timeline = scope.context, scope.timeline
    at = timeline.peak_position if scope.selected is None else scope.selected
    tensors = [describe(timeline, block) for block in timeline.alive_at(at)]
    offered = {name: title for name, title in _TITLES.items() if name != "estimate" or timeline.inductor_curve}
    with st.container(horizontal=True, vertical_alignment="center"):
        chosen = draw_choice(context, _VIEW, "memory_view", offered)
        place = f"{scope.name(at)}{' (the peak)' if timeline.curve[at] == timeline.peak_bytes else ''}"
        known = " of known size" if timeline.is_lower_bound else ""
        st.text(f"Alive at {place}: {counted(len(tensors), 'tensor')}{known}, {format_bytes(timeline.curve[at])}")
        _offer_csv("CSV of these", "alive", lambda: alive_csv(scope, tensors))
        _offer_csv("CSV of the curve", "curve", lambda: curve_csv(scope))
    if chosen == "estimate":
        _draw_differences(scope, at)
    elif not tensors:
        return
    elif chosen == "table":
        draw_table(scope, "memory_alive", _COLUMNS, tensors, lambda tensor: _row(scope, tensor))
    elif chosen == "modules":
        if not any(tensor.module for tensor in tensors):
            st.text("The file does not say which modules made these tensors; a capture does.")
        draw_chart(treemap_figure(tensors, context.dark), "memory_modules")
    else:
        figure = lifetimes_figure(timeline, [tensor.block for tensor in tensors[:_MOST_BARS]], at, context.dark)
        draw_chart(figure, "memory_lifetimes")


def alive_csv(scope: Scope, tensors: list[Tensor]) -> str:
    header = ("tensor", "bytes", "shape", "category", "producer", "op", "last_user", "module", "source", "device")
    rows = (
        (
            *(tensor.block.name, tensor.block.size, tensor.type, tensor.block.category),
            tensor.forward_producer or scope.name(tensor.producer),
            *(tensor.op, scope.name(tensor.last_user), tensor.module, tensor.source, tensor.block.device or ""),
        )
        for tensor in tensors
    )
    return to_csv(header, rows)


def curve_csv(scope: Scope) -> str:
    timeline = scope.timeline
    columns = {"bytes": timeline.curve, **timeline.by_category}
    if timeline.inductor_curve:
        columns["inductor_estimate"] = timeline.inductor_curve
    rows = ((at, scope.name(at), *held) for at, held in enumerate(zip(*columns.values(), strict=True)))
    return to_csv(("position", "node", *columns), rows)


def _offer_csv(label: str, name: str, make: Callable[[], str]) -> None:
    download_button(label, make, f"{name}.csv", "text/csv", key=f"memory_{name}_csv")


def _row(scope: Scope, tensor: Tensor) -> list[Tree | int]:
    block = tensor.block
    producer: Tree | int = tensor.producer
    if made_by := tensor.forward_producer:
        producer = node_link(made_by, f"forward: {made_by[:24]}", forward_position(scope.context))
    name = scope.tensor_name(block) + (f" (reuses {block.reuses})" if block.reuses else "")
    size, category = format_bytes(block.size), LABELS[block.category]
    source = tensor.source.rpartition("/")[2]
    return [name, size, tensor.type, category, producer, tensor.op, tensor.last_user, tensor.module, source]


def _draw_differences(scope: Scope, at: int) -> None:
    part = scope.timeline.part_at(at)
    profile, at = part.profile, at - part.offset
    found = scope.context.document.cached(
        ("differences", scope.graphs, part.offset, at), lambda: differences(part.graph, profile, at)
    )
    estimate = profile.inductor_curve or profile.curve
    highest = estimate.index(max(estimate))
    with st.container(horizontal=True, vertical_alignment="center"):
        st.text(f"Here {format_bytes(profile.curve[at])} is alive, and Inductor counts {format_bytes(estimate[at])}.")
        if highest != at:
            st.button(
                "Go to Inductor's peak", key="memory_its_peak", on_click=scope.select, args=(highest + part.offset,)
            )
    if found:
        draw_table(
            scope,
            "memory_differences",
            ("Buffer", "Real", "Inductor", "Why"),
            found,
            lambda entry: [
                entry.buffer,
                format_bytes(entry.real_bytes),
                format_bytes(entry.inductor_bytes),
                entry.reason,
            ],
        )
