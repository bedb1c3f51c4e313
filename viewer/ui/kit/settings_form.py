"""Asks for the facts that a file lacks: input shapes, symbolic sizes and the mesh."""

import streamlit as st
from msgspec.structs import replace

from fxlens.errors import Unreadable
from fxlens.inference import missing_inputs
from fxlens.inference.inputs import FLAG
from fxlens.model import Value
from fxlens.model.notes import NoteKind, typed
from fxlens.model.sizes import format_type, symbols
from fxlens.settings import inputs_of
from fxlens.wording import counted
from planners.tools.what_if.changes import symbol_meaning
from viewer.text import plain, shorten
from viewer.ui.kit.context import Context

LARGEST_NUMBER = 2**53 - 1
"""The most that a number in the browser holds exactly."""
_MOST_SYMBOLS = 24
_WITHOUT_FLAGS = {"set with --dim": "that have a value", "--mesh ": ""}
"""A message may give the command line's remedy, which the form has a field for."""


def fit_for_input(number: int | None) -> int | None:
    """Brings a number within the range of a number input, which raises on any other."""
    return number and min(max(number, 0), LARGEST_NUMBER)


def needs_sizes(context: Context) -> bool:
    """Whether typing something in would make the memory known."""
    memory = context.analysis.memory
    if context.outer_graph.run or (memory and not memory.unknown_sizes):
        return False
    graph = context.outer_graph
    return bool(_inputs_without_shapes(context) or symbols_of(context).keys() - graph.dims.keys())


def draw_error(context: Context, form: str, source: str | None = None, unless: str | None = None) -> None:
    """Says why the settings of `form` were refused. `source` and `unless` pick a field's errors by its flag."""
    submission = context.submission
    if submission.form != form or not (error := submission.error):
        return
    flag, message = None, str(error)
    if isinstance(error, Unreadable):
        flag, message = error.source, error.cause if error.line is None else f"Line {error.line}: {error.cause}"
    if source in (None, flag) and (unless is None or flag != unless):
        for remedy, words in _WITHOUT_FLAGS.items():
            message = message.replace(remedy, words)
        st.error(plain(message))


def _inputs_without_shapes(context: Context) -> list[str]:
    """The inputs that the file does not describe, also once their shapes have been typed in."""
    as_read = context.document.original.graphs[context.view.graph]
    return context.cached("inputs without shapes", lambda: missing_inputs(as_read))


def draw_settings_form(context: Context, key: str, only_missing: bool = False) -> None:
    settings, graph = context.document.settings, context.outer_graph
    original, position = context.document.original, context.view.graph
    inputs = _inputs_without_shapes(context)
    # What was typed for other graphs is shown only if this one took it.
    shapes = "" if missing_inputs(graph) else inputs_of(original, settings, position) or ""
    form = f"{key} {position}"
    names = sorted(symbols_of(context))[:_MOST_SYMBOLS]
    sizes_shown = {name: fit_for_input(graph.dims.get(name)) for name in names}
    # The widgets start afresh whenever what they show changes.
    prefix = f"{key}_{id(context.document)}_{context.view.graph}"

    def submit() -> None:
        state = st.session_state
        sizes = {name: state[f"{prefix}_dim_{name}"] for name in names}
        changed = {name: size for name, size in sizes.items() if size != sizes_shown[name]}
        dims = {name: size for name, size in (settings.dims | changed).items() if size is not None}
        wanted = replace(settings, dims=dims, mesh=(state.get(f"{prefix}_mesh", settings.mesh) or "").strip() or None)
        if inputs and (text := state[f"{prefix}_inputs"].strip()) != shapes:
            own = {at: each for at, each in (settings.graph_inputs | {position: text}).items() if each}
            is_alone = len(original.graphs) == 1
            wanted = replace(wanted, inputs=text or None) if is_alone else replace(wanted, graph_inputs=own)
        context.submit(form, wanted)

    def draw_shape_errors() -> None:
        if context.submission.form == form and context.submission.error:
            draw_error(context, form, source=FLAG)
        elif shapes:
            for note in typed(graph.notes):
                if note.kind is NoteKind.SHAPES_UNKNOWN:
                    st.warning(plain(note))

    with st.form(key, border=False), st.container(horizontal=only_missing, vertical_alignment="bottom"):
        if inputs:
            label = f"Shapes of the {counted(len(inputs), 'input')}, in order: {shorten(', '.join(inputs), 160)}"
            st.text_input(plain(label), shapes, key=f"{prefix}_inputs", placeholder="f32[8,32], i64[8]")
            if not only_missing:
                draw_shape_errors()
        for name in names:
            value = symbols_of(context)[name]
            meaning = meaning_of(context, name) or f"as in {value.name} {format_type(value)}"
            label = plain(f"{name}, {shorten(meaning, 80)}")
            st.number_input(label, 0, LARGEST_NUMBER, sizes_shown[name], key=f"{prefix}_dim_{name}", step=1)
        if not only_missing:
            st.text_input("Device mesh", settings.mesh or "", key=f"{prefix}_mesh", placeholder="dp=2,tp=4")
            draw_error(context, form, unless=FLAG)
        st.form_submit_button("Apply", on_click=submit, type="primary")
    if only_missing:
        draw_shape_errors()
        draw_error(context, form, unless=FLAG)


def meaning_of(context: Context, symbol: str) -> str | None:
    """Says which dimension of which input a symbol is. A compile's first graph has the user's own names for them."""
    own = context.outer_graph
    graphs = [graph for graph in context.document.bundle.compiled_graphs if graph.compile == own.compile]
    return context.cached(("meaning", symbol), lambda: symbol_meaning(graphs if own.compile_id else [own], symbol))


def symbols_of(context: Context) -> dict[str, Value]:
    """Maps each symbolic size to the first value whose shape has it, since `s27` alone tells nobody what is meant."""

    def scan() -> dict[str, Value]:
        first: dict[object, Value] = {}
        for value in context.outer_graph.index.values.values():
            for part in value.items or [value]:
                first.setdefault(part.shape, part)
        return {name: part for part in reversed(first.values()) for size in part.shape or () for name in symbols(size)}

    return context.cached("symbols", scan)
