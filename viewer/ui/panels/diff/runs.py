"""Two runs on one axis, and what is alive at the peak of one and not of the other."""

from collections.abc import Mapping
from functools import partial

from msgspec.structs import replace

from fxlens.model.sizes import format_bytes
from planners.memory.runs.difference import Row, peak_difference
from planners.memory.runs.profile import RunMemory
from planners.memory.runs.usage import CATEGORY_NAMES
from viewer.charts.run import add_compared, run_plot
from viewer.report.diff import run_peak_change
from viewer.service.document import Document
from viewer.text import shorten
from viewer.text.graph_titles import graph_title
from viewer.text.phrases import signed_bytes, with_code
from viewer.text.runs import run_headline
from viewer.ui.kit.components import mount
from viewer.ui.kit.context import Context
from viewer.ui.kit.events import handle
from viewer.ui.kit.tree import Tree, cells, draw_tree, jump, listing, tag

_MOST_ROWS = 100


def draw_runs(context: Context, other: Document, position: int, swapped: bool) -> None:
    """Draws two runs, which must both have sizes. The other one counts as the earlier unless `swapped`."""
    file = "" if other is context.document else f"{other.opened_as or other.bundle.name} · "
    label = (file.rpartition("/")[2] + graph_title(other.bundle, position)).removesuffix(" · run")
    graph, memory = context.outer_graph, context.analysis.run_memory
    other_graph, other_memory = other.bundle.graphs[position], other.analysis.graphs[position].run_memory
    assert memory and other_memory
    difference = peak_difference(*[other_memory, memory][:: -1 if swapped else 1])
    selected = None if context.position < 0 else context.position
    plot = replace(run_plot(graph, memory, span=context.view.plot_range, selected=selected), headline=None)
    plot.peak.text = plot.peak.text.replace("peak", "this run:", 1)
    is_aligned = add_compared(plot, graph, other_graph, other_memory, shorten(label, 40))
    heading = run_peak_change(difference)
    notes = [
        f"This run is the coloured stack: {run_headline(graph, memory)}.",
        f"{label} is the line: {run_headline(other_graph, other_memory)}. It is stretched to this run's length "
        + ("phase by phase." if is_aligned else "as a whole, since the runs do not have the same phases."),
    ]
    names: dict[str | None, str] = dict(CATEGORY_NAMES.items())
    categories = [row._replace(name=names.get(row.name)) for row in difference.by_category]
    tables = tag(
        "div.fx-differences",
        _table("category", categories, {}),
        _table("module", difference.by_module, _makers(context, memory, by_line=False)),
        _table("line", difference.by_line, _makers(context, memory, by_line=True)),
    )
    same = tag("div", "Both peaks hold the same memory by category, module and line.")
    draw_tree(context, tag("div", tag("b", heading), *(tag("div.soft", note) for note in notes)), "run_heading")
    mount("fxlensRunPlot", plot, "run_comparison", partial(handle, context))
    draw_tree(context, same if difference.is_empty else tables, "run_differences")


def _makers(context: Context, memory: RunMemory, by_line: bool) -> dict[str, str]:
    """Maps the name of each row of the open run to the node that allocated its largest block."""
    nodes = context.outer_graph.nodes
    if by_line:
        named = [(with_code(each.key) or None, each.node) for each in memory.lines]
    else:
        named = [(each.key, each.node) for each in memory.modules]
    return {name: nodes[at].name for name, at in named if name and at is not None}


def _table(title: str, rows: list[Row], makers: Mapping[str, str]) -> Tree:
    def line(row: Row) -> Tree:
        name = row.name or f"no recorded {title}"
        place, gap, code = name.partition("  ")
        return tag(
            "tr",
            tag("td", tag("b.error" if row.change > 0 else "b.clean", signed_bytes(row.change))),
            *cells(f"{format_bytes(row.before)} → {format_bytes(row.after)}"),
            tag("td", shorten(place.rpartition("/")[2], 60), tag("span.code.soft", gap + shorten(code, 90))),
            click=jump(makers[name]) if name in makers else None,
            title=shorten(name, 300),
        )

    rest = rows[_MOST_ROWS:]
    below = f"{signed_bytes(sum(row.change for row in rest))} in {len(rest):,} more" if rest else None
    return listing(("Change", "At the peak", f"By {title}"), map(line, rows[:_MOST_ROWS]), tag("span.soft", below))
