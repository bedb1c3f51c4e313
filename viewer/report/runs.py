"""The `runs` of `fxlens check --json`."""

from typing import Any

from fxlens.model import Bundle, Graph
from fxlens.model.swaps import swaps_by_kind
from planners.analysis import Analysis
from planners.facts.communication import collective_count, traffic_of
from planners.memory.runs.holders import Holder
from planners.memory.runs.profile import RunMemory, leading_runs, span_at

_NAMED = ("parameters", "gradients", "optimizer", "activations")
_MOST_HOLDERS = 50


def runs_json(bundle: Bundle, analysis: Analysis) -> list[dict[str, Any]]:
    """Gives one entry for each rank, however many files recorded its run."""
    memories = [part.run_memory for part in analysis.graphs]
    leading = leading_runs(bundle.graphs, memories)
    ranks: dict[int | None, list[Graph]] = {}
    for graph in bundle.runs:
        ranks.setdefault(graph.rank, []).append(graph)
    entries = []
    for rank, graphs in ranks.items():
        counts = [count for graph in graphs if (count := collective_count(graph)) is not None]
        entry: dict[str, Any] = {
            "rank": rank,
            "sources": [graph.run.source for graph in graphs if graph.run],
            "peak_bytes": None,
            "at_peak": None,
            "collectives": max(counts, default=None),
        }
        if rank in leading and (memory := memories[leading[rank]]):
            entry |= _memory(bundle.graphs[leading[rank]], memory)
        entry["communication"] = [
            {"mesh_dim": dimension, "module": module, "collective": collective, "calls": calls, "bytes": size}
            for dimension, module, collective, calls, size, _ in traffic_of(
                max(graphs, key=lambda graph: collective_count(graph) or 0)
            )
        ]
        entry["notes"] = [str(note) for graph in graphs for note in graph.notes]
        entries.append(entry)
    return entries


def _memory(graph: Graph, memory: RunMemory) -> dict[str, Any]:
    run, peak = graph.run, memory.peak
    assert run is not None
    named = {name: size for name, size in peak.by_category.items() if name in _NAMED}
    attributed = peak.by_category["other"] < peak.bytes or run.source == "steps"
    span, failed = span_at(run, peak.node), run.failed_request
    return {
        "peak_bytes": peak.bytes,
        "at_peak": named | {"other": peak.bytes - sum(named.values())} if attributed else None,
        "by_category": peak.by_category if attributed else None,
        "device": peak.device,
        "peak_node": None if peak.node is None else graph.nodes[peak.node].name,
        "peak_phase": span and span.phase,
        "peak_step": span and span.step,
        "covers": memory.covers,
        "method": memory.method,
        "lower_bound": memory.caveat,
        "predicted": run.is_fake,
        "swaps": swaps_json(graph),
        "by_line": _holders("line", memory.lines),
        "by_module": _holders("module", memory.modules),
        "devices": {
            each.device: {
                "peak_bytes": each.bytes,
                "allocator_peak_bytes": (figures := memory.allocator.get(each.device)) and figures.allocated,
                "reserved_bytes": figures and figures.reserved,
            }
            for each in memory.peaks
        },
        "failed_request": failed
        and {
            "device": failed.device,
            "bytes": failed.bytes,
            "device_free_bytes": failed.device_free,
            "largest_free_block_bytes": failed.largest_free_block,
        },
    }


def swaps_json(graph: Graph) -> list[dict[str, Any]]:
    return [
        {"kind": kind, "warning": kind.is_warning, "message": kind.sentence, "lines": list(map(str, lines))}
        for kind, lines in swaps_by_kind(graph.run.swaps if graph.run else []).items()
    ]


def _holders(name: str, holders: list[Holder[Any]]) -> list[dict[str, Any]]:
    return [
        {name: key and str(key), "bytes": size, "blocks": blocks} for key, size, blocks, _ in holders[:_MOST_HOLDERS]
    ]
