"""The memory pass's result for a run, with what its figures cover and how they were got."""

from collections.abc import Sequence

from msgspec import Struct

from fxlens.limits import collector_paused
from fxlens.model import Graph, Run, SourceLine
from fxlens.model.notes import typed
from fxlens.model.runs import Allocation, FailedRequest, Span
from fxlens.model.swaps import SwapKind
from fxlens.wording import counted
from planners.memory.runs import usage
from planners.memory.runs.holders import Holder, by_line, by_module
from planners.memory.runs.usage import Curve, Peak

_METHODS = {
    "steps": "measured as the tensor storage alive, without kernel scratch",
    "memory_snapshot": "replayed from the allocator's snapshot, in requested bytes",
    "profiler_trace": "replayed from the profiler's memory events",
}
"""By the source of a run. The source that says most about memory is first."""


class AllocatorFigures(Struct):
    """The highest that a device's caching allocator reported of itself."""

    reserved: int
    allocated: int | None


class RunMemory(Struct):
    peaks: list[Peak]
    """One for each device, the fullest first. For a fake run, the GPU is first."""
    curves: dict[str, Curve]
    allocator: dict[str, AllocatorFigures]
    lines: list[Holder[SourceLine]]
    modules: list[Holder[str]]
    """`lines` and `modules` each add up to the bytes at `peak`."""
    covers: str
    """The stretch of the program, such as `the start and 2 steps`."""
    method: str
    caveat: str | None
    """Why the job's own peak may be higher than this one, as a clause."""

    @property
    def peak(self) -> Peak:
        return self.peaks[0]

    @property
    def accelerator_peak(self) -> Peak:
        """The peak to hold against a card: the host's counts only where the run used no other device."""
        return next((peak for peak in self.peaks if peak.device != "cpu"), self.peak)


@collector_paused()
def run_memory(graph: Graph) -> RunMemory | None:
    """Returns None for a graph that is no run, and for a run that has no sizes."""
    run = graph.run
    if run is None or not run.allocations:
        return None
    peaks = usage.peaks(run.allocations)
    if run.is_fake:  # Its purpose is the GPU's peak, and building the model before sharding can make the host's higher.
        peaks.sort(key=lambda peak: peak.device == "cpu")
    alive = usage.alive_at_moment(run.allocations, peaks[0].moment, peaks[0].device)
    return RunMemory(
        peaks,
        usage.curves(run.allocations, len(graph.nodes)),
        _allocator_figures(run),
        by_line(graph, alive),
        by_module(graph, alive),
        _covers(graph, run),
        _method(run, peaks),
        _caveat(graph, run, peaks[0].device),
    )


def alive_at(graph: Graph, memory: RunMemory, node: int, device: str | None = None) -> list[Allocation]:
    """What is alive at a node on a device, by default the fullest. It adds up to the curve there."""
    device = device or memory.peak.device
    return usage.alive_at_node(graph.run.allocations if graph.run else [], memory.curves[device], node, device)


def alive_at_failure(run: Run, failed: FailedRequest) -> list[Allocation]:
    """What the device held when the request was refused, which ends the node that made it."""
    return [
        made
        for made in run.allocations
        if made.device == failed.device
        and (made.node is None or made.node <= failed.node)
        and (made.last_node is None or made.last_node >= failed.node)
    ]


def reserved_curve(run: Run, device: str, node_count: int) -> list[int | None]:
    """What the allocator had reserved at each node; None before its first reading."""
    curve: list[int | None] = []
    level = None
    for reading in run.allocator:
        if reading.device == device:
            curve += [level] * (reading.node - len(curve))
            level = reading.reserved
    return curve + [level] * (node_count - len(curve))


def span_at(run: Run, node: int | None) -> Span | None:
    return next((span for span in run.spans if node is not None and span.start <= node < span.stop), None)


def span_in_words(span: Span) -> str:
    """Such as `backward of step 2`."""
    phase = "the optimizer" if span.phase == "optimizer" else span.phase
    return f"{phase} of step {span.step}" if span.step and span.phase != "setup" else phase


def leading_runs(graphs: Sequence[Graph], memories: Sequence[RunMemory | None]) -> dict[int | None, int]:
    """For each rank with sizes, the position of the run to report: the fullest one from the best source."""
    sources = list(_METHODS)
    candidates = [
        (sources.index(graph.run.source) if graph.run.source in sources else len(sources), -memory.peak.bytes, at)
        for at, (graph, memory) in enumerate(zip(graphs, memories, strict=True))
        if graph.run and memory
    ]
    found: dict[int | None, int] = {}
    for *_, at in sorted(candidates):
        found.setdefault(graphs[at].rank, at)
    return dict(sorted(found.items(), key=lambda entry: entry[1]))


def _allocator_figures(run: Run) -> dict[str, AllocatorFigures]:
    found: dict[str, AllocatorFigures] = {}
    for reading in run.allocator:
        figures = found.setdefault(reading.device, AllocatorFigures(0, None))
        figures.reserved = max(figures.reserved, reading.reserved)
        if (allocated := reading.peak_allocated or reading.allocated) is not None:
            figures.allocated = max(figures.allocated or 0, allocated)
    return found


def finished_steps(run: Run) -> int:
    return len({span.step for span in run.spans if span.phase == "optimizer"})


def _method(run: Run, peaks: Sequence[Peak]) -> str:
    if run.counts_cpu_scratch and all(peak.device == "cpu" for peak in peaks):
        return "measured as tensor storage and the main kernels' scratch"
    if not run.is_fake:
        return _METHODS.get(run.source, "replayed from the file's allocations")
    method = "predicted from a run on fake tensors"
    if (run.world_size or 1) > 1:
        method += f", as one rank of {run.world_size:,}"
    kinds = {swap.kind for swap in run.swaps}
    if SwapKind.MATH_ATTENTION in kinds:
        method += ", and maybe far too high because attention took the math path"
    return method + (", with sizes that were guessed" if SwapKind.SHAPE in kinds else "")


def _covers(graph: Graph, run: Run) -> str:
    if run.source == "memory_snapshot" and all(node.op in ("placeholder", "output") for node in graph.nodes):
        return "only the moment of the snapshot"
    steps = finished_steps(run)
    if run.source == "steps":
        return f"the start and {counted(steps, 'whole step')}" if steps else "the program, with no optimizer step"
    stretch = "the recorded history" if run.source == "memory_snapshot" else "the profiled stretch"
    return f"{stretch}, with {counted(steps, 'optimizer step')}" if steps else stretch


def _caveat(graph: Graph, run: Run, device: str) -> str | None:
    if run.failed_request:
        return "the job ran out of memory before it reached its own peak"
    if any(note.kind.can_hide_fault for note in typed(graph.notes)):
        return "part of the run is missing from the file"
    if any(swap.kind is SwapKind.PIPELINE for swap in run.swaps):
        return "the other ranks' stages of the pipeline were not sized"
    if run.source == "profiler_trace" and device == "cpu":
        return "the profiler does not see host memory that was allocated before it started"
    if finished_steps(run) == 1 and _state_is_new(run):
        return "the optimizer made its state only at the end of the only recorded step, so record two"
    return None


def _state_is_new(run: Run) -> bool:
    """Whether the step made the optimizer's state, rather than replacing state that was there before."""
    setup = max((span.stop for span in run.spans if span.phase == "setup"), default=0)
    start = min(span.start for span in run.spans if span.phase == "optimizer")
    state = sum(made.bytes for made in run.allocations if made.category == "optimizer" and (made.node or 0) >= start)
    # What is freed after the last allocation, as the model is when `main` returns, made room for nothing.
    freed = (made for made in run.allocations if (made.freed_before or 0) < len(run.allocations))
    replaced = sum(made.bytes for made in freed if (made.node or 0) < setup <= start <= (made.last_node or 0))
    return state > 2 * replaced
