"""Happens-before by vector clocks: one for the host, one for each stream, event and process group."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from fxlens.limits import collector_paused
from fxlens.model import Graph
from fxlens.ops import declaration_of
from fxlens.ops.kinds import CONTROL_DEPS, Kind, kind_of, starts_or_awaits_work
from planners.facts import once_per_graph
from planners.facts.aliasing import picked_item, storages
from planners.facts.devices import HOST, device_use, is_non_blocking
from planners.facts.happens_before.clocks import Clock, Clocks
from planners.facts.happens_before.steps import HOST_LANE, Blocks, Lane, Record, Step, Sync, Wait, Work, steps_of
from planners.facts.happens_before.unwrapping import unwrapped
from planners.facts.shared_elements import Overlaps

_FEW_BORROWERS = 16
MOST_COMPARED = 64
"""How many views of a storage are compared among one lane's unordered accesses, the latest first.

It also bounds the number of lanes with such accesses.
"""


class Access(NamedTuple):
    position: int
    lane: Lane
    tick: int
    value: str
    writes: bool


History = tuple[dict[Lane, dict[str, Access]], dict[Lane, dict[str, Access]]]
"""The reads and the writes of a storage, by lane: the latest access through each view, in order."""


class Conflict(NamedTuple):
    """Two accesses to one storage of which neither is known to come first."""

    storage: str
    first: Access
    second: Access


@dataclass
class Ordering:
    graph: Graph
    """The graph with its `control_deps` wrappers opened. Positions and names are those of the original."""
    steps: list[Step] = field(default_factory=list)
    races: list[Conflict] = field(default_factory=list)
    early_reuses: list[Conflict] = field(default_factory=list)
    """The generated code writes a new buffer into the storage of one that another stream may still be using."""
    early_host_reads: list[Conflict] = field(default_factory=list)
    unwaited: list[Conflict] = field(default_factory=list)
    idle_syncs: list[Sync] = field(default_factory=list)
    undecided: list[Conflict] = field(default_factory=list)
    """The conflicts between slices whose offsets are unknown."""
    capped: dict[str, None] = field(default_factory=dict)
    """The storages that have more unordered views than `MOST_COMPARED`."""
    held_until: dict[str, int] = field(default_factory=dict)
    """By storage: the wait until which a collective or another stream keeps it from being reused."""

    @property
    def knows_streams(self) -> bool:
        """A scheduler graph keeps its syncs, but not their arguments or the streams of its kernels."""
        return self.graph.kind == "fx"


@once_per_graph
def ordering_of(graph: Graph) -> Ordering | None:
    """Works out which accesses are ordered, or returns None if nothing in the graph runs concurrently."""
    return _Walk(graph).run() if _is_concurrent(graph) else None


def _is_concurrent(graph: Graph) -> bool:
    use = device_use(graph)
    return (
        any(starts_or_awaits_work(target) or target == CONTROL_DEPS for target in use.targets)
        or any(node.stream for node in graph.nodes)
        or (len(use.recorded) > 1 and any(_may_write_the_host_late(graph)))
    )


def _may_write_the_host_late(graph: Graph) -> Iterator[bool]:
    """Yields whether host tensors may be written asynchronously.

    With one stream nothing else can go wrong, and many GPU graphs have a few host tensors that are safe.
    """
    use, index = device_use(graph), graph.index
    on_host = {
        name
        for name, value in index.values.items()
        if value.device == HOST or any(item.device == HOST for item in value.items)
    }
    # A tuple's devices may show only on its parts.
    parts = (graph.nodes[index.producer[name]] for name in on_host if name in index.producer)
    on_host.update([node.reads[0].value for node in parts if picked_item(node) is not None and node.reads])
    for node in graph.nodes:
        if node.op.startswith("call_") and (node.name in on_host or any(edge.value in on_host for edge in node.reads)):
            yield is_non_blocking(node) or use.effect(node) is None or bool(declaration_of(node, graph.declarations))


def _lanes_in(step: Step) -> Iterator[Lane]:
    """Yields the lanes that may need a clock of their own for a step."""
    if isinstance(step, Sync):
        yield from (step.waiter, step.awaited or HOST_LANE)
    else:
        yield from (step.lane, step.group or HOST_LANE) if isinstance(step, Work) else (step.lane,)


def _forget_overwritten(history: History, part: str, write: Access, clock: Clock) -> None:
    """Drops the accesses to a view that come before a write to it. What races with them races with the write too."""
    for by_lane in history:
        done, kept = [], 0
        for lane, latest in reversed(by_lane.items()):
            if lane != write.lane and (earlier := latest.get(part)) and earlier.tick <= clock.of(lane):
                done.append(lane)
            elif (kept := kept + 1) > MOST_COMPARED:
                break
        for lane in done:
            del by_lane[lane][part]
            if not by_lane[lane]:
                del by_lane[lane]


class _Walk:
    def __init__(self, graph: Graph) -> None:
        # A copy in either case, so that the cached result does not keep its own key alive.
        self._graph = unwrapped(graph)
        with collector_paused():
            self._found = Ordering(self._graph, list(steps_of(self._graph)))
        self._storages = storages(self._graph)
        self._devices = device_use(self._graph).of
        self._overlaps = Overlaps(self._graph)
        self._maker = Clocks(len({lane for step in self._found.steps for lane in _lanes_in(step)}) + 2)
        self._host = self._maker.new(HOST_LANE, 0)
        self._clocks: dict[Lane, Clock] = {HOST_LANE: self._host}
        self._active: dict[Lane, None] = {}
        """The lanes that may have moved on since the host last waited for all."""
        self._history: dict[str, History] = {}
        self._pending: dict[str, list[tuple[Access, Clock, list[str]]]] = {}
        """By storage: the collectives that write it, each with its clock and the storages that it reads."""
        self._home: dict[str, Lane] = {}
        self._lent: dict[Lane, dict[Lane, dict[str, int]]] = {}
        """The storages that one stream made and another uses, with the tick of that use.

        The first key is the stream that made them, or the host for all streams. The second is the one that uses them.
        """
        self._released: dict[Lane, Clock] = {}
        """Each lane's clock when it last released storages."""
        self._reuses = {step.name: step.uses[0] for step in graph.wrapper if step.action == "reuse"}
        self._reported: set[tuple[object, ...]] = set()

    @collector_paused()
    def run(self) -> Ordering:
        # A device sync covers the caller's work on streams that the graph names only later.
        for step in self._found.steps:
            for lane in (step.waiter, step.awaited) if isinstance(step, Sync) else (step.lane,):
                if lane and lane.startswith("stream"):
                    self._clock(lane)
        for step in self._found.steps:
            match step:
                case Work():
                    self._work(step)
                case Record():
                    self._clocks[step.event] = self._launching(step.lane).copy()
                case Sync():
                    self._sync(step)
                case Wait():
                    self._wait(step)
        return self._found

    def _clock(self, lane: Lane) -> Clock:
        """Returns a lane's vector clock.

        A stream, and an event that the graph has not recorded, start with the caller's work on them.
        """
        if lane not in self._clocks:
            self._clocks[lane] = self._maker.new(lane, 1)
        self._active[lane] = None
        return self._clocks[lane]

    def _launching(self, lane: Lane) -> Clock:
        clock = self._clock(lane)
        clock.join(self._host)
        return clock

    def _work(self, work: Work) -> None:
        for value in work.host_reads:
            self._access(Access(work.position, HOST_LANE, 0, value, False), self._host)
        clock = self._launching(work.lane)
        if work.lane != HOST_LANE:
            clock.tick += 1
        tick = clock.tick
        for value in work.reads:
            self._access(Access(work.position, work.lane, tick, value, False), clock)
        if work.group:
            self._start_collective(work, work.group, clock)
        else:
            for value in work.writes:
                self._access(Access(work.position, work.lane, tick, value, True), clock)
        if work.blocks is not Blocks.NO and work.lane != HOST_LANE:
            self._host.join(clock)
            self._release(work.position, HOST_LANE)
            clock.tick += work.blocks is Blocks.PERHAPS

    def _start_collective(self, work: Work, group: Lane, launching: Clock) -> None:
        clock = self._clock(group)
        clock.join(launching)
        clock.tick += 1
        # These two work on a copy of their input, which is then free at once.
        op = kind_of(self._graph.nodes[work.position].target)
        copies = op.collective in ("all-reduce", "broadcast")
        inputs = [] if copies else [storage for value in work.reads for storage in self._held(value)]
        writes = [Access(work.position, group, clock.tick, value, True) for value in work.writes]
        if op.kind in (Kind.POINT_TO_POINT, Kind.TRANSFER):  # It reads its source until the wait.
            for value in (value for value in work.reads if value not in work.writes):
                self._access(Access(work.position, group, clock.tick, value, False), clock)
        for access in writes:
            self._access(access, clock)
        for access in writes:
            for storage in self._held(access.value):
                self._pending.setdefault(storage, []).append((access, clock.copy(), inputs))

    def _sync(self, sync: Sync) -> None:
        clock = self._launching(sync.waiter)
        if sync.awaited:
            gained = [clock.join(self._clock(sync.awaited))]
        else:
            self._clock("stream 0")
            lanes = self._active if sync.waiter == HOST_LANE else self._clocks
            gained = [clock.join(self._clocks[lane]) for lane in lanes if not lane.startswith("event")]
            if sync.waiter == HOST_LANE:
                self._active.clear()
        if any(gained):
            self._release(sync.position, sync.waiter)
        elif sync.explicit:
            self._found.idle_syncs.append(sync)

    def _wait(self, wait: Wait) -> None:
        clock = self._launching(wait.lane)
        for storage in (storage for value in wait.values for storage in self._held(value)):
            for _, done, inputs in self._pending.pop(storage, ()):
                clock.join(done)
                self._found.held_until.update(dict.fromkeys(inputs, wait.position))

    def _release(self, position: int, waiter: Lane) -> None:
        """Releases the storages that a wait makes safe.

        A storage can be reused once the lane that made it is known to come after its use on another.
        """
        if not (borrowers := self._lent.get(waiter)):
            return
        clock = self._clocks[waiter]
        users = list(borrowers) if len(borrowers) <= _FEW_BORROWERS else clock.ahead_of(self._released.get(waiter))
        for user in users:
            lent, done = borrowers.get(user, {}), clock.of(user)
            while lent and lent[storage := next(iter(lent))] <= done:
                self._found.held_until[storage] = position
                for holder in (self._home[storage], HOST_LANE):
                    del self._lent[holder][user][storage]
        self._released[waiter] = clock.copy()

    def _held(self, value: str) -> list[str]:
        parts = self._storages.parts.get(value)
        return [self._storages.of.get(value, value)] if parts is None else list(parts.values())

    def _part(self, access: Access) -> str:
        return self._overlaps.part_touched(self._graph.nodes[access.position], access.value)

    def _access(self, access: Access, clock: Clock) -> None:
        lane = access.lane
        for storage in self._held(access.value):
            history = self._history.get(storage)
            if history is None:
                history = self._history[storage] = {}, {}
                if storage in self._reuses and lane.startswith("stream"):
                    self._check_reuse(storage, access, clock)
                if access.writes and storage == access.value and lane.startswith("stream"):
                    self._home[storage] = lane
            elif storage in self._pending and self._meets_collective(storage, access):
                continue
            elif (access.writes and history[False]) or len(history[True]) > (lane in history[True]):
                self._compare(storage, history, access, clock)
            if lane == HOST_LANE:  # Whatever is launched later comes after it.
                continue
            part = self._part(access)
            if access.writes and (history[False] or history[True]) and lane.startswith("stream"):
                _forget_overwritten(history, part, access, clock)
            latest = history[access.writes][lane] = history[access.writes].pop(lane, {})
            latest.pop(part, None)
            latest[part] = access
            if (home := self._home.get(storage, lane)) != lane and lane.startswith("stream"):
                for holder in (home, HOST_LANE):
                    lent = self._lent.setdefault(holder, {}).setdefault(lane, {})
                    lent.pop(storage, None)
                    lent[storage] = access.tick

    def _check_reuse(self, storage: str, access: Access, clock: Clock) -> None:
        old = storage
        for _ in self._reuses:  # A buffer that only passes the storage on has no access of its own.
            old = self._storages.of.get(self._reuses[old], self._reuses[old])
            if old in self._history or old not in self._reuses:
                break
        unordered = self._unordered(old, self._history.get(old, ({}, {})), access._replace(writes=True), clock)
        if earlier := max((one for one in unordered if one.lane.startswith("stream")), default=None):
            self._found.early_reuses.append(Conflict(old, earlier, access))

    def _meets_collective(self, storage: str, access: Access) -> bool:
        for started, _, _ in self._pending[storage][-MOST_COMPARED:]:
            if started.position != access.position and self._overlaps.between(started.value, self._part(access)):
                self._report(self._found.unwaited, Conflict(storage, started, access), (started.position,))
                return True
        if len(self._pending[storage]) > MOST_COMPARED:
            self._found.capped[storage] = None
        return False

    def _compare(self, storage: str, history: History, access: Access, clock: Clock) -> None:
        on_host = access.lane == HOST_LANE
        if on_host and (access.writes or self._devices.get(access.value) != HOST):
            return
        for earlier in sorted(self._unordered(storage, history, access, clock), reverse=True):
            if storage in self._pending and not earlier.lane.startswith("stream"):
                continue
            conflict = Conflict(storage, earlier, access)
            if (overlap := self._overlaps.between(self._part(earlier), self._part(access))) is None:
                self._report(self._found.undecided, conflict, (storage,))
            elif overlap:
                found = self._found.early_host_reads if on_host else self._found.races
                self._report(
                    found, conflict, (earlier.position,) if on_host else (storage, earlier.position, access.lane)
                )
                return

    def _unordered(self, storage: str, history: History, access: Access, clock: Clock) -> Iterator[Access]:
        for by_lane in history if access.writes else history[1:]:
            lanes = (
                (latest, done)
                for lane, latest in reversed(by_lane.items())
                if lane != access.lane and next(reversed(latest.values())).tick > (done := clock.of(lane))
            )
            for latest, done in islice(lanes, MOST_COMPARED):
                for count, earlier in enumerate(reversed(latest.values())):
                    if earlier.tick <= done:
                        break
                    if count == MOST_COMPARED:
                        self._found.capped[storage] = None
                        break
                    if earlier.position != access.position:
                        yield earlier
            if next(lanes, None):
                self._found.capped[storage] = None

    def _report(self, found: list[Conflict], conflict: Conflict, fault: tuple[object, ...]) -> None:
        """Records a conflict.

        Later accesses that suffer from the same `fault` add no finding, and two nodes conflict only once.
        """
        keys = {(id(found), *fault), (id(found), "nodes", conflict.first.position, conflict.second.position)}
        if self._reported.isdisjoint(keys):
            found.append(conflict)
        self._reported |= keys
