"""Short names for the graphs of a bundle, and for what was found in them."""

from collections import Counter
from collections.abc import Iterable

from fxlens.model import Bundle, Graph
from fxlens.wording import counted
from planners.findings import Finding, Severity

SIGNS = {Severity.ERROR: "●", Severity.WARNING: "▲", Severity.INFO: "■"}
_STAGES = {
    "pre_grad": "pre-grad",
    "aot_joint": "AOT",
    "aot": "AOT",
    "before_post_grad": "before post-grad",
    "post_grad": "post-grad",
    "pre_fusion": "before fusion",
    "post_fusion": "after fusion",
}


def graph_title(bundle: Bundle, position: int) -> str:
    """Returns a graph's title, such as `rank 1 · 0/0 · backward · after fusion`."""
    return graph_titles(bundle)[position]


def graph_titles(bundle: Bundle) -> list[str]:
    """Returns each graph's title. Graphs that only their files tell apart start with the file's name."""
    several_compiles = len({graph.compile_id for graph in bundle.graphs} - {None}) > 1
    named = [(_title(graph, several_compiles), (graph.file or "").rpartition("/")[2]) for graph in bundle.graphs]
    files = Counter(title for title, _ in set(named))
    return [f"{file} · {title}" if file and files[title] > 1 else title for title, file in named]


def _title(graph: Graph, several_compiles: bool) -> str:
    words = [
        None if graph.rank is None else f"rank {graph.rank}",
        graph.compile_id if several_compiles else None,
        graph.phase or (None if graph.name == graph.stage else graph.name),
        f"after {graph.after_pass}" if graph.after_pass else _STAGES.get(graph.stage or "", graph.stage),
    ]
    return " · ".join(dict.fromkeys(word for word in words if word))


def tally(findings: Iterable[Finding]) -> str:
    """Counts errors and warnings, as in `● 2 errors ▲ 1 warning`. The text is empty if there are neither."""
    found = Counter(finding.severity for finding in findings)
    serious = (Severity.ERROR, Severity.WARNING)
    return "  ".join(f"{SIGNS[kind]} {counted(found[kind], kind.value)}" for kind in serious if found[kind])
