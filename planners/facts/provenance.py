"""Follows a node through the other stages of its compile, and between the graph and the user's code."""

from collections.abc import Callable
from itertools import islice

from fxlens.model import Bundle, Graph, Node, SourceLine
from fxlens.model.stages import AFTER_AOT, Stages, keeps_names
from fxlens.model.walks import members_of, with_members

_MOST_VISITED = 32


def counterparts(bundle: Bundle, position: int, name: str) -> list[tuple[int, list[str]]]:
    """Returns the graphs of the same compile, in compile order, each with the nodes that stand for the node `name`."""
    graph, stages = bundle.graphs[position], Stages(bundle)
    if name not in graph.index.position:
        return []
    start = [graph.index.node(name)]
    found = {position: start}
    earlier, later = stages.earlier(position), stages.later(position)
    for nearer, at in zip([position, *earlier], earlier, strict=False):
        found[at] = across(bundle.graphs[nearer], found[nearer], bundle.graphs[at])
    for at in later:
        before = stages.previous(at)
        assert before is not None
        found[at] = across(bundle.graphs[before], found[before], bundle.graphs[at])
    for at in (*earlier, *later):
        found[at] = found[at] or _same_line(graph, start, bundle.graphs[at])
    return [(at, [node.name for node in found[at]]) for at in (*reversed(earlier), *later) if found[at]]


def source_lines(bundle: Bundle, position: int, name: str) -> list[SourceLine]:
    """Returns the source lines of a node and its members, or else of the nearest earlier FX nodes that it came from."""
    graph = bundle.graphs[position]
    if name not in graph.index.position:
        return []
    if own := _lines([graph.index.node(name)]):
        return own
    related = dict(counterparts(bundle, position, name))
    for at in Stages(bundle).earlier(position):
        if lines := _lines([bundle.graphs[at].index.node(other) for other in related.get(at, [])]):
            return lines
    return []


def nodes_at_line(bundle: Bundle, file: str, line: int | None) -> list[tuple[int, list[str]]]:
    """Returns the nodes of every graph that came from one line of the user's code."""
    stages = Stages(bundle)

    def on_line(node: Node) -> bool:
        return node.source is not None and (node.source.file, node.source.line) == (file, line)

    found = [_where(graph, on_line) for graph in bundle.graphs]
    for at, graph in enumerate(bundle.graphs):
        if graph.kind == "scheduler" and not found[at]:
            fx = next((before for before in stages.earlier(at) if bundle.graphs[before].kind == "fx"), None)
            found[at] = [] if fx is None else across(bundle.graphs[fx], found[fx], graph)
    return [(at, [node.name for node in nodes]) for at, nodes in enumerate(found) if nodes]


def across(graph: Graph, nodes: list[Node], other: Graph) -> list[Node]:
    """Returns what `nodes` of `graph` are in the neighbouring stage `other`."""
    if not nodes:
        return []
    names = {part.name for node in nodes for part in with_members(node)}
    if graph.kind == other.kind == "scheduler":
        return _where(other, lambda part: part.name in names)
    if other.kind == "scheduler":
        return _where(other, lambda part: not names.isdisjoint(part.origins)) if _is_lowered(graph) else []
    if graph.kind == "scheduler":
        origins = {origin for node in nodes for part in with_members(node) for origin in part.origins}
        return _where(other, lambda part: part.name in origins) if _is_lowered(other) else []
    if keeps_names(graph, other):
        named = {node.name: node for node in nodes}
        return _where(other, lambda part: part.name in named and _may_be_one(part, named[part.name]))
    return _same_line(graph, nodes, other)


def _is_lowered(graph: Graph) -> bool:
    """Whether origins can name this graph's nodes.

    Origins name nodes of the post-grad graph, most of which have had their names since AOTAutograd.
    """
    return graph.stage in AFTER_AOT


def _may_be_one(node: Node, other: Node) -> bool:
    return node.op == other.op and (node.source is None or other.source is None or node.source == other.source)


def _same_line(graph: Graph, nodes: list[Node], other: Graph) -> list[Node]:
    """Returns the nodes of `other` from the same line and module; of those, the ones with the same op if any."""
    if other.kind != "fx" and graph.kind != "fx":
        return []
    parts = [part for node in nodes for part in with_members(node) if part.source]
    places = {(str(part.source), part.module) for part in parts}
    lines = {line for line, _ in places}
    found = _where(other, lambda part: part.source is not None and str(part.source) in lines) if lines else []
    found = [node for node in found if (str(node.source), node.module) in places] or found
    targets = {part.target for part in parts}
    return [node for node in found if node.target in targets] or found


def users_line(node: Node) -> SourceLine | None:
    return node.source if node.source and "/torch/" not in node.source.file.replace("\\", "/") else None


def users_line_near(graph: Graph, node: Node) -> SourceLine | None:
    """Returns a node's line, or if that is PyTorch's, the user's line that is nearest along the data.

    Printed text has only the innermost frame, which for a parallel style's redistribution is in the style's hook.
    """
    if node.source is None or users_line(node):
        return node.source
    index = graph.index
    directions = [index.predecessors, index.successors]
    for neighbours in directions[::-1] if "input" in (node.source.function or "") else directions:
        reached = [index.position[node.name]]
        for at in islice(reached, _MOST_VISITED):
            if graph.nodes[at].op != "placeholder" and (line := users_line(graph.nodes[at])):
                return line
            reached += neighbours[at][:_MOST_VISITED]
    return node.source


def _where(graph: Graph, test: Callable[[Node], bool]) -> list[Node]:
    return [node for node in graph.nodes if test(node) or (node.members and any(map(test, members_of(node))))]


def _lines(nodes: list[Node]) -> list[SourceLine]:
    return list(dict.fromkeys(part.source for node in nodes for part in with_members(node) if part.source))
