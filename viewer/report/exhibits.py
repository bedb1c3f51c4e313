"""What the HTML report shows of each finding and each peak, chosen so that the file stays small."""

import zlib
from collections import Counter
from dataclasses import dataclass, field
from html import escape

import msgspec

from fxlens.model import Graph, Node
from fxlens.model.arguments import spell_call
from fxlens.model.sizes import format_bytes, format_type
from fxlens.model.stages import final_stages
from fxlens.model.walks import subgraph_at
from fxlens.wording import listed
from planners.findings import Finding
from planners.memory.profile import MemoryProfile
from planners.memory.runs.holders import holder_in_words
from planners.memory.runs.profile import RunMemory
from planners.memory.runs.usage import categories_in_words
from viewer.canvas.picture import focus_scene
from viewer.canvas.scene import Scene
from viewer.canvas.scope import last_reached
from viewer.charts.run import RunPlot, run_plot
from viewer.charts.style import thinned
from viewer.report.outcome import Entry, Outcome
from viewer.text import printable
from viewer.text.phrases import finding_places, first_lines, memory_summary, with_code
from viewer.text.runs import run_headline, run_limits

_PER_RULE = 100
_MOST_PEAKS = 12
_MOST_RUNS = 8
_MOST_EVIDENCE = 20
_MOST_ALIVE = 10
_MOST_POINTS = 1200
_ROOM_FOR_FINDINGS = 1_400_000
"""Bytes of the file. The canvas's library takes 0.7 MB more, and the plots less than 0.3 MB."""
_MARKUP_PER_EXHIBIT = 600
LONGEST_TEXT = 1000

_Facts = list[tuple[str, str]]


class Plot(msgspec.Struct):
    """A memory curve for the HTML report. Each point is the highest of a stretch of the order, so no peak is lost."""

    nodes: int
    points: list[tuple[int, int, str]]
    """Position, bytes and the node's name."""
    inductor: list[tuple[int, int]]
    is_lower_bound: bool
    marks: list[tuple[int, str, int]]
    """Position, severity and exhibit."""


class Picture(msgspec.Struct):
    graph: int
    scene: Scene
    selected: str | None
    facts: dict[str, _Facts]


class Data(msgspec.Struct):
    pictures: list[Picture] = []
    plots: dict[int, Plot] = {}
    runs: dict[int, RunPlot] = {}


@dataclass
class Exhibit:
    """The text beside a picture. Exhibits line up with `Data.pictures`."""

    finding: Finding | None
    title: str
    message: str
    facts: _Facts
    lines: list[str]


@dataclass
class Exhibits:
    shown: list[Exhibit] = field(default_factory=list)
    data: Data = field(default_factory=Data)
    left_out: Counter[str] = field(default_factory=Counter)
    """Findings by rule."""
    unplotted: int = 0

    def add(self, exhibit: Exhibit, picture: Picture) -> None:
        self.shown.append(exhibit)
        self.data.pictures.append(picture)


def exhibits_of(outcome: Outcome) -> Exhibits:
    exhibits = Exhibits()
    _add_findings(outcome, exhibits)
    _add_runs(outcome, exhibits)
    _add_peaks(outcome, exhibits)
    if not exhibits.shown:
        first = outcome.graphs[0]
        picture = _picture(0, first, last_reached(first), None)
        exhibits.add(Exhibit(None, "The graph", f"The end of {outcome.labels[0]}.", [], []), picture)
    return exhibits


def _add_findings(outcome: Outcome, exhibits: Exhibits) -> None:
    entries, exhibits.left_out = outcome.leading_entries(_PER_RULE)
    room = _ROOM_FOR_FINDINGS
    for entry in entries:
        if room <= 0:
            exhibits.left_out[entry.finding.rule] += 1
            continue
        exhibit, picture = _of_finding(outcome, entry)
        exhibits.add(exhibit, picture)
        texts = [exhibit.message, entry.finding.fix, *exhibit.lines, *(text for _, text in exhibit.facts)]
        room -= len(zlib.compress(msgspec.json.encode(picture))) * 4 // 3 + _MARKUP_PER_EXHIBIT
        room -= sum(len(escape(printable(text[:LONGEST_TEXT])).encode()) for text in texts)


def _add_runs(outcome: Outcome, exhibits: Exhibits) -> None:
    """Adds the runs that have findings and then the fullest ones. They come before the peaks of single graphs."""
    runs = {at: part.run_memory for at, part in enumerate(outcome.analysis.graphs) if part.run_memory}
    found = list(enumerate(zip(exhibits.shown, exhibits.data.pictures, strict=True)))
    faulty = {picture.graph for picture in exhibits.data.pictures}
    for at in sorted(runs, key=lambda at: (at not in faulty, -runs[at].peak.bytes))[:_MOST_RUNS]:
        own = [(str(number), one.finding) for number, (one, picture) in found if one.finding and picture.graph == at]
        plot = exhibits.data.runs[at] = run_plot(outcome.graphs[at], runs[at], own)
        plot.budget = outcome.budget.bytes if outcome.budget else None
        exhibits.add(*_of_run(outcome, at, runs[at]))
    exhibits.unplotted += len(runs) - len(exhibits.data.runs)


def _of_run(outcome: Outcome, at: int, memory: RunMemory) -> tuple[Exhibit, Picture]:
    graph, peak = outcome.graphs[at], memory.peak
    title = f"Peak of the run {'≥ ' if memory.caveat else ''}{format_bytes(peak.bytes)}"
    message = f"{outcome.labels[at]}: {run_headline(graph, memory)}. Alive there, by line:"
    modules = [f"{holder.key} {format_bytes(holder.bytes)}" for holder in memory.modules if holder.key]
    facts = [
        ("held as", categories_in_words(peak.by_category)),
        ("modules", listed(modules, _MOST_ALIVE) if modules else ""),
        *(("note", line) for line in run_limits(graph, memory)),
    ]
    lines = [holder_in_words(holder) for holder in memory.lines[:_MOST_ALIVE]]
    exhibit = Exhibit(None, title, message, [fact for fact in facts if fact[1]], lines)
    return exhibit, _picture(at, graph, [graph.nodes[peak.node or 0].name], None)


def _add_peaks(outcome: Outcome, exhibits: Exhibits) -> None:
    positions, _ = outcome.memory_graphs(_MOST_PEAKS)
    faulty = list(dict.fromkeys(picture.graph for picture in exhibits.data.pictures))[:_MOST_PEAKS]
    final = set(final_stages(outcome.document.bundle))
    for at in sorted({*positions, *faulty}, key=lambda at: (at not in final, at)):
        if profile := outcome.analysis.graphs[at].memory:
            exhibits.data.plots[at] = _plot(outcome.graphs[at], profile, exhibits, at)
            exhibits.add(*_of_peak(outcome, at, profile))
    exhibits.unplotted += sum(bool(part.memory) for part in outcome.analysis.graphs) - len(exhibits.data.plots)


def _of_finding(outcome: Outcome, entry: Entry) -> tuple[Exhibit, Picture]:
    finding, at = entry.finding, entry.graphs[0]
    facts = [
        ("graph", " / ".join([outcome.where(entry.graphs), *finding.subgraph])),
        ("nodes", listed(finding.nodes, 12)),
        *finding_places(outcome.graphs[at], finding),
    ]
    lines = first_lines(finding.evidence, _MOST_EVIDENCE)
    exhibit = Exhibit(finding, listed(finding.nodes, 3), finding.message, [fact for fact in facts if fact[1]], lines)
    graph = subgraph_at(outcome.graphs[at], finding.subgraph)
    if not finding.nodes:  # A crash or a hang would otherwise get an empty canvas.
        return exhibit, _picture(at, graph, last_reached(graph), None)
    return exhibit, _picture(at, graph, finding.nodes, finding)


def _of_peak(outcome: Outcome, at: int, profile: MemoryProfile) -> tuple[Exhibit, Picture]:
    graph, peak = outcome.graphs[at], profile.peak_position
    alive = sorted((block for block in profile.blocks if block.first <= peak <= block.last), key=lambda b: -b.size)
    lines = [f"{format_bytes(block.size)}  {block.name[:100]} ({block.category})" for block in alive[:_MOST_ALIVE]]
    title = f"Peak {'≥ ' if profile.unknown_sizes else ''}{format_bytes(profile.peak_bytes)}"
    message = f"{outcome.labels[at]}: {memory_summary(graph, profile)}." + " The largest alive there:" * bool(lines)
    return Exhibit(None, title, message, [], lines), _picture(at, graph, [graph.nodes[peak].name], None)


def _picture(at: int, graph: Graph, names: list[str], finding: Finding | None) -> Picture:
    scene = focus_scene(graph, names, depth=1 if finding else 2, finding=finding)
    facts = {box.node: _facts(graph.index.node(box.node)) for box in scene.boxes if box.node in graph.index.position}
    return Picture(at, scene, names[0] if names else None, facts)


def _facts(node: Node) -> _Facts:
    results = (" ".join([format_type(value), *(value.placements or ())]).strip() for value in node.outputs[:8])
    facts = [
        ("op", spell_call(node.target, node.args, node.kwargs) if node.args or node.kwargs else node.target or node.op),
        ("result", ", ".join(filter(None, results))),
        ("fused", listed([member.name for member in node.members], 12)),
        ("module", node.module or ""),
        ("source", with_code(node.source)),
    ]
    return [(name, text[:300]) for name, text in facts if text]


def _plot(graph: Graph, profile: MemoryProfile, exhibits: Exhibits, at: int) -> Plot:
    marks = [
        (graph.index.position[finding.nodes[0]], finding.severity.value, number)
        for number, (exhibit, picture) in enumerate(zip(exhibits.shown, exhibits.data.pictures, strict=True))
        if (finding := exhibit.finding) and picture.graph == at and not finding.subgraph
        if finding.nodes and finding.nodes[0] in graph.index.position
    ]
    points = [(position, size, graph.nodes[position].name[:60]) for position, size in _highest(profile.curve)]
    return Plot(len(graph.nodes), points, _highest(profile.inductor_curve or []), bool(profile.unknown_sizes), marks)


def _highest(curve: list[int]) -> list[tuple[int, int]]:
    return [(at, curve[at]) for at in thinned(curve, 0, len(curve) - 1, _MOST_POINTS)]
