"""The finding in words: when it began, the loop that it lies on, and the code that it came from."""

from collections.abc import Iterator

from fxlens.model import Graph, SourceLine
from fxlens.model.walks import members_of, subgraph_at
from planners.dependency.steps import Step
from planners.dependency.when import Onset
from planners.dependency.why import Why
from planners.facts.provenance import nodes_at_line, source_lines
from planners.findings import Finding
from viewer.text.graph_titles import graph_title
from viewer.text.node_facts import file_and_line
from viewer.ui.kit.context import Context
from viewer.ui.kit.tree import Tree, capped, node_link, table, tag

_MOST_ROWS = 60


def explanation_rows(
    context: Context, position: int, finding: Finding, why: Why | None, onset: Onset | None
) -> Iterator[Tree]:
    if onset:
        hint = tag("span.soft", " To name the pass, record it with fxlens run --trace-passes.")
        yield _line("When", onset.text, hint if _hides_the_pass(context, onset) else None)
    if why:
        yield _line("Why", why.fusion.text) if why.fusion else None
        yield _line("Regroup", why.remedy) if why.remedy else None
        yield _line("Cut", why.advice) if why.length > 1 and not why.of_partitions else None
        yield tag("div.row", tag("b", why.heading))
        yield _loop_table(context, position, finding, why)
    else:
        yield _line("Why", finding.message)
        yield from (tag("div.row", line) for line in finding.evidence[:_MOST_ROWS] if not onset or line != onset.text)
    body = subgraph_at(context.document.bundle.graphs[position], finding.subgraph)
    yield from _members(body, finding)
    lines = dict.fromkeys(line for name in finding.nodes[:4] for line in _lines_of(context, position, finding, name))
    yield from (_code(context, line) for line in list(lines)[:6])
    if not (onset or finding.graphs or (why and why.of_partitions)):
        hint = "To learn when it began, add an earlier stage, or record it with fxlens run --trace-passes."
        yield tag("div.row.soft", hint)


def _hides_the_pass(context: Context, onset: Onset) -> bool:
    """Whether the fault came with a whole stage of Inductor's passes, and not with one that has a name."""
    first = context.document.bundle.graphs[onset.first]
    return onset.before is not None and not first.after_pass and first.stage in ("post_grad", "post_fusion")


def _line(title: str, *content: Tree) -> Tree:
    return tag("div.row", tag("b", f"{title}. "), *content)


def _lines_of(context: Context, position: int, finding: Finding, name: str) -> list[SourceLine]:
    bundle = context.document.bundle
    if finding.subgraph:
        node = subgraph_at(bundle.graphs[position], finding.subgraph).index.node(name)
        return [node.source] if node.source else []
    return context.cached(("lines", position, name), lambda: source_lines(bundle, position, name))


def _code(context: Context, line: SourceLine) -> Tree:
    """Shows a line of the user's code, which opens to list what it became in every stage."""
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
        if why.of_partitions and members:  # A partition is no node, but the ends of its edges are.
            return tag("td", node_link(members[0]), tag("span.soft", f" in {name}"))
        return tag("td", node_link(name), tag("span.soft", f" {', '.join(members[:3])}"))

    def row(step: Step) -> Tree:
        user = step.user_members[0] if why.of_partitions and step.user_members else step.user
        traced = _lines_of(context, position, finding, user) if why.length <= 8 else []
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
    """Yields the finding's fused nodes, each of which opens to show its members."""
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
