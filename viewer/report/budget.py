"""Holds the graphs that would run against a memory budget."""

import re
from collections import defaultdict
from collections.abc import Iterable
from fractions import Fraction
from pathlib import PurePath
from typing import Literal

from msgspec import Struct

from fxlens.errors import Unreadable
from fxlens.model import Bundle, Graph
from fxlens.model.graph import STAGES
from fxlens.sizes import format_bytes
from fxlens.wording import counted
from planners.memory.profile import MemoryProfile
from viewer.document import Document

_SIZE = re.compile(r"(\d{1,20}(?:\.\d{1,20})?)\s*(?:([kmgt])(i?))?(b?)", re.IGNORECASE | re.ASCII)


class Verdict(Struct):
    graph: int
    status: Literal["within", "over", "unknown"]
    needed_bytes: int | None
    """The resident inputs plus the peak."""
    message: str


def parse_size(text: str, flag: str) -> int:
    """GB is 10**9; GiB and a bare G are 2**30."""
    if not (found := _SIZE.fullmatch(text.strip())):
        raise Unreadable(flag, f"{text!r} is not a size such as 20GiB, 500MB or 1048576.")
    number, prefix, binary, bytes_sign = found.groups()
    base = 1000 if bytes_sign and not binary else 1024
    return int(Fraction(number) * base ** ("kmgt".index(prefix.lower()) + 1 if prefix else 0))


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


def final_stages(bundle: Bundle) -> list[int]:
    """The graphs that no later stage of the same compile replaces."""
    compiles: dict[tuple[object, ...], list[int]] = defaultdict(list)
    for at, graph in enumerate(bundle.graphs):
        compiles[graph.rank, graph.compile_id or PurePath(graph.file or "").parent].append(at)
    graphs = bundle.graphs
    final = []
    for members in compiles.values():
        # Without a compile id, only Inductor's own dump shows that a folder's files belong together.
        later = [graphs[at] for at in members if graphs[at].compile_id or graphs[at].kind == "scheduler"]
        reached = {(graph.phase, _progress(graph)) for graph in later if graph.stage in STAGES}
        final += [at for at in members if not _replaced(graphs[at], reached)]
    return sorted(final)


def _progress(graph: Graph) -> tuple[int, bool]:
    return STAGES.index(graph.stage or ""), graph.after_pass is None


def _replaced(graph: Graph, reached: Iterable[tuple[str | None, tuple[int, bool]]]) -> bool:
    if graph.stage not in STAGES:
        return False
    own = _progress(graph)
    return any(progress > own and graph.phase in (phase, None, "joint") for phase, progress in reached)
