"""What a comment is about: how it is named, and where it is in the revision on screen."""

from fxlens.model.walks import deepest_subgraph
from fxlens.wording import listed
from planners.facts.rank_programs import ranks_in_words
from planners.findings import Finding
from viewer.service.document import Document, finding_key, graph_keys, position_of
from viewer.service.sharing.links import moment
from viewer.service.store.records import Place, Target, Thread
from viewer.text import to_csv
from viewer.text.graph_titles import graph_titles
from viewer.ui.kit.context import Context

_MOST_NODES = 50


def finding_target(context: Context, finding: Finding) -> Target:
    holder = finding.graphs[0] if finding.graphs else context.view.graph
    return Target(graph_keys(context.document)[holder], finding.subgraph, finding=finding_key(finding))


def selected_targets(context: Context) -> dict[str, Target]:
    graph = graph_keys(context.document)[context.view.graph]
    targets = {}
    if finding := context.finding:
        targets["Finding"] = finding_target(context, finding)
    if node := context.node:
        targets["Node"] = Target(graph, context.view.subgraph, node=node.name)
    return targets | {"Graph": Target(graph, context.view.subgraph)}


def place_in(document: Document, target: Target) -> Place | None:
    """Describes a target, or returns None if the document does not have it."""
    if (position := position_of(document, target.graph)) is None:
        return None
    graphs = document.bundle.graphs
    title = document.cached("graph titles", lambda: graph_titles(document.bundle))[position]
    title = "/".join([title, *target.subgraph])
    rank = graphs[position].rank
    ranks = () if rank is None else (rank,)
    if target.finding:
        if not (finding := _finding(document, position, target)):
            return None
        spanned = sorted({rank for at in finding.graphs if (rank := graphs[at].rank) is not None})
        return Place(title, tuple(finding.nodes[:_MOST_NODES]), tuple(finding.ranks or spanned or ranks)[:_MOST_NODES])
    graph, path = deepest_subgraph(graphs[position], target.subgraph)
    if path != target.subgraph or (target.node and target.node not in graph.index.position):
        return None
    return Place(title, (target.node,) if target.node else (), ranks)


def _finding(document: Document, position: int, target: Target) -> Finding | None:
    def keyed() -> dict[str, Finding]:
        found = (*document.analysis.graphs[position].findings, *document.analysis.spanning.findings)
        return {finding_key(one): one for one in found}

    return document.cached(("review", position, len(document.analysis.passes)), keyed).get(target.finding or "")


def select(context: Context, target: Target) -> None:
    if (position := position_of(context.document, target.graph)) is None or not place_in(context.document, target):
        return
    if finding := _finding(context.document, position, target):
        context.select_finding(finding, position)
    elif target.node:
        context.select_node(target.node, position, target.subgraph)
    else:
        context.select_graph(position, target.subgraph)


def describe(target: Target, place: Place | None = None) -> str:
    """Names a target, as in `the cycle finding at op1 and op2 · rank 1 · forward · after fusion`."""
    subject = f"the {target.finding.rpartition('-')[0]} finding" if target.finding else target.node or "the graph"
    if not place:
        return subject
    if target.finding and place.nodes:
        subject += f" at {listed(list(place.nodes), 3)}"
    ranks = ranks_in_words(list(place.ranks)) if place.ranks else ""
    return " · ".join(dict.fromkeys(filter(None, [subject, ranks, *place.graph.split(" · ")])))


def comments_csv(threads: list[Thread], document: Document | None = None) -> str:
    """Lists every comment. `document` names the places of threads that did not record theirs."""
    rows = []
    for thread in threads:
        place = thread.place or (document and place_in(document, thread.target)) or Place()
        where = (" ".join(place.nodes), place.graph, " ".join(map(str, place.ranks)))
        for one in thread.comments:
            said = (one.revision, one.author, moment(one.created_at), one.text or "(deleted)", thread.resolved_by)
            rows.append((thread.id, describe(thread.target), *said, *where, one.edited_at and moment(one.edited_at)))
    header = ["thread", "on", "revision", "author", "time", "text", "resolved by", "nodes", "graph", "rank", "edited"]
    return to_csv(header, rows)
