"""Words a pair of unordered accesses as a finding."""

from fxlens.model import Graph
from fxlens.model.sizes import format_type
from planners.facts.happens_before.steps import HOST_LANE
from planners.facts.happens_before.walk import Access, Clash
from planners.findings import Finding, MarkedEdge


def knows_streams(graph: Graph) -> bool:
    """A scheduler graph keeps its syncs, but not their arguments or the streams of its kernels."""
    return graph.kind == "fx"


def names(graph: Graph, clash: Clash) -> tuple[str, str]:
    return graph.nodes[clash.first.position].name, graph.nodes[clash.second.position].name


def verb(access: Access) -> str:
    return "writes" if access.writes else "reads"


def clash_finding(graph: Graph, clash: Clash, message: str, missing: str, fix: str) -> Finding:
    first, second = names(graph, clash)
    evidence = [_described(graph, access, clash.storage) for access in (clash.first, clash.second)]
    return Finding.at([first, second], message, evidence, fix, [MarkedEdge(first, second, missing)])


def _described(graph: Graph, access: Access, storage: str) -> str:
    node, value = graph.nodes[access.position], graph.index.values.get(access.value)
    facts = " ".join(filter(None, (format_type(value), value.device))) if value else ""
    what = (
        access.value + (f" ({facts})" if facts else "") + (f", a view of {storage}" if storage != access.value else "")
    )
    lane = "the host" if access.lane == HOST_LANE else access.lane
    return f"On {lane}, {node.name} {verb(access)} {what}" + (f", at {node.source}." if node.source else ".")
