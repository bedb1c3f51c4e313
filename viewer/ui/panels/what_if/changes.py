"""Another size, another dtype, or a node in another place."""

from collections.abc import Callable, Hashable, Sequence

import streamlit as st

from fxlens.model import Graph
from fxlens.model.sizes import format_bytes
from fxlens.settings import with_dims
from fxlens.wording import counted
from planners.facts.placements import with_known_placements
from planners.memory import memory_profile, reordered
from planners.memory.budget import Need
from planners.memory.profile import MemoryProfile
from planners.tools.what_if import changes as what_if
from viewer.charts.comparisons import comparison_figure, size_figure
from viewer.charts.style import PLAIN_CHART
from viewer.ui.kit.context import Context, chosen_option, keep_option, whole_number
from viewer.ui.kit.settings_form import symbols_of
from viewer.ui.kit.streamlit_internals import Container
from viewer.ui.panels.memory.budget import draw_budget, recorded_need

_LARGEST_SIZE = 10**12
_MULTIPLES = (0.25, 0.5, 0.75, 1, 1.5, 2, 3, 4)
_NEW_DTYPES = ("bf16", "f16", "f32", "f64", "f8e4m3fn", "i8", "i32", "i64")


def draw_size(context: Context, controls: Container) -> None:
    graph = _graph(context)
    symbol = _choose(context, controls, "symbol", "Symbol", sorted(symbols_of(context)))
    now = min(graph.dims.get(symbol) or 64, _LARGEST_SIZE // 4)
    typed = whole_number(context.view.options.get(f"what_if.{symbol}", ""))
    size = 2 * now if typed is None else typed
    kept = keep_option(context, f"what_if.{symbol}", "what_if_size", size)
    controls.number_input("Its value", 0, _LARGEST_SIZE - 1, label_visibility="collapsed", width=160, **kept)
    after = _profile(context, (symbol, size), lambda: with_dims(graph, {symbol: size}))
    if (before := context.analysis.memory) and after:
        controls.text(_summary(context, before, after))
        sizes = {max(round(now * multiple), 1) for multiple in _MULTIPLES}
        peaks = context.cached(("peak against", symbol), lambda: what_if.peak_against(graph, symbol, sizes))
        figure = size_figure(symbol, peaks | {size: (after.peak_bytes, after.resident_bytes)}, size, context.dark)
        left, right = st.columns(2)
        left.plotly_chart(figure, key="what_if_sizes", theme=None, config=PLAIN_CHART)
        with right:
            draw_curves(context, before.curve, after.curve)
        st.caption("The same graph at another size. A size outside its guards would be compiled anew.")
        _draw_budget(context, "At this size", Need.of_graph(graph, after))


def draw_dtype(context: Context, controls: Container) -> None:
    graph = _graph(context)
    present = context.cached("dtypes", lambda: what_if.dtypes(graph))
    if not present:
        controls.text("The graph records no dtypes.")
        return
    old = _choose(context, controls, "old", "Dtype", present, "Every {}")
    new = _choose(context, controls, "new", "New dtype", [name for name in _NEW_DTYPES if name != old], "as {}")
    module = context.view.options.get("what_if.module", "")
    kept = keep_option(context, "what_if.module", "what_if_module", module)
    controls.text_input("Module", placeholder="in every module", label_visibility="collapsed", width=190, **kept)
    if module and not any(what_if.is_in_module(node, module) for node in graph.nodes):
        controls.text(f"No node belongs to a module {module}.")
        return
    before = _baseline(context)
    after = _profile(context, (old, new, module), lambda: what_if.with_dtype(graph, old, new, module))
    if before and after:
        controls.text(_summary(context, before, after))
        draw_curves(context, before.curve, after.curve)
        st.caption("The casts that this would add or spare are not counted.")
        _draw_budget(context, f"With {new}, predicted", Need.of_graph(graph, after))


def draw_move(context: Context, controls: Container) -> None:
    graph = _graph(context)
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
    _draw_budget(context, "After the move, predicted", changed)


def _draw_budget(context: Context, change: str, changed: Need | None) -> None:
    draw_budget(context, "what_if_budget", recorded_need(context), change, changed)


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


def _graph(context: Context) -> Graph:
    return context.cached(
        "with placements", lambda: with_known_placements(context.outer_graph, context.analysis.details.get("sharding"))
    )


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
    graph = _graph(context)
    if not graph.wrapper:
        return context.analysis.memory
    return _profile(context, None, lambda: reordered(graph, range(len(graph.nodes))))


def _summary(context: Context, before: MemoryProfile, after: MemoryProfile) -> str:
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
    st.plotly_chart(
        comparison_figure(before, after, context.dark), key="what_if_curves", theme=None, config=PLAIN_CHART
    )
