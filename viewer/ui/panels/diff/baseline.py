"""Chooses what the open graph is compared with: another of its upload, or one of a second upload."""

import secrets

import streamlit as st
from msgspec.structs import replace

from fxlens.errors import FxlensError
from fxlens.model import Bundle
from fxlens.model.stages import Stages
from fxlens.settings import Settings, inputs_of
from planners.tools.diff import pair_graphs
from viewer.service.deployment import is_team_server
from viewer.service.document import Document
from viewer.service.opening import Opening, open_bundle
from viewer.text import plain, shorten
from viewer.text.graph_titles import graph_titles
from viewer.ui.kit.context import Context, set_option
from viewer.ui.kit.downloads import copies_forbidden
from viewer.ui.kit.session import current

_FILE = "diff.file"
"""The option that names the compared file among those that the document holds."""


def is_swapped(context: Context) -> bool:
    """Whether the open graph is taken for the earlier one."""
    return "diff.swap" in context.view.options


def choose_baseline(context: Context) -> tuple[Document, int] | None:
    """Draws the controls, and gives the chosen graph's document and its place there."""
    document, view = context.document, context.view
    uploaded = _kept_file(context)
    choices = {str(at): (document, at) for at in range(len(document.bundle.graphs)) if at != view.graph}
    if uploaded:
        choices |= {f"upload {at}": (uploaded, at) for at in range(len(uploaded.bundle.graphs))}
    if context.analysis.run_memory:
        choices = {name: (one, at) for name, (one, at) in choices.items() if one.bundle.graphs[at].run}
    option = f"diff.with.{view.graph}"
    chosen = view.options.get(option, "")
    chosen = chosen if chosen in choices else _default_choice(context, uploaded)

    later = _later(context)
    titles = {id(source): graph_titles(source.bundle) for source in (document, uploaded) if source}

    def title(choice: str) -> str:
        other, at = choices[choice]
        prefix = "" if other is document else f"{shorten(other.opened_as or other.bundle.name, 30)} · "
        lead = "up to" if is_swapped(context) else "back from" if other is document and at in later else "since"
        return f"Changes {lead} {prefix}{titles[id(other)][at]} (#{at + 1})"

    def choose() -> None:
        view.options[option] = st.session_state["diff_with"]

    def go_on() -> None:
        view.options[f"diff.with.{later[0]}"] = str(view.graph)
        context.open_graph(later[0])

    with st.container(horizontal=True, gap="xsmall", vertical_alignment="center"):
        if choices:
            st.session_state["diff_with"] = chosen or None
            st.selectbox(
                "Compare with",
                choices,
                format_func=title,
                placeholder="No earlier graph of this kind",
                key="diff_with",
                on_change=choose,
                label_visibility="collapsed",
                width=460,
            )
        if chosen:
            swap = (context, "diff.swap", "" if is_swapped(context) else "1")
            st.button("Swap sides", key="diff_swap", on_click=set_option, args=swap)
        if later and not chosen:
            label = plain(f"Show what changed in {shorten(titles[id(document)][later[0]], 50)}")
            st.button(label, key="diff_next", type="primary", on_click=go_on)
        if (edited := _edited_fx_graph(context)) is not None:
            passes = shorten(document.bundle.graphs[edited].after_pass or "the FX passes", 60)
            st.button(plain(f"Show what {passes} changed"), key="diff_fx", on_click=context.open_graph, args=(edited,))
        with st.popover("Compare with a file", key="diff_file"):
            _draw_uploader(context, option)
        if uploaded and not copies_forbidden():  # The new upload would be the visitor's own, to share and download.
            hint = "Opens both as one upload, in the order Before, After. Why, Repro and Share then see both."
            st.button("Add to this upload", key="diff_add", help=hint, on_click=_add, args=(context, uploaded))
        if error := st.session_state.pop("diff_error", None):
            st.text(error)
        elif not choices:
            kind = "run" if context.outer_graph.run else "graph"
            st.text(f"This upload holds one {kind}. Add an earlier version to see what changed.")
    return choices.get(chosen)


def compared_file(document: Document) -> Document | None:
    """Returns the second upload that this tab compares `document` with."""
    owner, uploaded = st.session_state.get("diff_upload", (None, None))
    if owner is not document.original:
        st.session_state.pop("diff_upload", None)
    return uploaded if owner is document.original else None


def _kept_file(context: Context) -> Document | None:
    """Returns the compared file, and has the document hold it, so that the tab finds it again after a reload."""
    document = context.document
    uploaded = compared_file(document)
    if is_team_server() or "share" in current().address:  # Others open the same document.
        return uploaded
    kept: dict[str, Document] = document.cached("compared file", dict)
    token = context.view.options.get(_FILE, "")
    if uploaded and token and kept.get(token) is not uploaded:
        kept.clear()
        kept[token] = uploaded
    elif not uploaded and (uploaded := kept.get(token)):
        compare_with(document, uploaded)
    return uploaded


def compare_with(document: Document, uploaded: Document | None) -> None:
    st.session_state["diff_upload"] = document.original, uploaded


def _default_choice(context: Context, uploaded: Document | None) -> str:
    graphs, position = context.document.bundle.graphs, context.view.graph
    if context.analysis.run_memory:
        return _other_run(context, uploaded)
    if uploaded:
        others = uploaded.bundle.graphs
        pairs = [pair for pair in pair_graphs(others, graphs) if pair[1] == position]
        return f"upload {(pairs or pair_graphs(others, [graphs[position]]) or [(0, 0)])[0][0]}"
    stages = Stages(context.document.bundle)
    earlier = stages.earlier(position) or ([] if stages.later(position) else reversed(range(position)))
    return next((str(at) for at in earlier if graphs[at].kind == graphs[position].kind), "")


def _other_run(context: Context, uploaded: Document | None) -> str:
    """Picks another run of the same rank and source, or else the run with the median peak."""
    own, document = context.outer_graph, uploaded or context.document
    others = sorted(
        ((graph.run.source != (own.run and own.run.source), graph.rank != own.rank), result.run_memory.peak.bytes, at)
        for at, (graph, result) in enumerate(zip(document.bundle.graphs, document.analysis.graphs, strict=True))
        if graph.run and result.run_memory and graph is not own
    )
    closest = [at for distance, _, at in others if distance == others[0][0]]
    return f"{'upload ' if uploaded else ''}{closest[(len(closest) - 1) // 2]}" if closest else ""


def _later(context: Context) -> list[int]:
    """Returns the graphs of the same kind that follow the open one: its later stages, or else later uploads."""
    if context.analysis.run_memory:
        return []
    graphs, position = context.document.bundle.graphs, context.view.graph
    stages = Stages(context.document.bundle)
    later = stages.later(position) or ([] if stages.earlier(position) else range(position + 1, len(graphs)))
    return [
        at
        for at in later
        if graphs[at].kind == graphs[position].kind and not context.document.analysis.graphs[at].run_memory
    ]


def _edited_fx_graph(context: Context) -> int | None:
    """Returns the latest FX graph behind the open scheduler graph that follows a traced pass, or else the latest.

    A healthy compile opens on its last stage, whose diff shows only fusion and nothing of a user's FX pass.
    """
    if context.outer_graph.kind != "scheduler":
        return None
    bundle = context.document.bundle
    earlier = [at for at in Stages(bundle).earlier(context.view.graph) if bundle.graphs[at].kind == "fx"]
    return min(earlier[:-1], key=lambda at: not bundle.graphs[at].after_pass, default=None)


def _draw_uploader(context: Context, option: str) -> None:
    state = st.session_state
    # A new key after each upload empties the widget, which frees the bytes that it holds.
    key = f"diff_files_{state.get('diff_uploads', 0)}"

    def receive() -> None:
        if not (files := state[key]):
            return
        state["diff_uploads"] = state.get("diff_uploads", 0) + 1
        try:
            uploaded = Opening.of_streams([(file.name, file) for file in files]).result()
        except FxlensError as error:
            state["diff_error"] = str(error)
            return
        compare_with(context.document, _with_same_settings(uploaded, context))
        set_option(context, _FILE, secrets.token_hex(4))
        context.view.options.pop(option, None)

    st.file_uploader("The earlier version, in any format", accept_multiple_files=True, key=key, on_change=receive)


def _add(context: Context, uploaded: Document) -> None:
    first, second = map(_by_file, [uploaded, context.document][:: -1 if is_swapped(context) else 1])
    current().open(Opening.of_bundle(_joined(first, second), _settings_here(context)))


def _by_file(document: Document) -> Bundle:
    name = document.opened_as or document.original.name
    graphs = [replace(graph, file=graph.file or name) for graph in document.original.graphs]
    return replace(document.original, graphs=graphs, name=name)


def _joined(first: Bundle, second: Bundle) -> Bundle:
    """Two runs of one program may have the same file names and compile ids, which must stay apart."""
    files = {graph.file for graph in first.graphs}
    origins = {graph.origin for graph in first.graphs if graph.compile_id is not None}
    added = [
        replace(
            graph,
            file=f"{graph.file} (2)" if graph.file in files else graph.file,
            origin=f"{graph.origin}/upload 2" if graph.origin in origins else graph.origin,
        )
        for graph in second.graphs
    ]
    graphs = sorted([*first.graphs, *added], key=lambda graph: graph.run is not None)
    without_source = first.without_source and second.without_source
    return Bundle(graphs, f"{first.name} and {second.name}", [*first.notes, *second.notes], without_source)


def _settings_here(context: Context) -> Settings:
    """Returns the open graph's settings in a form that holds for another upload, whose graphs have other places."""
    document = context.document
    inputs = inputs_of(document.original, document.settings, context.view.graph)
    return replace(document.settings, inputs=inputs, graph_inputs={})


def _with_same_settings(uploaded: Document, context: Context) -> Document:
    """Applies the shapes and sizes that were typed in for the open graph to `uploaded`, where they fit."""
    if (settings := _settings_here(context)) == uploaded.settings:
        return uploaded
    try:
        return open_bundle(_by_file(uploaded), settings)
    except FxlensError:
        return uploaded
