"""Asks for the facts that a file lacks: input shapes, symbolic sizes and the mesh."""

import streamlit as st
from msgspec.structs import replace

from fxlens.inference import missing_inputs
from fxlens.model import Value
from fxlens.model.sizes import format_type, symbols
from fxlens.wording import counted
from viewer.text import plain, shorten
from viewer.ui.kit.context import Context

_MOST_SYMBOLS = 24


def needs_sizes(context: Context) -> bool:
    """Whether typing something in would make the memory known."""
    memory = context.analysis.memory
    if memory and not memory.unknown_sizes:
        return False
    graph = context.outer_graph
    inputs = context.cached("missing inputs", lambda: missing_inputs(graph))
    return bool(inputs or symbols_of(context).keys() - graph.dims.keys())


def draw_settings_form(context: Context, key: str, only_missing: bool = False) -> None:
    settings, graph = context.document.settings, context.outer_graph
    as_read = context.document.original.graphs[context.view.graph]
    inputs = context.cached("inputs without shapes", lambda: missing_inputs(as_read))
    names = sorted(symbols_of(context))[:_MOST_SYMBOLS]
    # The widgets start afresh whenever what they show changes.
    prefix = f"{key}_{id(context.document)}_{context.view.graph}"

    def submit() -> None:
        state = st.session_state
        sizes = {name: state[f"{prefix}_dim_{name}"] for name in names}
        changed = {name: size for name, size in sizes.items() if size != graph.dims.get(name)}
        dims = {name: size for name, size in (settings.dims | changed).items() if size is not None}
        texts = {
            name: (state.get(f"{prefix}_{name}", getattr(settings, name)) or "").strip() or None
            for name in ("inputs", "mesh")
        }
        context.change_settings(replace(settings, dims=dims, **texts))

    with st.form(key, border=False), st.container(horizontal=only_missing, vertical_alignment="bottom"):
        if inputs:
            label = f"Shapes of the {counted(len(inputs), 'input')}, in order: {shorten(', '.join(inputs), 160)}"
            st.text_input(plain(label), settings.inputs or "", key=f"{prefix}_inputs", placeholder="f32[8,32], i64[8]")
        for name in names:
            value = symbols_of(context)[name]
            label = plain(f"{name}, as in {shorten(f'{value.name} {format_type(value)}', 60)}")
            st.number_input(label, 0, 2**40, graph.dims.get(name), key=f"{prefix}_dim_{name}", step=1)
        if not only_missing:
            st.text_input("Device mesh", settings.mesh or "", key=f"{prefix}_mesh", placeholder="dp=2,tp=4")
        st.form_submit_button("Apply", on_click=submit, type="primary")


def symbols_of(context: Context) -> dict[str, Value]:
    """Maps each symbolic size to the first value whose shape has it, since `s27` alone tells nobody what is meant."""

    def scan() -> dict[str, Value]:
        first: dict[object, Value] = {}
        for value in context.outer_graph.index.values.values():
            for part in value.items or [value]:
                first.setdefault(part.shape, part)
        return {name: part for part in reversed(first.values()) for size in part.shape or () for name in symbols(size)}

    return context.cached("symbols", scan)
