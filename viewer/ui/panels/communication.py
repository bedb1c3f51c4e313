"""What a run communicated, by mesh dimension, module and collective."""

from collections.abc import Sequence

from fxlens.model.sizes import format_bytes
from fxlens.wording import counted
from planners.facts.communication import Traffic, merged, traffic_of, traffic_within
from planners.memory.runs.profile import span_at
from viewer.text import shorten
from viewer.text.node_facts import file_and_line
from viewer.text.runs import layers_as_one
from viewer.ui.kit.context import Context, chosen_option
from viewer.ui.kit.tree import Tree, cells, choice, draw_tree, jump, listing, node_link, tag

_GROUPING, _STEP = "communication.by", "communication.step"
_GROUPINGS = {
    "layers": ("module, layers as one", layers_as_one),
    "module": ("module", lambda row: row),
    "dimension": ("mesh dimension", lambda row: row._replace(module=None)),
}
_MOST_ROWS = 300
_MOST_STEPS = 12


def applies(context: Context) -> bool:
    run = context.outer_graph.run
    return run is not None and run.source in ("steps", "profiler_trace") and bool(traffic_of(context.outer_graph))


def draw(context: Context) -> None:
    graph = context.outer_graph
    assert graph.run
    stretches: dict[str, range] = {}
    for span in graph.run.spans:
        if span.step and span.phase != "setup":
            name = f"step {span.step}"
            stretches[name] = range(stretches.get(name, range(span.start, 0)).start, span.stop)
    stretches = dict(list(stretches.items())[-_MOST_STEPS:]) | {"the whole run": range(len(graph.nodes))}
    # The first step also sets things up, so the last whole one is the one to look at.
    whole = [f"step {span.step}" for span in graph.run.spans if span.phase == "optimizer"]
    stretch = chosen_option(context, _STEP, [*(name for name in whole[-1:] if name in stretches), *reversed(stretches)])
    grouping = chosen_option(context, _GROUPING, list(_GROUPINGS))
    traffic = context.cached(("traffic", stretch), lambda: traffic_within(graph, stretches[stretch]))
    rows = merged(traffic, _GROUPINGS[grouping][1])
    controls = tag(
        "div.links.row",
        tag("span.soft", "In"),
        *(choice(name, _STEP, name, name == stretch) for name in stretches),
        tag("span.soft", "by"),
        *(choice(title, _GROUPING, name, name == grouping) for name, (title, _) in _GROUPINGS.items()),
    )
    heads = ("Mesh dimension", "Module", "Collective", "Calls", "Bytes", "", "First call", "Its source")
    table = listing(heads, (_row(context, row, rows[0].bytes, grouping) for row in rows[:_MOST_ROWS]), _footer(rows))
    draw_tree(context, tag("div", tag("div", tag("b", _totals(traffic, stretch))), controls, table), "communication")


def _totals(traffic: Sequence[Traffic], stretch: str) -> str:
    dimensions = merged(traffic, lambda row: row._replace(module=None, collective=""))
    parts = [
        f"{row.calls:,} on {row.dimension}{'' if row.bytes is None else f' ({format_bytes(row.bytes)})'}"
        for row in dimensions[:8]
        if row.dimension
    ]
    total = f"{counted(sum(row.calls for row in traffic), 'collective')} in {stretch}"
    return f"{total}: {', '.join(parts)}" if parts else total


def _row(context: Context, row: Traffic, most: int | None, grouping: str) -> Tree:
    graph = context.outer_graph
    name, span = graph.nodes[row.node].name, graph.run and span_at(graph.run, row.node)
    module = "all" if grouping == "dimension" else shorten(row.module or "no module", 70)
    bar = tag("span", style=f"width:{100 * (row.bytes or 0) / (most or 1):.2f}%;background:var(--link)")
    return tag(
        "tr",
        *cells(row.dimension or "not recorded", module, row.collective, f"{row.calls:,}"),
        *cells("not recorded" if row.bytes is None else format_bytes(row.bytes), tag("span.bar", bar)),
        tag("td", node_link(name), tag("span.soft", f" in {span.phase}") if span else None),
        tag("td", file_and_line(graph.nodes[row.node].source)),
        click=jump(name),
        current=row.node == context.position,
    )


def _footer(rows: Sequence[Traffic]) -> Tree:
    rest = f"The largest {_MOST_ROWS} of {len(rows):,} rows. " if len(rows) > _MOST_ROWS else ""
    words = "Sends and receives count too. Bytes are the sizes of this rank's inputs, not network traffic."
    return tag("span.soft", rest + words)
