"""The Chrome trace of `torch.profiler`, with the memory events of `profile_memory=True`."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import msgspec
from msgspec import Struct, field

from fxlens import limits
from fxlens.errors import Unreadable
from fxlens.model import Graph, Note, NoteKind
from fxlens.model.identity import rank_in_name
from fxlens.ops.kinds import is_distributed, is_eager_distributed
from fxlens.readers.protocol import reader
from fxlens.readers.runs.history import History
from fxlens.readers.runs.sites import Frame, Site, site_of
from fxlens.readers.source import Source
from fxlens.readers.text.passages import tidied

_START = re.compile(rb'\W{0,3}\s*(?:```\w*\s*)?\{.*"(?:traceEvents|deviceProperties)"\s*:', re.DOTALL)
_FUNCTION = re.compile(r"(.+)\((\d{1,9})\): (\S+)")
_OPERATOR = re.compile(r"\w+::\w+")
_DEVICE_TYPES = {0: "cpu", 1: "cuda", 6: "hip", 12: "xpu", 13: "mps", 15: "hpu", 19: "mtia"}
_SPANS = ("cpu_op", "user_annotation", "python_function")
_MEMORY_EVENTS = ("[memory]", "[OutOfMemory]")
_WITHOUT_MEMORY = "this profiler trace has no memory events. Profile with profile_memory=True and with_stack=True."


class _Arguments(Struct, gc=False, frozen=True):
    size: int = field(default=0, name="Bytes")
    address: int = field(default=0, name="Addr")
    allocated: int = field(default=0, name="Total Allocated")
    reserved: int = field(default=0, name="Total Reserved")
    device_type: int = field(default=0, name="Device Type")
    device_index: int = field(default=-1, name="Device Id")
    sequence: int | None = field(default=None, name="Sequence number")


class _Event(Struct, gc=False):
    name: str = ""
    cat: str = ""
    tid: int | str = 0
    ts: float = 0.0
    dur: float = 0.0
    args: _Arguments = _Arguments()


class _Job(Struct):
    rank: int | None = None
    world_size: int | None = None


class _Trace(Struct, rename="camel"):
    trace_events: list[_Event]
    distributed_info: _Job | None = None


class _Scope(NamedTuple):
    """An open span, with all that it and the spans around it say."""

    end: float
    site: Site
    op: _Event | None = None
    """The outermost operator."""


def recognises(source: Source) -> bool:
    return _START.match(source.head.replace(b"\0", b"")) is not None


@reader(recognises, order=25, without_graph=_WITHOUT_MEMORY)
def read(source: Source) -> Iterator[Graph]:
    with limits.collector_paused():
        try:
            trace = msgspec.json.decode(tidied(source.decoded), type=_Trace, strict=False)
        except msgspec.DecodeError as error:
            raise Unreadable(source.name, f"this profiler trace is damaged or cut off: {error}.") from error
        memory_events = sum(event.name in _MEMORY_EVENTS for event in trace.trace_events)
        if not memory_events:
            return
        limits.NODES.check(source.name, memory_events / 2)
        graph = _Replay().graph(trace.trace_events)
    job = trace.distributed_info or _Job()
    graph.rank = rank_in_name(source.name) if job.rank is None else job.rank
    assert graph.run is not None
    graph.run.world_size = job.world_size
    yield graph


class _Replay:
    """Gives a node to each outermost operator that allocates or communicates."""

    def __init__(self) -> None:
        self._history = History()
        self._running: _Event | None = None
        self._forward: dict[int, Site] = {}
        """The site of each forward op, by the autograd sequence number that its backward op shares."""
        self._unexplained: dict[str, int] = {}
        """The bytes on each device that were allocated before the profile began, and have not been freed since."""
        self._reserved: dict[str, int] = {}
        self._highest: Counter[str] = Counter()

    def graph(self, events: list[_Event]) -> Graph:
        history = self._history
        wanted = [event for event in events if event.cat in _SPANS or event.name in _MEMORY_EVENTS]
        steps = (event for event in wanted if event.cat == "user_annotation" and _is_step(event))
        wanted += [_Event("Optimizer.step", "step_end", ts=step.ts + step.dur) for step in list(steps)]
        threads: dict[int | str, list[_Scope]] = defaultdict(lambda: [_Scope(float("inf"), Site())])
        for event in sorted(wanted, key=lambda event: (event.ts, -event.dur)):
            scopes = threads[event.tid]
            while scopes[-1].end < event.ts or (event.dur and scopes[-1].end == event.ts):
                scopes.pop()
            if event.cat == "step_end":
                history.begin(Site(event.name, phase="optimizer"))
            elif event.cat in _SPANS:
                scopes.append(self._enter(event, scopes[-1]))
            else:
                self._memory(event, scopes[-1])
        for device, size in self._unexplained.items():
            if size > 0:
                history.add_earlier(device, size, Site())
        if any(event.cat == "python_function" for event in wanted):
            wording = "The profiler records the line at which a function begins, not the line that allocates."
        else:
            wording = "The trace has no source lines or modules. Profile with with_stack=True for those."
        history.notes.append(Note.of(NoteKind.REMARK, wording))
        return history.graph("profiler trace", "profiler_trace")

    def _enter(self, event: _Event, outer: _Scope) -> _Scope:
        site, op, name = outer.site, outer.op, event.name
        if name.startswith("nn.Module: "):
            own = name.removeprefix("nn.Module: ")
            is_recomputed = site.phase == "backward"
            module = f"{site.module}.{own}" if site.module and not is_recomputed else own
            site = site._replace(module=module, phase="backward" if is_recomputed else "forward")
        elif event.cat == "python_function":
            if function := _FUNCTION.fullmatch(name):
                site = _inside(site, Frame(function[1], int(function[2]), function[3]))
        elif _is_step(event):
            site = site._replace(phase="optimizer")
        elif name.startswith("autograd::engine::evaluate_function"):
            forward = self._forward.get(-1 if event.args.sequence is None else event.args.sequence, site)
            site = Site(source=forward.source, phase="backward", module=forward.module)
        elif event.cat == "cpu_op":
            if event.args.sequence is not None and site.phase != "backward":
                self._forward[event.args.sequence] = site
            if _OPERATOR.fullmatch(name):
                target = name.replace("::", ".")
                if op is None:
                    site, op = site._replace(target=target), event
                # A functional collective issues one of c10d inside it, and is counted by that.
                if is_eager_distributed(target):
                    self._history.begin(site._replace(target=target))
                    self._running = op
        return _Scope(event.ts + event.dur, site, op)

    def _memory(self, event: _Event, scope: _Scope) -> None:
        history, facts, site = self._history, event.args, scope.site
        device = _DEVICE_TYPES.get(facts.device_type, f"device{facts.device_type}")
        device += f":{facts.device_index}" if facts.device_index >= 0 else ""
        if is_distributed(site.target):
            site = site._replace(target="")  # What it allocates must not count as one more collective.
        if event.name == "[OutOfMemory]":
            self._unexplained.setdefault(device, facts.allocated)
            history.refuse(site, device, abs(facts.size))
            history.read_allocator(device, facts.reserved, facts.allocated)
            return
        self._unexplained.setdefault(device, facts.allocated - facts.size)
        if facts.size > 0:
            if scope.op is None or scope.op is not self._running:
                history.begin(site)
                self._running = scope.op
            history.allocate(device, facts.address, facts.size)
        elif facts.size and not history.free(device, facts.address):
            history.add_earlier(device, -facts.size, Site(), freed_now=True)
            self._unexplained[device] += facts.size
        if facts.reserved != self._reserved.get(device, 0) or (
            facts.reserved and facts.allocated > self._highest[device]
        ):
            self._reserved[device], self._highest[device] = facts.reserved, max(self._highest[device], facts.allocated)
            history.read_allocator(device, facts.reserved, peak=self._highest[device])


def _is_step(event: _Event) -> bool:
    return event.name.startswith("Optimizer.step#")


def _inside(outer: Site, frame: Frame) -> Site:
    """Returns the site inside one more Python call."""
    own = site_of([frame])
    around = [Frame(outer.source.file, outer.source.line or 0, outer.source.function or "")] if outer.source else []
    return outer._replace(
        source=site_of([frame, *around]).source if own.source else outer.source,
        phase=outer.phase if outer.phase == "backward" else own.phase or outer.phase,
        makes_weights=(outer.makes_weights or own.makes_weights) and not outer.phase,
    )
