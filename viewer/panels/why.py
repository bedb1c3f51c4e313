"""Why the selected finding is there, when it began, and a repro of it."""

from collections.abc import Iterator
from functools import partial

import streamlit as st

from fxlens.errors import Unreadable
from fxlens.model import Graph, SourceLine
from planners.dependency.steps import Step, members_of
from planners.dependency.structure import subgraph_at
from planners.dependency.when import History, Onset
from planners.dependency.why import Why, explain
from planners.findings import Finding
from planners.provenance import across, nodes_at_line, source_lines
from planners.stages import stage_words
from viewer import worker
from viewer.bug_report import as_markdown
from viewer.canvas.component import draw_canvas
from viewer.canvas.focus import focus_scene
from viewer.graph_titles import graph_title
from viewer.node_facts import file_and_line
from viewer.page.context import Context
from viewer.page.tree import Tree, capped, draw_tree, node_link, table, tag
from viewer.repro_files import ReproFiles, make_repro
from viewer.subgraph_paths import deepest_subgraph
from viewer.text import plain, shorten

_MOST_ROWS = 60
_CANVAS_HEIGHT = 380


def applies(context: Context) -> bool:
    return context.finding is not None


def draw(context: Context) -> None:
    finding = context.finding
    assert finding
    position = finding.graphs[0] if finding.graphs else context.view.graph
    graph, key = context.document.bundle.graphs[position], context.view.finding
    why = context.cached(("why", key), lambda: explain(graph, finding))
    onset = context.cached(
        ("when", key), lambda: None if finding.graphs else _history(context).onset(position, finding)
    )
    has_stages = onset is not None and onset.before is not None
    text, *pictures = st.columns([4, 3, 3] if has_stages else [1], gap="small")
    with text.container(gap="xsmall"):
        with st.container(horizontal=True, gap="xsmall"):
            if finding.nodes:
                with st.popover("Repro", key="why_repro"):
                    _draw_repro(context, position, finding)
            with st.popover("Copy as Markdown", key="why_markdown"):
                st.caption("A bug report with a Mermaid drawing. The icon at its top right copies it.")
                st.code(context.cached(("report", key), lambda: as_markdown(graph, finding)), language=None, height=260)
        draw_tree(context, tag("div", *_explanation(context, position, finding, why, onset)), "why_text")
    if onset and onset.before is not None:
        with pictures[0].container(gap="xxsmall"):
            _draw_stage(context, onset, onset.before, "Without it")
        with pictures[1].container(gap="xxsmall"):
            _draw_stage(context, onset, onset.first, "First with it")


def _history(context: Context) -> History:
    document = context.document
    return History(document.bundle, [result.findings for result in document.analysis.graphs])


def _explanation(
    context: Context, position: int, finding: Finding, why: Why | None, onset: Onset | None
) -> Iterator[Tree]:
    if onset:
        yield _line("When", onset.text)
    if why:
        yield _line("Why", why.fusion.text) if why.fusion else None
        yield _line("Cut", why.advice) if why.length > 1 else None
        yield tag("div.row", tag("b", why.heading))
        yield _loop_table(context, position, finding, why)
    else:
        yield _line("Why", finding.message)
        yield from (tag("div.row", line) for line in finding.evidence[:_MOST_ROWS] if not onset or line != onset.text)
    body = subgraph_at(context.document.bundle.graphs[position], finding.subgraph)
    yield from _members(body, finding)
    lines = dict.fromkeys(line for name in finding.nodes[:4] for line in _lines_of(context, position, finding, name))
    yield from (_code(context, line) for line in list(lines)[:6])
    if not onset and not finding.graphs:
        hint = "To learn when it began, add an earlier stage, or record it with fxlens run --trace-passes."
        yield tag("div.row.soft", hint)


def _line(title: str, *content: Tree) -> Tree:
    return tag("div.row", tag("b", f"{title}. "), *content)


def _lines_of(context: Context, position: int, finding: Finding, name: str) -> list[SourceLine]:
    bundle = context.document.bundle
    if finding.subgraph:
        node = subgraph_at(bundle.graphs[position], finding.subgraph).index.node(name)
        return [node.source] if node.source else []
    return context.cached(("lines", position, name), lambda: source_lines(bundle, position, name))


def _code(context: Context, line: SourceLine) -> Tree:
    """A line of the user's code opens to show what it became in every stage."""
    bundle = context.document.bundle
    made = context.document.cached(("nodes at", line), lambda: nodes_at_line(bundle, line.file, line.line))
    rows = (
        tag(
            "div.links",
            tag("span.soft", graph_title(bundle, at)),
            *capped((node_link(name, graph=at) for name in names), len(names), 8),
        )
        for at, names in made
    )
    summary = tag("summary", file_and_line(line), tag("span.code", f" {line.code or ''}"))
    return tag("details.row", summary, *capped(rows, len(made)))


def _loop_table(context: Context, position: int, finding: Finding, why: Why) -> Tree:
    def end(name: str, members: list[str]) -> Tree:
        return tag("td", node_link(name), tag("span.soft", f" {', '.join(members[:3])}"))

    def row(step: Step) -> Tree:
        traced = _lines_of(context, position, finding, step.user) if why.length <= 8 else []
        place = file_and_line(step.source or next(iter(traced), None))
        carried = tag("td", step.label, tag("span.error", " against the order") if step.backward else None)
        return tag(
            "tr",
            end(step.producer, step.producer_members),
            end(step.user, step.user_members),
            carried,
            tag("td", place),
        )

    half = _MOST_ROWS // 2
    rows = [row(step) for step in (why.loop if why.length <= _MOST_ROWS else why.loop[:half] + why.loop[-half:])]
    if why.length > _MOST_ROWS:
        rows.insert(half, tag("tr", tag("td.soft", f"{why.length - _MOST_ROWS:,} more edges", colspan="4")))
    loop = table(("From", "To", "Kind and buffer", "Source"), rows)
    return tag("div.fx-listing", tag("div.scroll.fitted", loop))


def _members(graph: Graph, finding: Finding) -> Iterator[Tree]:
    """Each fused node opens to show its members."""
    nodes = (graph.index.node(name) for name in finding.nodes[:_MOST_ROWS] if name in graph.index.position)
    for node in [node for node in nodes if node.members][:6]:
        members = list(members_of(node))
        rows = (
            tag(
                "div.code",
                tag("b", member.name),
                f" {member.target} writes {', '.join(value.name for value in member.outputs)}; waits for ",
                ", ".join(f"{edge.value} ({edge.kind})" for edge in member.reads if not edge.met) or "nothing",
            )
            for member in members
        )
        summary = tag("summary", f"The {len(members)} members of {node.name}")
        yield tag("details.row", summary, *capped(rows, len(members), _MOST_ROWS))


def _draw_stage(context: Context, onset: Onset, position: int, title: str) -> None:
    bundle, finding, view = context.document.bundle, onset.finding, context.view
    faulty = subgraph_at(bundle.graphs[onset.first], finding.subgraph)
    graph, path = deepest_subgraph(bundle.graphs[position], finding.subgraph)

    def earlier_names() -> list[str]:
        """If the faulty nodes are new, their neighbours show where they went in."""
        index = faulty.index
        places = [index.position[name] for name in finding.nodes[:_MOST_ROWS]]
        near = [other for at in places for other in (*index.predecessors[at], *index.successors[at])][:_MOST_ROWS]
        found = (across(faulty, [faulty.nodes[at] for at in chosen], graph) for chosen in (places, near))
        return [node.name for node in next(filter(None, found), [])]

    is_faulty = position == onset.first
    scene = context.cached(
        ("why stage", view.finding, position),
        lambda: (
            focus_scene(graph, finding.nodes, finding=finding) if is_faulty else focus_scene(graph, earlier_names())
        ),
    )
    st.caption(plain(shorten(f"{title}: {stage_words(bundle.graphs[position])}", 58)))
    key = "why_after" if is_faulty else "why_before"
    draw_canvas(scene, key, view.node, partial(_select, context, position, path), _CANVAS_HEIGHT, context.dark)


def _select(context: Context, position: int, path: tuple[str, ...], name: str) -> None:
    """Selects the node, or what it became, in the open graph: the finding and so this panel stay."""
    graph = subgraph_at(context.document.bundle.graphs[position], path)
    if position == context.view.graph:
        context.view.node = name
    elif name in graph.index.position and (found := across(graph, [graph.index.node(name)], context.graph)):
        context.view.node = found[0].name


def _draw_repro(context: Context, position: int, finding: Finding) -> None:
    st.caption("The smallest graph that still has this finding, and a pytest file that needs only torch.")
    anonymous = st.checkbox("Replace names and source lines", key="why_anonymous")
    document = context.document
    wanted = (id(document), position, context.view.finding, anonymous)
    if st.button("Cut the graph down", key="why_cut", type="primary"):
        st.session_state["why_wanted"] = wanted
    if st.session_state.get("why_wanted") != wanted:
        return
    job = partial(worker.call, make_repro, document.bundle, document.analysis, position, finding, anonymous)
    try:
        with st.spinner("Cutting"):
            files: ReproFiles = context.cached(("repro", *wanted[1:]), job)
    except Unreadable as error:
        del st.session_state["why_wanted"]
        st.error(plain(str(error)))
        return
    st.text(files.summary)
    with st.container(horizontal=True, gap="xsmall"):
        for name, content in (("repro.fxl", files.graph), ("test_repro.py", files.test), ("repro.md", files.report)):
            st.download_button(plain(name), content, name, key=f"why_download_{name}", on_click="ignore")
