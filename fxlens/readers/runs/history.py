"""Builds a run from an allocator's history: the events of a memory snapshot or of a profiler trace."""

from bisect import bisect_right

from fxlens.model import Graph, Node, Note, NoteKind, Run, Value
from fxlens.model.runs import Allocation, AllocatorReading, Category, FailedRequest, RunSource, Span, StepPhase
from fxlens.model.sizes import format_bytes
from fxlens.readers.runs.sites import Site
from fxlens.wording import counted

_ALLOCATIONS_AFTER_RECOVERY = 10
"""A program that makes this many allocations after a refused one has caught the error and gone on."""


class History:
    """Takes events in their order. Blocks from before the first event may be added whenever they come to light."""

    def __init__(self) -> None:
        self.live: dict[tuple[str, int], Allocation] = {}
        """The blocks that are alive, by device and address."""
        self.notes: list[Note] = []
        self._sites: list[Site] = []
        self._made: list[Allocation] = []
        self._earlier: dict[Site, list[Allocation]] = {}
        self._readings: list[AllocatorReading] = []
        self._refusals: list[tuple[FailedRequest, int]] = []
        """The requests that the allocator refused, each with the number of allocations before it."""

    @property
    def node(self) -> int:
        """The node that is running, or -1 before the first."""
        return len(self._sites) - 1

    def begin(self, site: Site) -> None:
        self._sites.append(site)

    def allocate(self, device: str, address: int, size: int) -> None:
        self.free(device, address)  # The file may lack the free of the block that was there.
        self.live[device, address] = made = Allocation(size, device, self.node, generated=self._sites[-1].generated)
        self._made.append(made)

    def free(self, device: str, address: int) -> bool:
        """Frees a block. Returns False if the history has no block at that address."""
        if (gone := self.live.pop((device, address), None)) is None:
            return False
        gone.freed_before, gone.last_node = len(self._made), len(self._sites) - 1
        return True

    def add_earlier(self, device: str, size: int, site: Site, *, freed_now: bool = False) -> None:
        block = Allocation(size, device, generated=site.generated)
        if freed_now:
            block.freed_before, block.last_node = len(self._made), self.node
        self._earlier.setdefault(site, []).append(block)

    def read_allocator(self, device: str, reserved: int, allocated: int | None = None, peak: int | None = None) -> None:
        self._readings.append(AllocatorReading(self.node, device, reserved, allocated, peak))

    def refuse(self, site: Site, device: str, size: int, device_free: int | None = None) -> None:
        self.begin(site._replace(target=site.target or "out_of_memory"))
        self._refusals.append((FailedRequest(self.node, device, size, device_free), len(self._made)))

    def graph(self, name: str, source: RunSource) -> Graph:
        """Builds the run.

        It starts with an input node for each site of earlier blocks, and ends with the final state.
        """
        failed = self._fatal_refusal()
        earlier = self._earlier or {Site(): []}
        first, sites = len(earlier), [*earlier, *self._sites]
        allocations = []
        for at, blocks in enumerate(earlier.values()):
            for block in blocks:
                block.node = at - first
            allocations += blocks
        before = len(allocations)
        allocations += self._made
        for made in allocations:
            made.node = (made.node or 0) + first
            if made.freed_before is not None and made.last_node is not None:
                made.freed_before, made.last_node = made.freed_before + before, made.last_node + first
        for reading in self._readings:
            reading.node = 0 if reading.node < 0 else reading.node + first
        if failed:
            failed.node += first
        nodes = [_node(at, site, at < first) for at, site in enumerate(sites)]
        spans = _spans(sites, first)
        _categorise(allocations, sites, spans)
        if any(made.category != "other" for made in allocations):
            wording = "The categories are inferred from the phases in which a block was made and freed."
            self.notes.append(Note.of(NoteKind.ASSUMPTION, wording))
        run = Run(source, allocations=allocations, spans=spans, allocator=self._readings, failed_request=failed)
        return Graph(name, "fx", [*nodes, Node("end", "output")], notes=self.notes, run=run)

    def _fatal_refusal(self) -> FailedRequest | None:
        failed = None
        if self._refusals and len(self._made) - self._refusals[-1][1] < _ALLOCATIONS_AFTER_RECOVERY:
            last, count = self._refusals[-1]
            if all(made.bytes < (last.bytes or 0) for made in self._made[count:]):
                failed = self._refusals.pop()[0]
        if self._refusals:
            largest = format_bytes(max(request.bytes or 0 for request, _ in self._refusals))
            requests = counted(len(self._refusals), "request")
            wording = f"The allocator refused {requests} of up to {largest}, and the program went on."
            self.notes.append(Note.of(NoteKind.REMARK, wording, count=len(self._refusals)))
        return failed


def _node(at: int, site: Site, is_earlier: bool) -> Node:
    stem = "earlier" if is_earlier else site.target.partition(".")[2] or site.target or "alloc"
    name = f"{stem}_{at}"
    return Node(
        name,
        "placeholder" if is_earlier else "call_function",
        site.target or stem,
        outputs=[Value(name)],
        module=site.module,
        source=site.source,
        origins=[site.origin] if site.origin else [],
    )


def _spans(sites: list[Site], first: int) -> list[Span]:
    """Divides the nodes into phases. One whose stack names no phase continues the last, unless the step has ended."""
    known = {site.phase for site in sites[first:]} - {None}
    if not known:
        return []
    spans = [Span("setup", 0, first)]
    step = 1
    for at, site in enumerate(sites[first:], first):
        last = spans[-1]
        goes_on = last.phase != "optimizer" and (last.phase != "setup" or "forward" in known or site.makes_weights)
        phase: StepPhase = site.phase or (last.phase if goes_on else "forward")
        if phase == last.phase:
            last.stop = at + 1
        else:
            step += last.phase == "optimizer"
            spans.append(Span(phase, at, at + 1, step))
    return spans


def _categorise(allocations: list[Allocation], sites: list[Site], spans: list[Span]) -> None:
    starts = [span.start for span in spans]
    for made in allocations:
        site = sites[made.node or 0]
        if site.makes_weights:
            made.category = "parameters"
        elif spans:
            born = spans[bisect_right(starts, made.node or 0) - 1]
            died = None if made.last_node is None else spans[bisect_right(starts, made.last_node) - 1]
            is_brief = died is born and born.phase != "setup"
            made.category = "temporaries" if is_brief else _lasting(site, born, died, spans[-1])


def _lasting(site: Site, born: Span, died: Span | None, last: Span) -> Category:
    """Returns the category of a block that outlived the phase in which it was made, or the whole record."""
    if born.phase == "forward":
        return "activations"
    if born is last and born.phase == "backward":
        return "other"  # The record stopped in this backward pass, so the block may be a temporary.
    if site.phase == "optimizer":
        return "optimizer" if died is None or died.step != born.step else "other"
    return "gradients" if site.phase == "backward" else "other"
