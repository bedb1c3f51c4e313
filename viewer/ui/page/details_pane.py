"""All that is known about the selected finding and the selected node."""

import base64
from collections.abc import Iterator

from fxlens.model import Edge, EdgeKind, Node, SourceLine, Value
from fxlens.model.arguments import spell_call
from fxlens.model.calls import called_graph, inner_node
from fxlens.model.sizes import format_bytes, format_type, value_bytes
from fxlens.wording import counted
from planners.analysis import all_rules
from planners.facts.provenance import counterparts, users_line_near
from planners.facts.rank_programs import ranks_in_words
from planners.findings import Finding
from planners.memory.runs.profile import span_at, span_in_words
from viewer.text import shorten
from viewer.text.graph_titles import SIGNS, graph_title
from viewer.text.node_facts import placement_text, results
from viewer.ui.kit.context import Context
from viewer.ui.kit.tree import Tree, capped, draw_tree, node_link, tag


def draw_details_pane(context: Context) -> None:
    sections: list[Tree] = []
    if finding := context.finding:
        sections.append(tag("section", *_finding(context, finding), test_id="finding-details"))
    if node := context.node:
        sections.append(tag("section", *_node(context, node), test_id="node-details"))
        if finding and finding.nodes and node.name != finding.nodes[0]:
            sections.reverse()
    hint = tag("p.soft", "Click a node, a finding or the memory plot. Press ? for the keyboard shortcuts.")
    peak = tag("button.link", "Go to the memory peak", click={"type": "peak"}) if context.analysis.memory else None
    draw_tree(context, tag("div.fx-pane.fx-details", *(sections or [tag("h3", "Selected"), hint, peak])), "details")


def _finding(context: Context, finding: Finding) -> Iterator[Tree]:
    yield tag(f"h4.{finding.severity}", f"{SIGNS[finding.severity]} {finding.rule}")
    yield tag("p", finding.message)
    ranks: list[Tree] = [ranks_in_words(finding.ranks)] if finding.ranks else []
    sources = capped((tag("div", *_source(source)) for source in finding.sources), len(finding.sources), 12)
    if places := [*_fact("look at", ranks), *_fact("source", sources)]:
        yield tag("dl", *places)
    if finding.evidence:
        yield tag("ul", *capped((tag("li", line) for line in finding.evidence), len(finding.evidence), 20))
    if finding.fix:
        yield tag("p", tag("b", "Fix: "), finding.fix)
    if len(finding.nodes) > 1:
        yield tag("p.links", *capped(map(node_link, finding.nodes), len(finding.nodes)))
    if rule := all_rules().get(finding.rule):
        yield tag("details", tag("summary", "About this rule"), *(tag("p", text) for text in rule.help.split("\n\n")))


def _node(context: Context, node: Node) -> Iterator[Tree]:
    graph = context.graph
    position = graph.index.position[node.name]
    yield tag("h4", node.name, tag("span.soft", f" position {position:,}"))
    call = spell_call(node.target, node.args, node.kwargs) if node.args or node.kwargs else node.target
    yield tag("p.code", shorten(call, 400)) if call and call != node.name else None
    yield tag("dl", *(tree for name, facts in _facts(context, node, position) for tree in _fact(name, facts)))
    yield from _mesh_picture(context, node)


def _fact(name: str, facts: list[Tree]) -> list[Tree]:
    return [tag("dt", name), tag("dd", *facts)] if any(facts) else []


def _facts(context: Context, node: Node, position: int) -> Iterator[tuple[str, list[Tree]]]:
    graph = context.graph
    values = [value for value in results(node) if not graph.run or value.kind != "unknown"]
    yield from _run_facts(context, node, position)
    yield "result", capped((_value(context, node, value) for value in values), len(values), 8)
    if node.target in graph.subgraphs:
        yield "subgraph", [_subgraph_link(node.target)]
    producers = (graph.index.producer.get(edge.value) for edge in graph.nodes[position].reads if not edge.met)
    needed = (graph.nodes[at].target for at in producers if at is not None)
    yield "subgraphs", [_subgraph_link(key) for key in (*needed, *node.bodies) if key in graph.subgraphs]
    if not context.view.subgraph and (memory := context.analysis.memory):
        at_least = "at least " if memory.unknown_sizes else ""
        peak = ", the peak" if position == memory.peak_position else ""
        yield "alive here", [f"{at_least}{format_bytes(memory.curve[position])}{peak}"]
    yield "kind", [", ".join(filter(None, (node.op, node.role))) if node.op != "call_function" else None]
    yield "module", [None if graph.run else node.module]
    if node.source and not graph.run:
        if (near := users_line_near(graph, node)) and near != node.source:
            yield "near your line", _source(near)
        yield "source", _source(node.source)
    yield "stream", [None if node.stream is None else str(node.stream)]
    yield "partition", [node.partition]
    members = (tag("div", f"{one.name}: {one.target}") for one in node.members)
    yield "issued" if graph.run else "fused", capped(members, len(node.members))
    yield "reads", capped((_read(context, edge) for edge in node.reads), len(node.reads))
    users = graph.index.successors[position]
    yield (
        "used by",
        [tag("div.links", *capped((node_link(graph.nodes[at].name) for at in users), len(users))) if users else None],
    )
    yield from _provenance(context, node)


def _run_facts(context: Context, node: Node, position: int) -> Iterator[tuple[str, list[Tree]]]:
    """Where a node of a run lies in the program, what it allocated, and the graph that it called."""
    graph, bundle, execution = context.graph, context.document.bundle, node.execution
    if graph.run is None:
        return
    made = [each for each in graph.run.allocations if each.node == position]
    if (called := called_graph(bundle.graphs, graph, node)) is not None:
        title = f"Open {graph_title(bundle, called)}"
        yield "compiled", [tag("button.link", title, click={"type": "graph", "graph": called})]
        inside = [(name, each) for each in made if (name := inner_node(bundle.graphs[called], each))]
        inside.sort(key=lambda entry: -entry[1].bytes)
        links = (
            tag("div", node_link(name, each.inner, called), f" {format_bytes(each.bytes)}") for name, each in inside
        )
        yield "made for", capped(links, len(inside), 4)
    elif execution and execution.compiled:
        yield "compiled", ["Its graph is not in this upload."]
    yield "source", _source(node.source) if node.source else []
    yield "module", [node.module]
    if span := span_at(graph.run, position):
        yield "phase", [span_in_words(span) + (", recomputed" if execution and execution.recomputed else "")]
    if execution and execution.forward is not None:
        yield "forward op", [node_link(graph.nodes[execution.forward].name)]
    if made:
        yield "allocates", [f"{format_bytes(sum(each.bytes for each in made))} in {counted(len(made), 'block')}"]
    if sent := execution.communication if execution else None:
        group = sent.mesh_dim or (sent.group and f"group {sent.group}")
        yield "sends", [format_bytes(sent.bytes) + (f" on {group}" if group else "")]


def _source(source: SourceLine) -> list[Tree]:
    return [tag("div", "/".join(str(source).split("/")[-2:]), title=str(source)), tag("div.code", source.code)]


def _subgraph_link(key: str) -> Tree:
    return tag("button.link.row", f"Open {key}", click={"type": "subgraph", "key": key})


def _value(context: Context, node: Node, value: Value) -> Tree:
    size, run = value_bytes(value, context.graph.dims), context.outer_graph.run
    described = format_type(value) or (value.scalar is not None and f"= {value.scalar}")
    words = [
        None if value.name == node.name else value.name,
        described or ("size unknown" if value.kind == "unknown" else value.kind.value),
        placement_text(value, context.placements),
        None if size is None else format_bytes(size),
        None if run and run.is_fake else value.device,  # A fake run's tensors say "cpu" wherever they count.
    ]
    stride = value.stride and tag("div.soft", f"stride {', '.join(map(str, value.stride))}")
    return tag("div", "  ".join(word for word in words if word), stride or None)


def _read(context: Context, edge: Edge) -> Tree:
    index = context.graph.index
    value, producer = index.values.get(edge.value), index.producer.get(edge.value)
    name = edge.value if producer is None else node_link(context.graph.nodes[producer].name, edge.value)
    if value is None:
        return tag("div", name, None if edge.met else tag("span.error", " nothing produces it"))
    kind = "" if edge.kind is EdgeKind.DATA else f"{edge.kind.value} "
    return tag(
        "div", name, tag("span.soft", f" {kind}{format_type(value)} {placement_text(value, context.placements)}")
    )


def _provenance(context: Context, node: Node) -> Iterator[tuple[str, list[Tree]]]:
    bundle, view = context.document.bundle, context.view
    related = [] if view.subgraph else counterparts(bundle, view.graph, node.name)
    for position, names in related[:6]:
        links = capped((node_link(name, graph=position) for name in names), len(names), 6)
        stage, phase = graph_title(bundle, position).rpartition(" · ")[2], bundle.graphs[position].phase
        is_other_phase = phase and phase not in (context.outer_graph.phase, stage)
        yield stage, [tag("div.links", tag("span.soft", f"{phase}:") if is_other_phase else None, *links)]
    if not related:
        yield "from FX", [shorten(", ".join(node.origins), 300)]


def _mesh_picture(context: Context, node: Node) -> Iterator[Tree]:
    for value in node.outputs[:1]:
        placements = value.placements or context.placements.get(value.name)
        mesh = value.mesh or context.graph.mesh or getattr(context.analysis.details.get("sharding"), "mesh", None)
        if placements and mesh and len(placements) == len(mesh.shape):
            from viewer.charts.mesh import mesh_svg

            if svg := mesh_svg(value, placements, mesh, context.graph.dims):
                source = f"data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}"
                yield tag("img", src=source, alt=f"How {value.name} lies on the mesh")
