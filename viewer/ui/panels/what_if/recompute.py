"""Tensors that are computed again in place of being kept."""

import streamlit as st

from fxlens.model.sizes import format_bytes
from planners.memory.alive import describe
from planners.memory.profile import Block
from planners.tools.what_if.recompute import Recomputation, Recomputer
from viewer.text.parsing import whole_number
from viewer.ui.kit.context import Context
from viewer.ui.kit.streamlit_internals import Container
from viewer.ui.kit.tree import Tree, tag
from viewer.ui.panels.memory.scope import Scope, current_scope, draw_step_toggle, draw_table
from viewer.ui.panels.what_if.changes import draw_curves, peak_in_words

_CHOSEN = "what_if.recompute"
"""The positions of the chosen tensors among the timeline's blocks, after the graphs that they belong to."""


def draw_recompute(context: Context, controls: Container) -> None:
    scope = current_scope(context, step_by_default=True)
    timeline, cached = scope.timeline, context.document.cached
    recomputer = cached(("recomputer", scope.graphs), lambda: Recomputer(timeline))
    best = cached(("best recomputations", scope.graphs), recomputer.best)
    numbers = cached(("block numbers", scope.graphs), lambda: {id(b): at for at, b in enumerate(timeline.blocks)})
    chosen = _chosen(scope)
    if chosen is None:
        chosen = [numbers[id(plan.block)] for plan in best[:1]]
    plans = [plan for at in chosen if isinstance(plan := recomputer.plan(timeline.blocks[at]), Recomputation)]
    after = recomputer.curve(plans)

    listed = {numbers[id(plan.block)]: plan for plan in (*best, *plans)}
    remark = ""
    if (block := _selected_block(scope)) and numbers[id(block)] not in listed:
        plan = recomputer.plan(block)
        if isinstance(plan, str):
            remark = plan
        else:
            listed = {numbers[id(block)]: plan} | listed
    with controls:
        draw_step_toggle(context, "what_if_step", step_by_default=True)
        st.text(peak_in_words(context, timeline.curve, after) if plans else _nothing_chosen(scope, bool(best)))
    left, right = st.columns([2, 3])
    with left:
        draw_curves(context, timeline.curve, after)
    with right:
        if listed:
            columns = ("Recompute", "Size", "Lowers peak by", "Shape", "Op", "Redone before", "Source", "Module")
            draw_table(scope, "what_if_best", columns, list(listed.items()), lambda item: _row(scope, *item, chosen))
            st.text(remark or "The tensors whose recomputation lowers the peak most, and that of the selected node.")
        else:
            st.text(remark or "Select a node to see what recomputing its result would do.")


def _nothing_chosen(scope: Scope, any_helps: bool) -> str:
    if any_helps:
        return "Tick the tensors to recompute."
    alone = len(scope.graphs) == 1 and scope.context.outer_graph.phase in ("forward", "backward")
    hint = " Saved activations can be recomputed only across the training step." if alone else ""
    return f"No single recomputation lowers the peak.{hint}"


def _prefix(scope: Scope) -> str:
    return "+".join(map(str, scope.graphs))


def _chosen(scope: Scope) -> list[int] | None:
    prefix, _, text = scope.context.view.options.get(_CHOSEN, "").partition(":")
    if prefix != _prefix(scope):
        return None
    numbers = dict.fromkeys(map(whole_number, text.split()))
    return [number for number in numbers if number is not None and number < len(scope.timeline.blocks)]


def _selected_block(scope: Scope) -> Block | None:
    if (at := scope.selected) is None:
        return None
    timeline = scope.timeline
    names = {value.name for value in timeline.node(at).outputs}
    made = (block for block in timeline.alive_at(at) if block.name in names or timeline.origin(block)[0] == at)
    return next(made, None)


def _row(scope: Scope, number: int, plan: Recomputation, chosen: list[int]) -> list[Tree | int]:
    tensor = describe(scope.timeline, plan.block)
    toggled = [other for other in chosen if other != number] if number in chosen else [*chosen, number]
    event = {"type": "option", "name": _CHOSEN, "value": f"{_prefix(scope)}:{' '.join(map(str, toggled))}"}
    tick = tag("button.link", f"{'☑' if number in chosen else '☐'} {scope.tensor_name(plan.block)}", click=event)
    saving = format_bytes(scope.timeline.peak_bytes - plan.peak_bytes)
    source = tensor.source.rpartition("/")[2]
    return [
        tick,
        format_bytes(plan.block.size),
        saving,
        tensor.type,
        tensor.op,
        plan.again_before,
        source,
        tensor.module,
    ]
