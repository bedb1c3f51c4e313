"""A sortable table of the nodes. The search narrows it, and it follows the selection."""

from collections.abc import Callable, Sequence

from fxlens.model import Node
from fxlens.model.sizes import format_bytes, format_type
from viewer.text import shorten
from viewer.text.node_facts import file_and_line, node_bytes, placement_text, results
from viewer.ui.kit.context import Context
from viewer.ui.kit.paging import chosen_sort, page_of, sort_heads
from viewer.ui.kit.tree import Tree, draw_tree, jump, listing, tag
from viewer.ui.kit.viewport import search_hits

_COLUMNS: dict[str, Callable[[Context, Node], int | str | None]] = {
    "#": lambda context, node: context.graph.index.position[node.name],
    "Name": lambda context, node: node.name,
    "Op": lambda context, node: node.target or node.op,
    "Type": lambda context, node: ", ".join(filter(None, map(format_type, results(node)[:3]))),
    "Bytes": lambda context, node: node_bytes(context.graph, node),
    "Placement": lambda context, node: "".join(placement_text(one, context.placements) for one in node.outputs[:1]),
    "Module": lambda context, node: node.module,
    "Source": lambda context, node: file_and_line(node.source),
}


def applies(context: Context) -> bool:
    return True


def draw(context: Context) -> None:
    view = context.view
    column, descending = sort = chosen_sort(context, "nodes.sort", _COLUMNS, "#")
    key = ("node table", view.subgraph, column, descending, view.search)
    positions = context.cached(key, lambda: _sorted(context, column, descending))
    page, pager = page_of(context, "nodes", positions, listing=f"{sort} {view.search}", follow=column == "#")
    heads = sort_heads("nodes.sort", _COLUMNS, sort, ["Bytes"])
    rows = (_row(context, at) for at in page)
    draw_tree(context, listing(heads, rows, pager), "nodes_table")


def _sorted(context: Context, column: str, descending: bool) -> Sequence[int]:
    graph = context.graph
    positions = search_hits(context) if context.view.search.strip() else range(len(graph.nodes))
    cells = {at: _COLUMNS[column](context, graph.nodes[at]) for at in positions}
    known = {at: cell for at, cell in cells.items() if cell is not None and cell != ""}
    return [*sorted(known, key=known.__getitem__, reverse=descending), *(at for at in cells if at not in known)]


def _row(context: Context, position: int) -> Tree:
    node = context.graph.nodes[position]
    cells = {name: cell(context, node) for name, cell in _COLUMNS.items()}
    if isinstance(size := cells["Bytes"], int):
        cells["Bytes"] = format_bytes(size)
    return tag(
        "tr",
        *(tag("td", shorten("" if cell is None else str(cell), 56)) for cell in cells.values()),
        click=jump(node.name),
        current=node.name == context.view.node,
    )
