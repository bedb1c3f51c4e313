"""The finding's nodes in the last stage without it, or in the first with it."""

from functools import partial

import streamlit as st

from fxlens.model.stages import Stages
from fxlens.model.walks import deepest_subgraph, subgraph_at
from planners.dependency.when import Onset
from planners.facts.provenance import across
from viewer.canvas.picture import focus_scene
from viewer.text import plain, shorten
from viewer.ui.kit.context import Context
from viewer.ui.kit.viewport import draw_canvas

_MOST_NODES = 60
_CANVAS_HEIGHT = 380


def draw_stage(context: Context, onset: Onset, position: int, title: str) -> None:
    bundle, finding, view = context.document.bundle, onset.finding, context.view
    faulty = subgraph_at(bundle.graphs[onset.first], finding.subgraph)
    graph, path = deepest_subgraph(bundle.graphs[position], finding.subgraph)

    def earlier_names() -> list[str]:
        """Names the nodes to show before the fault. If the faulty nodes are new, their neighbours stand in."""
        index = faulty.index
        places = [index.position[name] for name in finding.nodes[:_MOST_NODES]]
        near = [other for at in places for other in (*index.predecessors[at], *index.successors[at])][:_MOST_NODES]
        found = (across(faulty, [faulty.nodes[at] for at in chosen], graph) for chosen in (places, near))
        return [node.name for node in next(filter(None, found), [])]

    is_faulty = position == onset.first
    scene = context.cached(
        ("why stage", view.finding, position),
        lambda: (
            focus_scene(graph, finding.nodes, finding=finding) if is_faulty else focus_scene(graph, earlier_names())
        ),
    )
    st.caption(plain(shorten(f"{title}: {Stages(bundle).words(position)}", 64)))
    key = "why_after" if is_faulty else "why_before"
    draw_canvas(context, scene, key, view.node, partial(_select, context, position, path), _CANVAS_HEIGHT)


def _select(context: Context, position: int, path: tuple[str, ...], name: str) -> None:
    """Selects the node, or what it became, in the open graph: the finding and so this panel stay."""
    graph = subgraph_at(context.document.bundle.graphs[position], path)
    if position == context.view.graph:
        context.view.node = name
    elif name in graph.index.position and (found := across(graph, [graph.index.node(name)], context.graph)):
        context.view.node = found[0].name
    context.reveal()
