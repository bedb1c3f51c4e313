"""A form for the facts that no graph records. It writes the TOML that `--declare` reads."""

from typing import Any

import msgspec
import streamlit as st
from msgspec.structs import replace

from fxlens.model import Graph, Node, references
from fxlens.model.graph import Declarations, OpDeclaration, RankDeclaration, WorkspaceDeclaration
from fxlens.ops import FUNCTIONALISED, effects, op_arguments, op_keys
from fxlens.ops.kinds import is_sync
from fxlens.settings import Settings
from fxlens.settings.declare import parse_declarations
from viewer.ui.kit.context import Context
from viewer.ui.kit.settings_form import LARGEST_NUMBER, draw_error, fit_for_input

_POSITIONS_OFFERED = 16


def applies(context: Context) -> bool:
    run = context.outer_graph.run
    return run is None or not (run.is_memory_only or run.recorder)


def draw(context: Context) -> None:
    settings = context.document.settings
    declared = parse_declarations(settings.declare or "", settings.declare_name)
    # The widgets start afresh with each new analysis.
    prefix = f"declare_{id(context.document)}_{context.view.graph}"
    rank_form, op_form, workspace_form, text_form = st.columns([3, 4, 3, 4], gap="medium")
    with rank_form:
        _rank_form(context, declared, prefix)
    with op_form:
        _op_form(context, declared, prefix)
    with workspace_form:
        _workspace_form(context, declared, prefix)
    with text_form, st.form("declare_text", border=False):
        key = f"{prefix}_text"
        draw_error(context, "declare_text")
        st.text_area("All of it, as a file for --declare", settings.declare or "", key=key, height=190)
        st.form_submit_button("Apply the text", on_click=lambda: _apply(context, "declare_text", st.session_state[key]))


def _rank_form(context: Context, declared: Declarations, prefix: str) -> None:
    recorded = context.document.original.graphs[context.view.graph].rank
    rank = declared.rank if recorded is None else recorded
    facts = context.outer_graph.declarations.ranks.get(rank or 0, RankDeclaration())

    def submit() -> None:
        chosen, owns, current = _entered(prefix, "rank", "owns", "current")
        ranks = declared.ranks | {chosen or 0: RankDeclaration(owns, current)}
        own = (chosen or 0) if recorded is None else declared.rank
        _declare(context, "declare_rank", replace(declared, rank=own, ranks=ranks))

    with st.form("declare_rank", border=False):
        st.number_input("Rank", 0, LARGEST_NUMBER, rank, key=f"{prefix}_rank", disabled=recorded is not None)
        with st.container(horizontal=True, wrap=False):
            st.text_input("Device it owns", facts.owns or "", key=f"{prefix}_owns", placeholder="cuda:1")
            st.text_input("Current device", facts.current or "", key=f"{prefix}_current", placeholder="the same")
        draw_error(context, "declare_rank")
        st.form_submit_button("Apply the rank", on_click=submit)


def _op_form(context: Context, declared: Declarations, prefix: str) -> None:
    graph = context.graph
    calls = context.cached(("op calls", context.view.subgraph), lambda: _calls(graph))
    if not (ops := list(calls)):
        return
    selected = _op_of(graph, context.node) if context.node else ""
    op = st.selectbox("Op", ops, ops.index(selected) if selected in ops else 0, key=f"{prefix}_op_{selected}")
    facts, prefix = graph.declarations.ops.get(op, OpDeclaration()), f"{prefix}_{op}"
    arguments = [] if calls[op].target in FUNCTIONALISED else op_arguments(calls[op])
    tensors = {at: name for at, arg in enumerate(arguments) if (name := next(references([arg]), None))}

    def submit() -> None:
        entered = OpDeclaration(*_entered(prefix, "writes", "syncs", "on_current", "needs"))
        _declare(context, "declare_op", replace(declared, ops=declared.ops | {op: entered}))

    with st.form("declare_op", border=False):
        with st.container(horizontal=True, wrap=False):
            st.multiselect(
                "Arguments it writes",
                sorted({*(tensors or range(_POSITIONS_OFFERED)), *(facts.writes or ())}),
                facts.writes,
                format_func=lambda at: f"{at}: {tensors[at]}" if at in tensors else str(at),
                key=f"{prefix}_writes",
                placeholder="none",
            )
            st.number_input(
                "Workspace bytes it needs",
                0,
                LARGEST_NUMBER,
                fit_for_input(facts.workspace_bytes),
                key=f"{prefix}_needs",
            )
        with st.container(horizontal=True):
            st.checkbox("Syncs its stream", bool(facts.syncs), key=f"{prefix}_syncs")
            st.checkbox("Uses the current device", bool(facts.uses_current_device), key=f"{prefix}_on_current")
        draw_error(context, "declare_op")
        st.form_submit_button("Apply the op", on_click=submit)


def _op_of(graph: Graph, node: Node) -> str:
    """Returns the name under which a node's op is declared, or else the one that covers the most spellings."""
    keys = op_keys(node) or ("",)
    return next((key for key in keys if key in graph.declarations.ops), keys[-1])


def _calls(graph: Graph) -> dict[str, Node]:
    """Returns one call of each op, starting with the ops that fxlens does not know."""
    calls = {key: node for node in reversed(graph.nodes) if (key := _op_of(graph, node)) and not is_sync(key)}
    return dict(sorted(calls.items(), key=lambda call: (effects(call[1], graph.modules) is not None, call[0])))


def _workspace_form(context: Context, declared: Declarations, prefix: str) -> None:
    facts = context.outer_graph.declarations.workspace or WorkspaceDeclaration()

    def submit() -> None:
        entered = WorkspaceDeclaration(*_entered(prefix, "requested", "effective", "contexts"))
        _declare(context, "declare_workspace", replace(declared, workspace=entered))

    with st.form("declare_workspace", border=False):
        st.number_input(
            "Workspace bytes asked for",
            0,
            LARGEST_NUMBER,
            fit_for_input(facts.requested_bytes),
            key=f"{prefix}_requested",
        )
        with st.container(horizontal=True, wrap=False):
            st.number_input(
                "Bytes in effect", 0, LARGEST_NUMBER, fit_for_input(facts.effective_bytes), key=f"{prefix}_effective"
            )
            st.number_input("Contexts", 1, LARGEST_NUMBER, fit_for_input(facts.contexts), key=f"{prefix}_contexts")
        draw_error(context, "declare_workspace")
        st.form_submit_button("Apply the workspace", on_click=submit)


def _entered(prefix: str, *names: str) -> list[Any]:
    entries = (st.session_state[f"{prefix}_{name}"] for name in names)
    return [(entry.strip() or None) if isinstance(entry, str) else entry for entry in entries]


def _declare(context: Context, form: str, declarations: Declarations) -> None:
    _apply(context, form, msgspec.toml.encode(declarations).decode())


def _apply(context: Context, form: str, text: str) -> None:
    settings = context.document.settings
    context.submit(form, replace(settings, declare=text.strip() or None, declare_name=Settings().declare_name))
