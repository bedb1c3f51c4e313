"""The graph as code, one line a node, linked to the selection."""

from collections.abc import Iterator

from fxlens.model import EdgeKind, Graph, Node
from fxlens.model.arguments import spell, spell_call
from viewer.text import shorten
from viewer.text.node_facts import recorded_type
from viewer.ui.kit.context import Context
from viewer.ui.kit.paging import page_of
from viewer.ui.kit.tree import Tree, draw_tree, jump, tag


def applies(context: Context) -> bool:
    run = context.outer_graph.run
    return run is None or not run.is_memory_only


def draw(context: Context) -> None:
    page, pager = page_of(context, "code", range(len(context.graph.nodes)))
    lines = (line for position in page for line in _lines(context, position, position == page[0]))
    draw_tree(context, tag("div.fx-listing", tag("div.scroll.code", *lines), pager), "code_listing")


def _lines(context: Context, position: int, first: bool) -> Iterator[Tree]:
    graph = context.graph
    node = graph.nodes[position]
    if node.source and (first or node.source != graph.nodes[position - 1].source):
        yield tag("div.line.soft", shorten(f"# {node.source}  {node.source.code or ''}", 200))
    types = ", ".join(map(recorded_type, node.outputs[:4]))
    yield tag(
        "div.line",
        tag("b", "return" if node.op == "output" else node.name),
        tag("span.soft", f": {types}") if types.strip(", ") else None,
        f" {shorten(_statement(graph, node), 600)}",
        click=jump(node.name),
        current=node.name == context.view.node,
    )


def _statement(graph: Graph, node: Node) -> str:
    match node.op:
        case "placeholder":
            return ""
        case "output" if node.args:
            return spell(node.args[0])
        case "get_attr":
            return f"= self.{node.target}"
        case "call_method" if node.args:
            return f"= {spell(node.args[0])}.{spell_call(node.target, node.args[1:], node.kwargs)}"
        case "call_module":
            return f"= self.{spell_call(node.target, node.args, node.kwargs)}"
    if node.args or node.kwargs:
        return f"= {spell_call(node.target, node.args, node.kwargs)}"
    reads = ", ".join(edge.value if edge.kind is EdgeKind.DATA else f"{edge.kind} {edge.value}" for edge in node.reads)
    writes = f" → {', '.join(value.name for value in node.outputs)}" if graph.kind == "scheduler" else ""
    return f"= {node.target or node.op}({reads}){writes}"
