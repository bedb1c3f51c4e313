"""Which formats of one graph hold the same facts, and so must give the same findings and the same peak."""

from collections.abc import Iterator
from typing import NamedTuple

from benchmarks.sweep.reading import WHOLE_RUNS, WITHOUT_SHAPES, WITHOUT_SUBGRAPHS
from benchmarks.sweep.truth import LiveGraph
from fxlens.model import Graph
from planners.analysis import GraphAnalysis

GUESSED = "peak, no strides"
"""Whether a reshape copies is then worked out from the ops, so a difference is reported but is no failure."""
_WITHOUT_STRIDES = ("print_readable, no strides", "torch_compile_debug")


class Reading(NamedTuple):
    format: str
    live: LiveGraph
    graph: Graph
    analysis: GraphAnalysis


def disagreements(readings: list[Reading]) -> Iterator[tuple[str, str, str | None]]:
    """The check, the format and the complaint, if there is one. Each reading is held against the first of its kind."""
    first = readings[0]
    peers: dict[str, Reading] = {}
    for each in readings:
        if (wanted := each.live.inductor_peak_bytes) is not None:
            found = each.analysis.memory and each.analysis.memory.inductor_peak_bytes
            yield "peak", each.format, None if found == wanted else f"Inductor's estimate is {wanted}, not {found}"
        if each is not first:
            yield "findings", each.format, _differ(_findings(each), _findings(first), first)
        if _lacks_sizes(each, first):
            says_so = each.analysis.memory is None or each.analysis.memory.unknown_sizes
            yield "peak", each.format, None if says_so else f"{_peak(each)} is given as complete"
        elif (peer := peers.setdefault(_knowledge(each), each)) is not each:
            complaint = _differ(_peak(each), _peak(peer), peer)
            check = GUESSED if each.graph.kind == "fx" and each.format in _WITHOUT_STRIDES else "peak"
            yield check, each.format, complaint and " ".join([f"{complaint}.", *each.graph.notes[:1]])


def _lacks_sizes(reading: Reading, first: Reading) -> bool:
    """Nothing can infer the result of a subgraph that the file leaves out, or of a DTensor op without placements."""
    if reading.format in WITHOUT_SUBGRAPHS and reading.live.subgraphs:
        return True
    values = (
        value for graph in (first.graph, *first.graph.subgraphs.values()) for value in graph.index.values.values()
    )
    return reading.format in WITHOUT_SHAPES and any(value.placements for value in values)


def _knowledge(reading: Reading) -> str:
    """What a format tells of the saved inputs of a backward FX graph. Of any other graph, all tell the same."""
    if reading.graph.kind != "fx" or reading.live.phase != "backward" or reading.format in WHOLE_RUNS:
        return "everything"
    return {"GraphPickler": "storages", "print_readable, no strides": "shapes"}.get(reading.format, "strides")


def _findings(reading: Reading) -> list[tuple[str, ...]]:
    return sorted((each.rule, *each.nodes) for each in reading.analysis.findings)


def _peak(reading: Reading) -> str:
    if (profile := reading.analysis.memory) is None:
        return "no peak"
    return f"{profile.peak_bytes:,}" + (f" with {profile.unknown_sizes} sizes unknown" if profile.unknown_sizes else "")


def _differ(found: object, wanted: object, peer: Reading) -> str | None:
    return None if found == wanted else f"{found}, but {peer.format} gives {wanted}"
