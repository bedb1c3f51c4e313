"""Short names for the graphs of a bundle, and for what was found in them."""

import re
from collections import Counter
from collections.abc import Iterable

from fxlens.model import Bundle, Graph
from fxlens.model.identity import CompileKey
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
    """Returns each graph's title. Graphs that would share one start with their origin, or their file's name."""
    several_compiles = len({graph.compile_id for graph in bundle.graphs} - {None}) > 1
    several_functions = len({graph.function for graph in bundle.graphs} - {None}) > 1
    titles = [_title(graph, several_compiles, several_functions) for graph in bundle.graphs]
    files = [(graph.file or "").rpartition("/")[2] for graph in bundle.graphs]
    origins = [graph.origin for graph in bundle.graphs]
    by_file = _told_apart(titles, files)
    clashes = Counter(title for title, _ in set(zip(by_file, origins, strict=True)))
    if max(clashes.values(), default=1) == 1:
        return by_file
    names = origin_names(origins)
    by_origin = [" · ".join(filter(None, (names[one], title))) for one, title in zip(origins, titles, strict=True)]
    return _told_apart(by_origin, files)


def compile_titles(bundle: Bundle) -> dict[CompileKey, str]:
    """Names each compile by its function and id, such as `rank 1 · forward() · 0/0`, or else by its folder."""
    functions: dict[CompileKey, str | None] = {}
    for graph in bundle.compiled_graphs:
        functions[graph.compile] = functions.get(graph.compile) or graph.function
    origins = origin_names(key.origin for key in functions)
    uses = Counter((key.rank, key.id) for key in functions)

    def title(key: CompileKey, function: str | None) -> str:
        origin = origins[key.origin] if uses[key.rank, key.id] > 1 or not (function or key.id) else None
        words = [
            origin,
            None if key.rank is None else f"rank {key.rank}",
            function and function_title(function),
            key.id,
        ]
        return " · ".join(filter(None, words)) or bundle.name or "the compile"

    return {key: title(key, function) for key, function in functions.items()}


def function_title(function: str) -> str:
    """Names a function, also the one that Dynamo makes to go on after a graph break.

    >>> function_title("step"), function_title("torch_dynamo_resume_in_step_at_4")
    ('step()', 'step() from line 4')
    """
    resumed = re.fullmatch(r"torch_dynamo_resume_in_(.+)_at_(\d+)", function)
    return f"{resumed[1]}() from line {resumed[2]}" if resumed else f"{function}()"


def origin_names(origins: Iterable[str]) -> dict[str, str]:
    """For each origin, the parts of its path that tell it from the others, but no more than needed."""
    paths = {origin: origin.split("/") for origin in origins}
    uses = Counter(part for parts in paths.values() for part in set(parts))
    own = {origin: [part for part in parts if uses[part] < len(paths)] or parts[-1:] for origin, parts in paths.items()}
    for length in range(1, max(map(len, own.values()), default=0) + 1):
        for cut in (slice(length), slice(-length, None)):
            names = {origin: "/".join(filter(None, parts[cut])) for origin, parts in own.items()}
            if len(set(names.values())) == len(names):
                return names
    return {origin: origin for origin in paths}


def _told_apart(titles: list[str], files: list[str]) -> list[str]:
    named = list(zip(titles, files, strict=True))
    uses = Counter(title for title, _ in set(named))
    return [f"{file} · {title}" if file and uses[title] > 1 else title for title, file in named]


def _title(graph: Graph, several_compiles: bool, several_functions: bool) -> str:
    function = graph.function if several_functions else None
    words = [
        None if graph.rank is None else f"rank {graph.rank}",
        graph.compile_id if several_compiles else None,
        function and function_title(function),  # Most are called forward, as a phase is.
        graph.phase or (None if graph.name in (graph.stage, function) else graph.name),
        f"after {graph.after_pass}" if graph.after_pass else _STAGES.get(graph.stage or "", graph.stage),
    ]
    return " · ".join(dict.fromkeys(word for word in words if word))


def tally(findings: Iterable[Finding]) -> str:
    """Counts errors and warnings, as in `● 2 errors ▲ 1 warning`. The text is empty if there are neither."""
    found = Counter(finding.severity for finding in findings)
    serious = (Severity.ERROR, Severity.WARNING)
    return "  ".join(f"{SIGNS[kind]} {counted(found[kind], kind.value)}" for kind in serious if found[kind])
