"""Compares the collectives that we predict for a Dynamo graph with those in the AOT graph, which really run.

They differ where a program changes DTensor's strategies, as `loss_parallel()` does, and where AOTAutograd drops a
collective whose result is unused or already there.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable

from msgspec.structs import replace

from fxlens.model import Graph
from fxlens.model.notes import typed
from planners.findings import PassResult
from planners.sharding.results import Comparison, ShardingResults, Transfer


def is_what_runs(graph: Graph) -> bool:
    """Whether a graph holds all the collectives of a forward pass, before Inductor merges or fuses any."""
    is_whole = not any(note.kind.can_hide_fault for note in typed(graph.notes))
    return is_whole and graph.stage == "aot" and graph.phase in ("forward", "inference") and not graph.after_pass


def pair_up(predicted: list[Transfer], actual: list[Transfer]) -> dict[int, int]:
    """Maps the place of each predicted collective to that of the one that it became, the surest pairs first."""
    keys: list[Callable[[Transfer], Hashable]] = [
        lambda one: (_kind(one), one.input_bytes, one.source),
        lambda one: (_kind(one), one.input_bytes),
        lambda one: (_kind(one), one.source),
        _kind,
    ]
    written_first = sorted(range(len(predicted)), key=lambda at: predicted[at].cause != "written")
    pairs: dict[int, int] = {}
    for key in keys:
        taken, free = set(pairs.values()), defaultdict[Hashable, deque[int]](deque)
        for at, one in enumerate(actual):
            if at not in taken:
                free[key(one)].append(at)
        for at in written_first:
            if at not in pairs and (candidates := free.get(key(predicted[at]))):
                pairs[at] = candidates.popleft()
    return pairs


def _kind(transfer: Transfer) -> str:
    """A mesh of CPUs runs an all-to-all as an all-gather."""
    return "all-gather" if transfer.collective == "all-to-all" else transfer.collective


def correct(graph: Graph, result: PassResult, aot_position: int, aot: ShardingResults) -> None:
    """Leaves the Dynamo graph with the collectives that run, and with no warning about one that does not."""
    details: ShardingResults = result.details
    pairs = pair_up(details.transfers, aot.transfers)
    running = [one for at, one in enumerate(details.transfers) if at in pairs]
    refuted = [one for at, one in enumerate(details.transfers) if at not in pairs]
    matched = set(pairs.values())
    unforeseen = [one for at, one in enumerate(aot.transfers) if at not in matched]
    silent = {(one.subgraph, one.node) for one in refuted} - {(one.subgraph, one.node) for one in running}
    result.findings = [
        finding
        for finding in result.findings
        if finding.rule != "implicit-redistribution" or (finding.subgraph, finding.nodes[0]) not in silent
    ]
    by_line = {node.source: node.name for node in graph.nodes}
    by_line |= {one.source: one.node for one in refuted if not one.subgraph}
    output = by_line[None] = graph.nodes[-1].name
    details.transfers = running + [
        replace(one, node=by_line.get(one.source, output), subgraph=()) for one in unforeseen
    ]
    details.comparison = Comparison(aot_position, len(refuted), len(unforeseen))
