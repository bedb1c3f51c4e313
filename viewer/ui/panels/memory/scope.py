"""The timeline that the Memory and What if panels show: the open graph, or its training step."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import streamlit as st

from fxlens.model.saved_tensors import training_pairs
from planners.memory.profile import Block
from planners.memory.timeline import Part, Timeline
from viewer.text import shorten
from viewer.ui.kit.context import Context, set_option
from viewer.ui.kit.tree import Tree, draw_tree, listing, node_link, tag

_Item = TypeVar("_Item")
_STEP = "memory.step"
_MOST_ROWS = 200


@dataclass
class Scope:
    context: Context
    timeline: Timeline
    graphs: tuple[int, ...]
    """For each part of the timeline, its place in the bundle."""

    @property
    def selected(self) -> int | None:
        view = self.context.view
        part = self.timeline.parts[self.graphs.index(view.graph)]
        at = None if view.subgraph else part.graph.index.position.get(view.node or "")
        return None if at is None else at + part.offset

    def select(self, at: int) -> None:
        timeline, view = self.timeline, self.context.view
        at = min(max(at, 0), len(timeline.curve) - 1)
        span = view.plot_range
        self.context.select_node(timeline.node(at).name, self.graph_at(at))
        view.plot_range = span

    def graph_at(self, at: int) -> int:
        """Returns the position in the bundle of the graph that holds a node."""
        return self.graphs[self.timeline.parts.index(self.timeline.part_at(at))]

    def name(self, at: int | None) -> str:
        return "" if at is None else self.timeline.node(at).name

    def tensor_name(self, block: Block) -> str:
        """Names a block after the graph that makes it, so that it has one name in either graph and in their step.

        The two graphs of a step use the same names for different tensors.
        """
        timeline = self.timeline
        if (pair := _training_pair(self.context)) is None:
            return block.name
        if timeline.forward and block.first < 0 and block.name in timeline.origins:
            return f"forward: {timeline.origins[block.name]}"
        return f"{'forward' if self.graph_at(block.first) == pair[0] else 'backward'}: {block.name}"


def current_scope(context: Context, step_by_default: bool = False) -> Scope:
    """Returns the graphs and the timeline that the panel shows. The open graph must have a profile."""
    pair = _training_pair(context)
    graphs = pair if pair and _shows_step(context, step_by_default) else (context.view.graph,)
    return Scope(context, context.document.cached(("timeline", graphs), lambda: _timeline(context, graphs)), graphs)


def draw_step_toggle(context: Context, key: str, step_by_default: bool = False) -> None:
    def change() -> None:
        context.view.plot_range = None
        set_option(context, _STEP, "1" if st.session_state[key] else "0")

    if _training_pair(context):
        st.session_state[key] = _shows_step(context, step_by_default)
        st.toggle("Training step", key=key, on_change=change, help="The forward graph and its backward graph as one")


def forward_position(context: Context) -> int | None:
    """Returns the position in the bundle of the open backward graph's forward graph."""
    pair = _training_pair(context)
    return pair[0] if pair and pair[1] == context.view.graph else None


def _shows_step(context: Context, by_default: bool) -> bool:
    chosen = context.view.options.get(_STEP)
    return chosen != "0" if chosen else by_default


def _training_pair(context: Context) -> tuple[int, ...] | None:
    document = context.document
    for pair in document.cached("training pairs", lambda: training_pairs(document.bundle.graphs)):
        if context.view.graph in pair and all(document.analysis.graphs[at].memory for at in pair):
            return pair
    return None


def _timeline(context: Context, graphs: tuple[int, ...]) -> Timeline:
    bundle, analysis = context.document.bundle, context.document.analysis
    parts = [Part(bundle.graphs[at], profile) for at in graphs if (profile := analysis.graphs[at].memory)]
    if len(parts) > 1:
        return Timeline.of_step(*parts)
    forward = forward_position(context)
    return Timeline.of(parts[0].graph, parts[0].profile, None if forward is None else bundle.graphs[forward])


def draw_table(
    scope: Scope,
    key: str,
    columns: Sequence[str],
    items: Sequence[_Item],
    row: Callable[[_Item], Sequence[Tree | int]],
) -> None:
    """Draws a table of `items`, which has the largest first. A cell that is a number is a position on the timeline."""

    def cell(content: Tree | int) -> Tree:
        if isinstance(content, int):
            name = scope.name(content)
            return tag("td", node_link(name, shorten(name, 32), scope.graph_at(content)))
        return tag("td", shorten(content, 100) if isinstance(content, str) else content)

    rows = (tag("tr", *map(cell, row(item))) for item in items[:_MOST_ROWS])
    rest = tag("span.soft", f"The largest {_MOST_ROWS} of {len(items):,}.") if len(items) > _MOST_ROWS else None
    draw_tree(scope.context, listing(columns, rows, rest), key)
