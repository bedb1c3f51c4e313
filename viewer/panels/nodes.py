"""A sortable table of the nodes. The search narrows it, and it follows the selection."""

from collections.abc import Callable, Sequence

from fxlens.model import Graph, Node
from fxlens.sizes import format_bytes, format_type
from viewer.canvas.boxes import shorten
from viewer.canvas.colours import node_bytes, placement_text
from viewer.page.context import Context
from viewer.page.paging import page_of
from viewer.page.tree import Tree, draw_tree, tag
from viewer.page.viewport import search_hits

_Cell = Callable[[Context, Graph, Node], int | str | None]
_COLUMNS: dict[str, _Cell] = {
    "#": lambda context, graph, node: graph.index.position[node.name],
    "Name": lambda context, graph, node: node.name,
    "Op": lambda context, graph, node: node.target if node.op.startswith("call") else node.target or node.op,
    "Type": lambda context, graph, node: _types(node),
    "Bytes": lambda context, graph, node: node_bytes(graph, node),
    "Placement": lambda context, graph, node: "".join(placement_text(v, context.placements) for v in node.outputs[:1]),
    "Module": lambda context, graph, node: node.module,
    "Source": lambda context, graph, node: str(node.source or "").rpartition("/")[2],
}


def applies(context: Context) -> bool:
    return True


def draw(context: Context) -> None:
    view = context.view
    sort = view.options.get("nodes.sort", "#")
    column, descending = sort.removeprefix("-"), sort.startswith("-")
    column = column if column in _COLUMNS else "#"
    key = ("node table", view.subgraph, column, descending, view.search)
    positions = context.cached(key, lambda: _sorted(context, column, descending))
    page, pager = page_of(context, "nodes", positions, listing=f"{sort} {view.search}", follow=column == "#")
    heads = [_head(name, column, descending) for name in _COLUMNS]
    table = tag("table", tag("thead", tag("tr", *heads)), tag("tbody", *(_row(context, at) for at in page)))
    draw_tree(context, tag("div.fx-listing", tag("div.scroll", table), pager), "nodes_table")


def _types(node: Node) -> str:
    parts = [part for value in node.outputs[:3] for part in value.items or [value]]
    return ", ".join(filter(None, map(format_type, parts[:3])))


def _sorted(context: Context, column: str, descending: bool) -> Sequence[int]:
    graph = context.graph
    positions = search_hits(context) if context.view.search.strip() else range(len(graph.nodes))
    cells = {at: _COLUMNS[column](context, graph, graph.nodes[at]) for at in positions}
    known = {at: cell for at, cell in cells.items() if cell not in (None, "") and cell is not None}
    return [*sorted(known, key=known.__getitem__, reverse=descending), *(at for at in cells if at not in known)]


def _head(name: str, column: str, descending: bool) -> Tree:
    arrow = "" if name != column else " ↓" if descending else " ↑"
    then_descending = not descending if name == column else name == "Bytes"
    event = {"type": "option", "name": "nodes.sort", "value": f"-{name}" if then_descending else name}
    return tag("th", tag("button.link", f"{name}{arrow}", click=event))


def _row(context: Context, position: int) -> Tree:
    graph = context.graph
    node = graph.nodes[position]
    cells = {name: cell(context, graph, node) for name, cell in _COLUMNS.items()}
    if isinstance(size := cells["Bytes"], int):
        cells["Bytes"] = format_bytes(size)
    return tag(
        "tr",
        *(tag("td", shorten("" if cell is None else str(cell), 56)) for cell in cells.values()),
        click={"type": "jump", "name": node.name, "graph": None},
        current=node.name == context.view.node,
    )
