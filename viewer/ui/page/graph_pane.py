"""The main canvas with its toolbar."""

from bisect import bisect_left
from functools import partial
from itertools import takewhile

from fxlens.wording import counted
from viewer.canvas.colours import COLOURINGS
from viewer.text import shorten
from viewer.ui.kit.components import mount
from viewer.ui.kit.context import Context
from viewer.ui.kit.events import handle
from viewer.ui.kit.viewport import Viewport, all_search_hits
from viewer.ui.review.page import comment_counts


def draw_graph_pane(context: Context, viewport: Viewport, upload: str, report_drawn: bool) -> None:
    """Draws the main canvas. `upload` changes with the upload, so that the canvas knows when to start afresh."""
    view = context.view
    data = {
        "scene": viewport.scene(comment_counts(context)),
        "selectedId": viewport.selected_id,
        "graph": repr((upload, view.graph)),
        "reveals": view.reveals,
        "subject": repr((upload, view.graph, view.subgraph, viewport.subject)),
        "dark": context.dark,
        "reportDrawn": report_drawn,
        "toolbar": {
            "search": view.search,
            "hits": _hits(context),
            "mode": view.mode,
            "depth": view.depth,
            "colour": view.colour,
            "colourings": COLOURINGS,
            "crumbs": _crumbs(context, viewport),
            "caption": viewport.caption,
        },
    }
    mount("fxlensCanvas", data, "canvas", partial(handle, context))


def _hits(context: Context) -> str:
    if not context.view.search.strip():
        return ""
    hits, path = all_search_hits(context), context.view.subgraph
    here, total = hits.get(path, []), sum(map(len, hits.values()))
    at = bisect_left(here, context.position)
    if here[at : at + 1] == [context.position]:
        earlier = sum(len(hits[other]) for other in takewhile(path.__ne__, hits))
        text = f"{earlier + at + 1:,} of {total:,}"
    else:
        text = counted(total, "hit")
    inside = total - len(hits.get((), []))
    return f"{text}, {inside:,} in subgraphs" if inside else text


def _crumbs(context: Context, viewport: Viewport) -> list[dict[str, object]]:
    graphs = [context.outer_graph.name, *context.view.subgraph]
    outer: list[dict[str, object]] = [
        {"title": shorten(name, 24), "hint": f"Back to {name}", "event": {"type": "leave-subgraph", "depth": depth}}
        for depth, name in enumerate(graphs[:-1])
    ]
    groups = viewport.open_groups_around_selection
    # The steps from a tall stack of layers down to one of them say nothing new.
    labels = {0: graphs[-1]} | {
        at + 1: group.label
        for at, group in enumerate(groups)
        if not (at and group.kind == groups[at - 1].kind == "stack")
    }
    return outer + [
        {"title": shorten(label, 24), "hint": f"Fold all inside {label}", "event": {"type": "fold-to", "depth": depth}}
        for depth, label in labels.items()
    ]
