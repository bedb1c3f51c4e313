"""One finding as a bug report in Markdown, with a Mermaid drawing."""

import re

from msgspec import Struct

from fxlens import fxl
from fxlens.errors import Unreadable
from fxlens.model import Bundle, Graph
from fxlens.model.walks import subgraph_at
from fxlens.wording import counted
from planners.analysis import Analysis
from planners.findings import Finding, MarkedEdge
from viewer.report.markdown import fence
from viewer.text import printable
from viewer.text.node_facts import recorded_type
from viewer.text.phrases import finding_places

_MOST_NODES = 16
_MOST_NEIGHBOURS = 8
_MOST_EDGES = 40
_LONGEST_LABEL = 60


def as_markdown(graph: Graph, finding: Finding) -> str:
    """Formats a finding of the outer `graph` as a bug report.

    Text from an upload stays inside a code fence, where GitHub and the like render no markup.
    """
    where = [graph.name, graph.phase, graph.stage, graph.after_pass and f"after {graph.after_pass}", *finding.subgraph]
    kind = "FX" if graph.kind == "fx" else "scheduler"
    lines = [
        finding.message,
        "",
        f"graph: {', '.join(dict.fromkeys(filter(None, where)))} ({kind}, {len(graph.nodes):,} nodes)",
    ]
    lines += [f"{label}: {place}" for label, place in finding_places(graph, finding)]
    lines += [f"- {line}" for line in finding.evidence]
    blocks = [f"### {finding.severity.value.capitalize()}: `{finding.rule}`", fence("text", lines)]
    if drawing := mermaid(subgraph_at(graph, finding.subgraph), finding):
        blocks.append(fence("mermaid", drawing))
    if finding.fix:
        blocks += ["Suggested fix:", fence("text", finding.fix.splitlines())]
    return "\n\n".join([*blocks, "Found by fxlens."]) + "\n"


def mermaid(graph: Graph, finding: Finding) -> list[str]:
    """Returns a Mermaid diagram with the finding's nodes and edges in bold, among their nearest neighbours."""
    index = graph.index
    ends = [name for edge in finding.edges for name in (edge.producer, edge.user)]
    faulty = [index.position[name] for name in dict.fromkeys([*ends, *finding.nodes]) if name in index.position]
    core = faulty if len(faulty) <= _MOST_NODES else faulty[: _MOST_NODES // 2] + faulty[-(_MOST_NODES // 2) :]
    if not core:
        return []
    hidden = set(faulty).difference(core)
    near = (other for at in core for other in (*index.predecessors[at][:3], *index.successors[at][:3]))
    around = [at for at in dict.fromkeys(near) if at not in core and at not in hidden][:_MOST_NEIGHBOURS]
    ids = {at: f"n{number}" for number, at in enumerate(sorted([*core, *around]))}
    lines = ["flowchart TD", *(f'  {name}["{_node_label(graph, at)}"]' for at, name in ids.items())]
    if hidden:
        lines.append(f'  more["{len(hidden):,} more nodes"]')
    ends_at = ids | dict.fromkeys(hidden, "more")

    def ends_of(edge: MarkedEdge) -> tuple[str, str]:
        producer, user = (ends_at.get(index.position.get(name, -1), "") for name in (edge.producer, edge.user))
        return producer, user

    marked = {pair: edge.label for edge in finding.edges if all(pair := ends_of(edge)) and pair != ("more", "more")}
    arrows = [f'  {one} ==>|"{_quoted(label) or " "}"| {other}' for (one, other), label in marked.items()]
    plain = [(ids[other], ids[at]) for at in ids for other in index.predecessors[at] if other in ids]
    arrows += [f"  {one} --> {other}" for one, other in plain if (one, other) not in marked]
    style = ["  classDef fault stroke:#d32f2f,stroke-width:3px", f"  class {','.join(ids[at] for at in core)} fault"]
    return [*lines, *arrows[:_MOST_EDGES], *style]


def _node_label(graph: Graph, position: int) -> str:
    node = graph.nodes[position]
    types = "".join(map(recorded_type, node.outputs[:1]))
    return "<br>".join(map(_quoted, dict.fromkeys(filter(None, [node.name, node.target, types]))))


def _quoted(text: str) -> str:
    """Escapes a label with codes such as `#35;`, so that no character can end it or start markup."""
    return re.sub(r"[^A-Za-z0-9_ .,]", lambda sign: f"#{ord(sign[0])};", printable(text)[:_LONGEST_LABEL])


class ReproFiles(Struct):
    graph: bytes
    test: str
    report: str
    summary: str


def make_repro(bundle: Bundle, analysis: Analysis, position: int, finding: Finding, anonymous: bool) -> ReproFiles:
    from planners.tools.repro import NoRepro, pytest_source, reproduce

    try:
        repro = reproduce(bundle, analysis, position, finding, anonymous)
    except NoRepro as error:
        raise Unreadable("No repro", str(error)) from error
    summary = f"{finding.rule}: {counted(repro.nodes_before, 'node')} cut down to {len(repro.graph.nodes):,}"
    if len(repro.bundle.graphs) > 1:
        summary += f", in {len(repro.bundle.graphs)} graphs"
    summary += "." if repro.minimal else "; the search ran out of time, so a smaller graph may exist."
    return ReproFiles(fxl.dumps(repro.bundle), pytest_source(repro), as_markdown(repro.graph, repro.finding), summary)
