"""Asks for the facts that a file lacks: input shapes, symbolic sizes and the mesh."""

import streamlit as st
from msgspec.structs import replace

from fxlens.inference import RECORDED, can_infer_without_inputs, missing_inputs
from fxlens.model import Graph
from fxlens.sizes import format_type, symbols
from viewer.page.context import Context
from viewer.text import count, plain, shorten

_MOST_SYMBOLS = 24


def needs_sizes(context: Context) -> bool:
    """Whether typing something in would make the memory known."""
    memory = context.analysis.memory
    if memory and not memory.unknown_sizes:
        return False
    graph = context.outer_graph
    return bool(
        context.cached("missing inputs", lambda: missing_inputs(graph)) or _symbols(context).keys() - graph.dims.keys()
    )


def offer_inference(context: Context) -> None:
    """For a file that has the shapes of its inputs and of nothing else."""
    if context.cached("can infer", lambda: can_infer_without_inputs(context.outer_graph)):
        settings = replace(context.document.settings, inputs=RECORDED)
        st.button("Infer the other shapes from the inputs", on_click=context.change_settings, args=(settings,))


def draw_settings_form(context: Context, key: str, only_missing: bool = False) -> None:
    settings, graph = context.document.settings, context.outer_graph
    as_read = context.document.original.graphs[context.view.graph]
    inputs = context.cached("inputs without shapes", lambda: missing_inputs(as_read))
    names = sorted(_symbols(context))[:_MOST_SYMBOLS]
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
            label = f"Shapes of the {count(len(inputs), 'input')}, in order: {shorten(', '.join(inputs), 160)}"
            st.text_input(plain(label), settings.inputs or "", key=f"{prefix}_inputs", placeholder="f32[8,32], i64[8]")
        for name in names:
            label = plain(f"{name}, as in {shorten(_symbols(context)[name], 60)}")
            st.number_input(label, 0, 2**40, graph.dims.get(name), key=f"{prefix}_dim_{name}", step=1)
        if not only_missing:
            st.text_input("Device mesh", settings.mesh or "", key=f"{prefix}_mesh", placeholder="dp=2,tp=4")
        st.form_submit_button("Apply", on_click=submit, type="primary")


def _symbols(context: Context) -> dict[str, str]:
    return context.cached("symbols", lambda: _symbols_of(context.outer_graph))


def _symbols_of(graph: Graph) -> dict[str, str]:
    """Each symbol with the first value whose shape has it, since `s27` alone tells nobody which size is meant."""
    first = {part.shape: part for value in reversed(graph.index.values.values()) for part in (value, *value.items)}
    ordered = sorted(first.values(), key=lambda value: graph.index.producer.get(value.name, -1), reverse=True)
    return {
        name: f"{value.name} {format_type(value)}"
        for value in ordered
        for size in value.shape or ()
        for name in symbols(size)
    }
