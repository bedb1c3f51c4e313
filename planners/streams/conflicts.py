"""Puts two unordered accesses into words, for the rules that report such a pair."""

from fxlens.model import Graph
from fxlens.model.sizes import format_type
from planners.facts.happens_before.steps import HOST_LANE
from planners.facts.happens_before.walk import Access, Conflict
from planners.findings import Finding, MarkedEdge


def names(graph: Graph, conflict: Conflict) -> tuple[str, str]:
    return graph.nodes[conflict.first.position].name, graph.nodes[conflict.second.position].name


def verb(access: Access) -> str:
    return "writes" if access.writes else "reads"


def conflict_finding(graph: Graph, conflict: Conflict, message: str, missing: str, fix: str) -> Finding:
    """Words a pair of unordered accesses as a finding."""
    first, second = names(graph, conflict)
    evidence = [_described(graph, access, conflict.storage) for access in (conflict.first, conflict.second)]
    cause = f"{verb(conflict.first)}, {verb(conflict.second)}"
    return Finding.at([first, second], message, evidence, fix, [MarkedEdge(first, second, missing)], cause=cause)


def _described(graph: Graph, access: Access, storage: str) -> str:
    node, value = graph.nodes[access.position], graph.index.values.get(access.value)
    facts = " ".join(filter(None, (format_type(value), value.device))) if value else ""
    relation = "in the storage of" if graph.kind == "scheduler" else "a view of"
    what = (
        access.value + (f" ({facts})" if facts else "") + (f", {relation} {storage}" if storage != access.value else "")
    )
    lane = "the host" if access.lane == HOST_LANE else access.lane
    return f"On {lane}, {node.name} {verb(access)} {what}" + (f", at {node.source.brief}." if node.source else ".")
