"""Holds the graphs that would run against a memory budget."""

from typing import Literal

from msgspec import Struct

from fxlens.model import Graph
from fxlens.model.sizes import format_bytes
from fxlens.model.stages import final_stages
from fxlens.wording import counted
from planners.memory.profile import MemoryProfile
from viewer.service.document import Document


class Verdict(Struct):
    graph: int
    status: Literal["within", "over", "unknown"]
    needed_bytes: int | None
    """The resident inputs plus the peak."""
    message: str


def judge(document: Document, budget: int) -> list[Verdict]:
    graphs, results = document.bundle.graphs, document.analysis.graphs
    return [_verdict(at, graphs[at], results[at].memory, budget) for at in final_stages(document.bundle)]


def _verdict(position: int, graph: Graph, profile: MemoryProfile | None, budget: int) -> Verdict:
    if profile is None:
        return Verdict(position, "unknown", None, "its peak is unknown. Give the shapes with --inputs or --dim.")
    resident = profile.resident_bytes
    needed = resident + profile.peak_bytes
    text = f"needs {'at least ' if profile.unknown_sizes else ''}{format_bytes(needed)}"
    text += f" ({format_bytes(resident)} resident + {format_bytes(profile.peak_bytes)} peak)"
    if needed > budget:
        first = next((at for at, alive in enumerate(profile.curve) if resident + alive > budget), profile.peak_position)
        text += f", {format_bytes(needed - budget)} too much. The first node over is {graph.nodes[first].name}."
        return Verdict(position, "over", needed, text)
    if profile.unknown_sizes:
        text += f", which is a floor: there is no size for {counted(profile.unknown_sizes, 'tensor')}."
        return Verdict(position, "unknown", needed, text)
    return Verdict(position, "within", needed, f"{text}.")
