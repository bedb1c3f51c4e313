"""Phrases that every form of report shares."""

from collections import Counter
from collections.abc import Sequence
from itertools import islice

from fxlens.model import Bundle, Graph, SourceLine
from fxlens.model.sizes import format_bytes
from fxlens.model.walks import subgraph_at
from fxlens.wording import counted
from planners.facts.rank_programs import ranks_in_words
from planners.findings import Finding
from planners.memory.profile import MemoryProfile
from viewer.text.graph_titles import graph_titles


def graph_labels(bundle: Bundle) -> list[str]:
    """Returns each graph's title on the page, with its number where several have the same one."""
    labels = graph_titles(bundle)
    uses = Counter(labels)
    return [label if uses[label] == 1 else f"{label} #{at + 1}" for at, label in enumerate(labels)]


def source_notice(left_out: bool) -> str:
    """Returns the sentence by which every link, report and download says whether it holds the user's code."""
    if left_out:
        return "Source lines, stacks, paths and host names are left out."
    return "It may include source lines, stacks, paths and host names."


def first_lines(lines: Sequence[str], limit: int | None, unlisted: int = 0) -> list[str]:
    """Returns the first `limit` lines, and one more that counts the rest and the `unlisted`."""
    shown = list(lines[:limit])
    rest = unlisted + len(lines) - len(shown)
    return [*shown, f"and {rest:,} more"] if rest else shown


def with_code(source: SourceLine | None) -> str:
    return f"{source}  {source.code or ''}".rstrip() if source else ""


def signed_bytes(change: int) -> str:
    return f"{'+' * (change > 0)}{format_bytes(change)}"


def memory_summary(graph: Graph, profile: MemoryProfile) -> str:
    at_least = "at least " if profile.unknown_sizes else ""
    text = f"peak {at_least}{format_bytes(profile.peak_bytes)} at {graph.nodes[profile.peak_position].name}"
    text += f", on top of {format_bytes(profile.resident_bytes)} resident (one call; {profile.method})"
    if profile.inductor_peak_bytes is not None:
        text += f"; Inductor estimates {format_bytes(profile.inductor_peak_bytes)}"
    if profile.unknown_sizes:
        text += f"; a lower bound, with {counted(profile.unknown_sizes, 'tensor')} of unknown size"
    return text


def finding_places(graph: Graph, finding: Finding, limit: int | None = 12) -> list[tuple[str, str]]:
    """Returns the ranks and the source lines that a finding points at, each with its label."""
    ranks = [("look at", ranks_in_words(finding.ranks))] if finding.ranks else []
    lines = first_lines([with_code(source) for source in source_lines(graph, finding)], limit)
    return [*ranks, *(("source", line) for line in lines)]


def source_lines(graph: Graph, finding: Finding) -> list[SourceLine]:
    """Returns the lines that the finding names itself, and then that of the first of its nodes that has one."""
    graph = subgraph_at(graph, finding.subgraph)
    nodes = (graph.index.node(name) for name in finding.nodes if name in graph.index.position)
    of_nodes = (part.source for node in nodes for part in (node, *node.members) if part.source)
    return list(dict.fromkeys([*finding.sources, *islice(of_nodes, 1)]))


def bug_notice(what: str, error: Exception) -> str:
    """Words a fault of the page. The exception's message stays in the log, since it may quote another's upload."""
    return f"{what}, which is a bug in fxlens ({type(error).__name__}). The server's log has the traceback."
