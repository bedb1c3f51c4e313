"""The rule for ranks that need more memory than the others."""

from collections.abc import Iterator

from fxlens.model import Bundle
from fxlens.model.sizes import format_bytes
from planners.facts.rank_programs import ranks_in_words
from planners.findings import Finding, Severity, rule
from planners.memory.runs.difference import peak_difference
from planners.memory.runs.profile import RunMemory, leading_runs

_TOLERANCE = 0.1
_LINES_SHOWN = 5


@rule("uneven-memory", Severity.INFO, runs=True)
def uneven_memory(bundle: Bundle, memories: list[RunMemory | None]) -> Iterator[Finding]:
    """The peak of some ranks is more than a tenth above that of the median rank.

    Why it matters: the fullest rank decides whether the job fits. Stages of a pipeline differ by design.

    Fix: look at the lines that only those ranks run, such as logging on rank 0, and at the lengths of their batches.
    """
    graphs = bundle.graphs
    sources: dict[str, list[tuple[int, int, int, RunMemory]]] = {}
    for rank, at in leading_runs(graphs, memories).items():
        if rank is not None and (memory := memories[at]) and (run := graphs[at].run):
            sources.setdefault(run.source, []).append((memory.peak.bytes, rank, at, memory))
    for runs in sources.values():  # Sources count different things, so only like is compared with like.
        runs.sort(key=lambda run: run[:2])
        usual_bytes, usual_rank, usual_at, usual = runs[(len(runs) - 1) // 2]
        if not (high := [run for run in reversed(runs) if run[0] > usual_bytes * (1 + _TOLERANCE)]):
            continue
        most, rank, at, fullest = high[0]
        rows = [row for row in peak_difference(usual, fullest).by_line if row.change > 0][:_LINES_SHOWN]
        ranks = sorted(rank for _, rank, _, _ in high)
        evidence = [f"{format_bytes(row.change)} more from {row.name or 'no recorded line'}" for row in rows]
        if len(high) > 1:
            evidence.insert(0, f"More than a tenth above the median: {ranks_in_words(ranks)}.")
        yield Finding.at(
            [] if fullest.peak.node is None else [graphs[at].nodes[fullest.peak.node].name],
            f"Rank {rank} peaks at {format_bytes(most)}, which is {format_bytes(most - usual_bytes)} above "
            f"rank {usual_rank}{', the median' if len(runs) > 2 else ''}.",
            evidence,
            "Look at the code that only this rank runs, such as logging, and at the lengths of its batches.",
            graphs=[at, usual_at],
            ranks=ranks,
        )
