"""Another size, another dtype, or a node in another place."""

from collections.abc import Callable, Hashable, Sequence

import streamlit as st
from msgspec.structs import replace

from fxlens.model import Graph
from fxlens.model.sizes import format_bytes
from fxlens.settings import with_dims
from fxlens.wording import counted
from planners.facts.placements import with_known_placements
from planners.memory import memory_profile, reordered
from planners.memory.budget import Need
from planners.memory.profile import MemoryProfile
from planners.memory.timeline import Part, Timeline
from planners.tools.what_if import changes as what_if
from viewer.charts.comparisons import comparison_figure, size_figure
from viewer.text import plain
from viewer.text.parsing import whole_number
from viewer.ui.kit.components import draw_chart
from viewer.ui.kit.context import Context, chosen_option, keep_option
from viewer.ui.kit.settings_form import meaning_of, symbols_of
from viewer.ui.kit.streamlit_internals import Container
from viewer.ui.panels.memory.budget import draw_budget, recorded_need
from viewer.ui.panels.memory.scope import Scope, current_scope, draw_step_toggle, forward_position

_LARGEST_SIZE = 10**12
_MULTIPLES = (0.25, 0.5, 0.75, 1, 1.5, 2, 3, 4)
_NEW_DTYPES = ("bf16", "f16", "f32", "f64", "f8e4m3fn", "i8", "i32", "i64")


def draw_size(context: Context, controls: Container) -> None:
    scope = current_scope(context, step_by_default=True)
    symbol = _choose(context, controls, "symbol", "Symbol", sorted(symbols_of(context)))
    now = min(context.outer_graph.dims.get(symbol) or 64, _LARGEST_SIZE // 4)
    typed = whole_number(context.view.options.get(f"what_if.{symbol}", ""))
    size = 2 * now if typed is None else typed
    kept = keep_option(context, f"what_if.{symbol}", "what_if_size", size)
    controls.number_input("Its value", 0, _LARGEST_SIZE - 1, label_visibility="collapsed", width=160, **kept)
    with controls:
        draw_step_toggle(context, "what_if_step", step_by_default=True)

    def at_size(value: int) -> Need | None:
        return _changed(scope, (symbol, value), lambda graph, forward: with_dims(graph, {symbol: value}))

    if after := at_size(size):
        before = _recorded(scope)
        controls.text(_summary(context, before, after))
        needs = {value: at_size(value) for value in {size, *(max(round(now * times), 1) for times in _MULTIPLES)}}
        peaks = {value: (max(need.curve), need.resident_bytes) for value, need in needs.items() if need}
        left, right = st.columns(2)
        figure = size_figure(symbol, peaks, size, context.dark)
        with left:
            draw_chart(figure, "what_if_sizes")
        with right:
            draw_curves(context, before.curve, after.curve)
        meaning = f"{symbol} is {found}. " if (found := meaning_of(context, symbol)) else ""
        st.caption(
            plain(f"{meaning}The figures cover {after.covers}. A size outside its guards would be compiled anew.")
        )
        draw_budget(context, "what_if_budget", before, "At this size", after)


def draw_dtype(context: Context, controls: Container) -> None:
    scope = current_scope(context, step_by_default=True)
    present = context.cached("dtypes", lambda: what_if.dtypes(context.outer_graph))
    if not present:
        controls.text("The graph records no dtypes.")
        return
    old = _choose(context, controls, "old", "Dtype", present, "Every {}")
    new = _choose(context, controls, "new", "New dtype", [name for name in _NEW_DTYPES if name != old], "as {}")
    module = context.view.options.get("what_if.module", "")
    kept = keep_option(context, "what_if.module", "what_if_module", module)
    controls.text_input("Module", placeholder="in every module", label_visibility="collapsed", width=190, **kept)
    with controls:
        draw_step_toggle(context, "what_if_step", step_by_default=True)
    nodes = (one for part in scope.timeline.parts for node in part.graph.nodes for one in (node, *node.members))
    if module and not any(what_if.is_in_module(node, module) for node in nodes):
        controls.text(f"No node belongs to a module {module}.")
        return
    # A changed scheduler graph has no generated code, so it is compared with a prediction too.
    before = _changed(scope, "as it is", lambda graph, forward: replace(graph, wrapper=[]))
    after = _changed(scope, (old, new, module), lambda graph, fw: what_if.with_dtype(graph, old, new, module, fw))
    if before and after:
        controls.text(_summary(context, before, after))
        draw_curves(context, before.curve, after.curve)
        weights = " The module's weights stay as they are." if module else ""
        st.caption(
            f"The figures cover {after.covers}. The casts that this would add or spare are not counted.{weights}"
        )
        draw_budget(context, "what_if_budget", _recorded(scope), f"With {new}, predicted", after)


def _recorded(scope: Scope) -> Need:
    forward = forward_position(scope.context)
    profile = None if forward is None else scope.context.document.analysis.graphs[forward].memory
    return Need.of(scope.timeline).after_forward(profile)


def _changed(scope: Scope, key: Hashable, change: Callable[[Graph, Graph | None], Graph]) -> Need | None:
    """Returns what the graphs on view need after a change, which is given each with its forward graph, if any."""
    context, forward = scope.context, forward_position(scope.context)

    def part(at: int, forward: int | None) -> Part | None:
        graph = change(_graph(context, at), None if forward is None else _graph(context, forward))
        return Part(graph, profile) if (profile := memory_profile(graph)) else None

    def need() -> Need | None:
        if len(scope.graphs) == 2:
            first, second = part(scope.graphs[0], None), part(scope.graphs[1], scope.graphs[0])
            return Need.of(Timeline.of_step(first, second)) if first and second else None
        alone, beside = part(scope.graphs[0], forward), None if forward is None else part(forward, None)
        if alone is None:
            return None
        return Need.of_graph(alone.graph, alone.profile).after_forward(beside.profile if beside else None)

    return context.document.cached(("what if", scope.graphs, key), need)


def draw_move(context: Context, controls: Container) -> None:
    graph = _graph(context, context.view.graph)
    needs = context.cached("what each node needs", lambda: what_if.needs_of(graph))
    at = graph.index.position.get(context.view.node or "")
    if needs is None:
        controls.text("A node comes before something that it needs, so there is no valid order to start from.")
        return
    movable = what_if.movable_range(graph)
    if at is None or at not in movable or len(movable) < 2:
        controls.text("Select the node to move. Inputs and the output stay where they are.")
        return
    target = _choose_target(context, controls, at, movable)
    order, carried = what_if.moved(needs, at, target)
    before = _baseline(context)
    after = before if target == at else _profile(context, (at, target), lambda: reordered(graph, order))
    if not (before and after):
        return
    name, other = graph.nodes[at].name, graph.nodes[target].name
    if target == at:
        controls.text(f"Drag to move {name}.")
    elif order[at] == at:
        side = "after" if target > at else "before"
        controls.text(f"{name} cannot go {side} {other}: every node between them is tied to it.")
    else:
        company = f", with {counted(carried, 'node')} tied to it" if carried else ""
        controls.text(f"{name} towards {other}{company}. {peak_in_words(context, before.curve, after.curve)}")
    draw_curves(context, before.curve, after.curve)
    changed = None if order[at] == at else Need.of_graph(graph, after).with_curve(after.curve, order)
    draw_budget(context, "what_if_budget", recorded_need(context), "After the move, predicted", changed)


def _choose_target(context: Context, controls: Container, at: int, movable: range) -> int:
    """Asks where the selected node should move.

    The link holds the position with the node's name, so that it does not carry over to the next selection.
    """
    name, _, text = context.view.options.get("what_if.move", "").rpartition(" ")
    typed = whole_number(text) if name == context.view.node else None
    target = typed if typed is not None and typed in movable else at

    def change() -> None:
        context.view.options["what_if.move"] = f"{context.view.node} {st.session_state['what_if_target']}"

    st.session_state["what_if_target"] = target
    controls.slider(
        "Position",
        movable[0],
        movable[-1],
        key="what_if_target",
        on_change=change,
        label_visibility="collapsed",
        width=300,
    )
    return target


def _choose(context: Context, controls: Container, name: str, label: str, offered: list[str], form: str = "{}") -> str:
    chosen = chosen_option(context, f"what_if.{name}", offered)
    kept = keep_option(context, f"what_if.{name}", f"what_if_{name}", chosen)
    controls.selectbox(label, offered, format_func=form.format, label_visibility="collapsed", width=140, **kept)
    return chosen


def _graph(context: Context, at: int) -> Graph:
    document = context.document
    graph, sharding = document.bundle.graphs[at], document.analysis.graphs[at].details.get("sharding")
    return document.cached((at, "with placements"), lambda: with_known_placements(graph, sharding))


def _profile(context: Context, change: Hashable, changed: Callable[[], Graph]) -> MemoryProfile | None:
    def without_blocks() -> MemoryProfile | None:
        if profile := memory_profile(changed()):
            profile.blocks = []  # Many of these stay cached.
        return profile

    return context.cached(("what if", change), without_blocks)


def _baseline(context: Context) -> MemoryProfile | None:
    """Returns the profile to compare a change with.

    A changed scheduler graph has no generated code, so its baseline is a prediction too.
    """
    graph = _graph(context, context.view.graph)
    if not graph.wrapper:
        return context.analysis.memory
    return _profile(context, None, lambda: reordered(graph, range(len(graph.nodes))))


def _summary(context: Context, before: Need, after: Need) -> str:
    text = peak_in_words(context, before.curve, after.curve)
    if before.resident_bytes != after.resident_bytes:
        text += " " + change_in_words("What is resident", before.resident_bytes, after.resident_bytes)
    return text


def change_in_words(subject: str, before: int, after: int) -> str:
    if after == before:
        return f"{subject} stays at {format_bytes(before)}."
    share = f" ({(after - before) / before:+.1%})" if before else ""
    direction = "falls" if after < before else "rises"
    return f"{subject} {direction} from {format_bytes(before)} to {format_bytes(after)}{share}."


def peak_in_words(context: Context, before: Sequence[int], after: Sequence[int]) -> str:
    is_lower_bound = context.analysis.memory and context.analysis.memory.unknown_sizes
    return change_in_words("The lower bound of the peak" if is_lower_bound else "The peak", max(before), max(after))


def draw_curves(context: Context, before: Sequence[int], after: Sequence[int]) -> None:
    draw_chart(comparison_figure(before, after, context.dark), "what_if_curves")
