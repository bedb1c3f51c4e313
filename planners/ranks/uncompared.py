"""Finds the graphs that may be ranks of one job and were not compared, so that silence is not taken for agreement."""

from collections import defaultdict
from collections.abc import Container, Iterator

from fxlens.model import Bundle, Graph
from fxlens.model.identifying import DEBUG_FOLDER
from planners.facts.collectives import MOST_INLINED, collectives_of
from planners.facts.rank_programs import ranks_in_words
from planners.findings import Gap, NotChecked

SUBJECT = "whether the ranks agree"
_NO_RANKS = (
    "Several graphs hold collectives, but not all say which rank they are from, so they were not compared. "
    "Name the files as in rank0.py, or upload logs with their [rank0]: prefixes, or the folder that `fxlens run` "
    "writes under torchrun."
)


def uncompared(bundle: Bundle, compared: Container[int]) -> Iterator[NotChecked]:
    """`compared` holds the places of the graphs that were held against those of another rank."""
    graphs = {at: graph for at, graph in enumerate(bundle.graphs) if graph.run is None}
    communicating = [graph for graph in graphs.values() if collectives_of(graph)] if len(graphs) > 1 else []
    if _may_be_ranks(communicating):
        yield NotChecked("sharding", _NO_RANKS, SUBJECT, Gap.NOT_COMPARED)
    ranks = {graph.rank for graph in graphs.values() if graph.rank is not None}
    if len(ranks) < 2 or not communicating:
        return
    seen = {graph.rank for at, graph in graphs.items() if at in compared}
    if alone := [rank for rank in ranks if rank not in seen]:
        reason = (
            f"No other rank has a graph with collectives of the same stage as {ranks_in_words(alone)}, so nothing was "
            "compared there. Upload the same dump from each rank."
        )
        yield NotChecked("sharding", reason, SUBJECT, Gap.NOT_COMPARED)
    if any(len(collectives_of(graph)) >= MOST_INLINED for graph in communicating):
        reason = f"The collectives of subgraphs were compared only up to the first {MOST_INLINED:,} of a graph."
        yield NotChecked("sharding", reason, SUBJECT, Gap.CAP)


def _may_be_ranks(graphs: list[Graph]) -> bool:
    """Whether one step of a compile occurs twice, and at least once without a rank."""
    steps: dict[tuple[object, ...], list[Graph]] = defaultdict(list)
    for graph in graphs:
        if graph.file and not graph.file.endswith(".fxl"):  # These keep their rank if they had one.
            folder = DEBUG_FOLDER.search(graph.file)
            steps[graph.identity.slot._replace(rank=None), folder and folder[1]].append(graph)
    return any(
        any(graph.rank is None for graph in alike) and (len(set(map(_writer, alike))) > 1 or _disagree(alike))
        for alike in steps.values()
    )


def _writer(graph: Graph) -> tuple[object, ...]:
    """What tells one process's output from another's. A compile that has an id or a folder spans several files."""
    file = graph.file or ""
    is_spread = graph.compile_id or DEBUG_FOLDER.search(file) or "fx_graph_" in file.rpartition("/")[2]
    return graph.origin, graph.rank, None if is_spread else file


def _disagree(graphs: list[Graph]) -> bool:
    """Whether graphs with the same inputs issue different collectives, as when ranks print to one terminal."""
    programs: dict[tuple[object, ...], set[tuple[object, ...]]] = defaultdict(set)
    for graph in (graph for graph in graphs if graph.compile_id is None):
        inputs = [node.name for node in graph.nodes if node.op == "placeholder"] + [one.name for one in graph.inputs]
        programs[graph.file, *inputs].add(tuple((one.group, one.signature) for one in collectives_of(graph)))
    return any(len(found) > 1 for found in programs.values())
