"""The plot of a run as plain data. `static/run_plot.js` draws it, in the page and in the HTML report alike."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Literal

from msgspec import Struct

from fxlens.model import Graph, Run
from fxlens.model.runs import Category
from fxlens.model.sizes import format_bytes
from planners.findings import Finding
from planners.memory.runs.profile import RunMemory, reserved_curve
from planners.memory.runs.usage import CATEGORY_NAMES, Peak
from viewer.charts.style import thinned
from viewer.text import shorten
from viewer.text.runs import allocator_in_words, peak_place

CATEGORY_COLOURS: dict[Category, str] = {
    "parameters": "#64748b",
    "other": "#a3adbc",
    "optimizer": "#8b6fd6",
    "gradients": "#12a37f",
    "activations": "#eda417",
    "communication": "#e070a8",
    "temporaries": "#3b8df0",
}
"""From the bottom of the stack up. What changes least lies lowest, so that its band stays level."""
_STATIC = Path(__file__).with_name("static")
_MOST_POINTS = 1000
_MOST_BANDS = 300
_MOST_MARKS = 100


class Layer(Struct):
    name: str
    colour: str
    bytes: list[int]
    """Lines up with `RunPlot.positions`."""


class Line(Struct):
    kind: Literal["reserved", "compared"]
    name: str
    points: list[tuple[float, int]]


class Band(Struct):
    name: str
    start: int
    stop: int


class Pin(Struct):
    """A label at a height of the plot."""

    position: float
    bytes: int
    text: str


class Mark(Struct):
    position: int
    severity: str
    text: str
    key: str
    """What a click on it reports."""


class Headline(Struct):
    figure: str
    place: str
    scope: str
    caveat: str | None
    allocator: str | None


class RunPlot(Struct):
    """Each point is the fullest node of a stretch of the order, so no peak is lost."""

    headline: Headline | None
    nodes: int
    first: int
    last: int
    positions: list[int]
    names: list[str]
    layers: list[Layer]
    lines: list[Line]
    steps: list[Band]
    phases: list[Band]
    peak: Pin
    failed: Pin | None
    """Marks the allocation that failed, with the bytes that it asked for."""
    marks: list[Mark] = []
    step_ends: list[int] = []
    """The last node of each step, if memory grows from step to step. All are among `positions`."""
    compared_peak: Pin | None = None
    selected: int | None = None
    budget: int | None = None


@cache
def script() -> str:
    """Returns the script that defines `fxlensRunPlot.mount(element, plot, onEvent)`. It needs the canvas's."""
    return (_STATIC / "run_plot.js").read_text(encoding="utf-8")


@cache
def style() -> str:
    return (_STATIC / "run_plot.css").read_text(encoding="utf-8")


def peak_on(memory: RunMemory, device: str | None) -> Peak:
    """Returns the peak of a device, or the highest peak if the run has no such device."""
    return next((peak for peak in memory.peaks if peak.device == device), memory.peak)


def run_plot(
    graph: Graph,
    memory: RunMemory,
    findings: Iterable[tuple[str, Finding]] = (),
    *,
    device: str | None = None,
    span: tuple[int, int] | None = None,
    selected: int | None = None,
) -> RunPlot:
    """Builds the plot. `findings` are this run's, each with the key that a click on its mark reports."""
    run, peak, findings = graph.run, peak_on(memory, device), list(findings)
    assert run is not None
    curve, end = memory.curves[peak.device], len(graph.nodes) - 1
    first, last = sorted(min(max(at, 0), end) for at in span or (0, end))
    steps = _steps(run)
    failed = run.failed_request if run.failed_request and run.failed_request.device == peak.device else None
    grows = peak is memory.peak and any(finding.rule == "memory-growth" for _, finding in findings)
    ends = [each.stop - 1 for each in run.spans if each.phase == "optimizer"] if grows else []
    ends = [at for at in ends[:: len(ends) // _MOST_BANDS + 1] if first <= at <= last]
    wanted = (first, last, peak.node, selected, failed.node if failed else None, *ends)
    extra = (at for at in wanted if at is not None and first <= at <= last)
    positions = sorted({*thinned(curve.total, first, last, _MOST_POINTS), *extra})
    is_told_apart = curve.by_category.keys() != {"other"}
    layers = [
        Layer(CATEGORY_NAMES[name] if is_told_apart else "allocated", colour, [sizes[at] for at in positions])
        for name, colour in CATEGORY_COLOURS.items()
        if (sizes := curve.by_category.get(name))
    ]
    request = "a request" if not failed or failed.bytes is None else f"a request for {format_bytes(failed.bytes)}"
    return RunPlot(
        _headline(graph, memory, peak),
        len(graph.nodes),
        first,
        last,
        positions,
        [shorten(graph.nodes[at].name, 40) for at in positions],
        layers,
        _reserved(graph, run, memory, peak.device, first, last),
        _shown(steps, first, last),
        _shown([Band(each.phase, each.start, each.stop) for each in run.spans if each.phase != "setup"], first, last),
        Pin(peak.node or 0, peak.bytes, f"peak {_figure(memory, peak)}"),
        Pin(failed.node, failed.bytes or 0, f"out of memory: {request} failed") if failed else None,
        _marks(graph, findings),
        ends,
        selected=selected,
    )


def add_compared(plot: RunPlot, graph: Graph, other: Graph, memory: RunMemory, name: str) -> bool:
    """Lays another run's total over the plot of `graph`. Returns whether it could be aligned phase by phase."""
    assert graph.run and other.run
    own, theirs = graph.run.spans, other.run.spans
    is_aligned = bool(own) and [each.phase for each in own] == [each.phase for each in theirs]
    pairs = [(one.start, two.start) for one, two in zip(theirs, own, strict=True)] if is_aligned else []
    place = _stretcher([(0, 0), *pairs, (len(other.nodes), len(graph.nodes))])
    peak = memory.peak
    curve = memory.curves[peak.device].total
    points = [(place(at), curve[at]) for at in thinned(curve, 0, len(curve) - 1, _MOST_POINTS)]
    plot.lines = [Line("compared", name, points)]
    plot.compared_peak = Pin(place(peak.node or 0), peak.bytes, f"{name}: {_figure(memory, peak)}")
    return is_aligned


def _stretcher(knots: Sequence[tuple[int, int]]) -> Callable[[int], float]:
    """Maps the positions of one run to those of another, linearly between pairs that correspond."""
    starts = [start for start, _ in knots]

    def place(at: int) -> float:
        index = min(bisect_right(starts, at), len(knots) - 1)
        (start, low), (stop, high) = knots[index - 1], knots[index]
        return round(low + (at + 0.5 - start) * (high - low) / max(stop - start, 1) - 0.5, 2)

    return place


def _figure(memory: RunMemory, peak: Peak) -> str:
    return f"{'≥ ' if memory.caveat else ''}{format_bytes(peak.bytes)}"


def _headline(graph: Graph, memory: RunMemory, peak: Peak) -> Headline:
    figures = memory.allocator.get(peak.device)
    allocator = f"The allocator's own peak: {allocator_in_words(figures)}." if figures else None
    rank = "" if graph.rank is None else f" of rank {graph.rank}"
    scope = f"Covers {memory.covers}; {memory.method}."
    if peak.device != "cpu":
        scope += " The CUDA context and NCCL's own buffers come on top."
    return Headline(
        _figure(memory, peak),
        f"peak in all on {peak.device}{rank}, {shorten(peak_place(graph, peak), 80)}",
        scope,
        memory.caveat and f"A lower bound: {memory.caveat}.",
        allocator,
    )


def _reserved(graph: Graph, run: Run, memory: RunMemory, device: str, first: int, last: int) -> list[Line]:
    if device not in memory.allocator:
        return []
    curve = [size or 0 for size in reserved_curve(run, device, len(graph.nodes))]
    points: list[tuple[float, int]] = [
        (at, curve[at]) for at in sorted({*thinned(curve, first, last, _MOST_POINTS), last}) if curve[at]
    ]
    return [Line("reserved", "reserved", points)] if points else []


def _steps(run: Run) -> list[Band]:
    bands = []
    for step, group in groupby(run.spans, key=lambda span: "setup" if span.phase == "setup" else span.step):
        spans = list(group)
        if step is not None:
            bands.append(Band(step if isinstance(step, str) else f"step {step}", spans[0].start, spans[-1].stop))
    return bands


def _shown(bands: list[Band], first: int, last: int) -> list[Band]:
    """Returns the bands in sight, or none if they would be too narrow to tell apart."""
    inside = [band for band in bands if band.start <= last and band.stop > first]
    return inside if len(inside) <= _MOST_BANDS else []


def _marks(graph: Graph, findings: list[tuple[str, Finding]]) -> list[Mark]:
    return [
        Mark(at, finding.severity.value, f"{finding.rule}: {shorten(finding.message, 200)}", key)
        for key, finding in findings[:_MOST_MARKS]
        if finding.nodes and (at := graph.index.position.get(finding.nodes[0])) is not None
    ]
