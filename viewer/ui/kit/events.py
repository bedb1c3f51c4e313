"""What a click or a key in the browser does to the view."""

from bisect import bisect_left, bisect_right

from fxlens.model.walks import deepest_subgraph, subgraph_at
from viewer.canvas.colours import COLOURINGS
from viewer.canvas.search import LONGEST_QUERY, best_hit
from viewer.service.view_state import DEEPEST, MODES
from viewer.ui.kit.components import Event
from viewer.ui.kit.context import RUN_DEVICE, Context
from viewer.ui.kit.viewport import Viewport, all_search_hits


def handle(context: Context, event: Event) -> None:
    """Applies an event to the view. Events come from the browser, so one that fits no case here is ignored."""
    view, graphs = context.view, context.document.bundle.graphs
    match event:
        case {"type": "node", "name": str(name)} if view.mode == "path" and view.path_end is None:
            _show_path(context, name)
        case {"type": "node", "name": str(name)}:
            _select_on_canvas(context, name)
        case {"type": "path", "name": str(name)}:
            _show_path(context, name)
        case {"type": "jump", "name": str(name), "graph": None}:
            context.select_node(name, subgraph=view.subgraph)
        case {"type": "jump", "name": str(name), "graph": int(graph)} if 0 <= graph < len(graphs):
            keys = event.get("subgraph")
            _, path = deepest_subgraph(graphs[graph], map(str, keys) if isinstance(keys, list) else ())
            context.select_node(name, graph, path)
        case {"type": "graph", "graph": int(graph)} if 0 <= graph < len(graphs):
            context.open_graph(graph)
        case {"type": "subgraph", "key": str(key)} if key in context.graph.subgraphs:
            context.select_graph(view.graph, (*view.subgraph, key))
        case {"type": "leave-subgraph", "depth": int(depth)}:
            context.select_graph(view.graph, view.subgraph[:depth])
        case {"type": "finding", "key": str(key), "graph": int(graph)} if 0 <= graph < len(graphs):
            context.select_graph(graph)
            handle(context, {"type": "finding", "key": key})
        case {"type": "finding", "key": str(key)} if key in context.findings:
            context.select_finding(context.findings[key])
        case {"type": "next-finding", "step": int(step)} if keys := list(context.findings):
            at = keys.index(view.finding) + step if view.finding in keys else 0
            context.select_finding(context.findings[keys[at % len(keys)]])
        case {"type": "step", "step": int(step)} if nodes := context.graph.nodes:
            at = context.graph.index.position.get(view.node or "", -step) + step
            context.select_node(nodes[at % len(nodes)].name, subgraph=view.subgraph)
        case {"type": "peak"}:
            context.select_peak()
        case {"type": "position", "at": int(at)} if 0 <= at < len(context.outer_graph.nodes):
            if view.mode == "focus" and view.anchor is None:  # The picture is of a finding, which this node has left.
                context.show("overview")
            context.select_node(context.outer_graph.nodes[at].name)
        case {"type": "zoom", "first": int(first), "last": int(last)}:
            view.plot_range = None if first <= 0 and last >= len(context.outer_graph.nodes) - 1 else (first, last)
        case {"type": "run", "graph": int(graph), "device": str(device)} if 0 <= graph < len(graphs):
            view.options[RUN_DEVICE] = device[:200]
            context.select_graph(graph)
            context.select_peak()
        case {"type": "search", "text": str(text), "step": int(step)}:
            _search(context, text[:LONGEST_QUERY], step)
        case {"type": "mode", "mode": str(mode)} if mode in MODES:
            about_finding = mode == "focus" and context.finding and view.node in context.finding.nodes
            context.show(mode, None if about_finding or mode == "overview" else view.node)
        case {"type": "depth", "depth": int(depth)} if 0 <= depth <= DEEPEST:
            view.depth = depth
        case {"type": "colour", "colour": str(colour)} if colour in COLOURINGS:
            view.colour = colour
        case {"type": "toggle", "group": str(group)}:
            Viewport(context).toggle(group)
        case {"type": "groups", "groups": list(groups)}:
            Viewport(context).open_only(list(map(str, groups)))
        case {"type": "fold"}:
            Viewport(context).fold_around_selection()
        case {"type": "fold-to", "depth": int(depth)}:
            Viewport(context).fold_to(depth)
        case {"type": "option", "name": str(name), "value": str(value)}:
            view.options[name[:40]] = value[:200]


def _select_on_canvas(context: Context, name: str) -> None:
    """Selects a clicked node. A click on a finding's neighbour must not take the finding, and so the picture, away."""
    if context.view.mode == "focus" and context.view.anchor is None:
        context.view.node = name
    else:
        context.select_in_place(name)


def _show_path(context: Context, end: str) -> None:
    view = context.view
    start = view.anchor if view.mode == "path" and view.path_end is None else view.node
    context.show("path", start or end, end if start else None)
    view.node, view.finding = end, None


def _search(context: Context, text: str, step: int) -> None:
    view = context.view
    is_new, view.search = text != view.search, text
    if not (hits := all_search_hits(context)):
        return
    here = hits.get(view.subgraph, [])
    if is_new:
        at = best_hit(context.graph, here, text)
    else:
        at = bisect_right(here, context.position) if step > 0 else bisect_left(here, context.position) - 1
    path = view.subgraph
    if not 0 <= at < len(here):
        paths, backwards = list(hits), step < 0 and not is_new
        following = paths.index(path) + (-1 if backwards else 1) if here else 0
        path, at = paths[following % len(paths)], -1 if backwards else 0
    context.select_node(subgraph_at(context.outer_graph, path).nodes[hits[path][at]].name, subgraph=path)
