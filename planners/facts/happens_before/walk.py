"""Happens-before by vector clocks: one for the host, one for each stream, event and process group."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from fxlens.limits import collector_paused
from fxlens.model import Graph
from fxlens.ops import declaration_of
from fxlens.ops.kinds import CONTROL_DEPS, Kind, kind_of, starts_or_awaits_work
from planners.facts import once_per_graph
from planners.facts.aliasing import picked_item, storages
from planners.facts.devices import HOST, device_use, is_non_blocking
from planners.facts.happens_before.steps import HOST_LANE, Blocks, Lane, Record, Step, Sync, Wait, Work, steps_of
from planners.facts.happens_before.unwrapping import unwrapped
from planners.facts.shared_elements import Overlaps

Clock = dict[Lane, int]
MOST_COMPARED = 64
"""Of one lane's unordered accesses to a storage, how many different views are compared, the latest first."""


class Access(NamedTuple):
    position: int
    lane: Lane
    tick: int
    value: str
    writes: bool


class Clash(NamedTuple):
    """Two accesses to one storage of which neither is known to come first."""

    storage: str
    first: Access
    second: Access


@dataclass
class Ordering:
    graph: Graph
    """With its wrappers opened; positions and names are the original's."""
    steps: list[Step] = field(default_factory=list)
    races: list[Clash] = field(default_factory=list)
    early_reuses: list[Clash] = field(default_factory=list)
    """The generated code writes a new buffer into the storage of one that another stream may still be using."""
    early_host_reads: list[Clash] = field(default_factory=list)
    unwaited: list[Clash] = field(default_factory=list)
    idle_syncs: list[Sync] = field(default_factory=list)
    undecided: list[Clash] = field(default_factory=list)
    """Between slices whose places are unknown."""
    capped: dict[str, None] = field(default_factory=dict)
    """The storages that have more unordered views than `MOST_COMPARED`."""
    held_until: dict[str, int] = field(default_factory=dict)
    """By storage: the wait until which a collective or another stream keeps it from being reused."""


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


def _join(clock: Clock, other: Clock) -> bool:
    """Merges `other` into `clock`, and returns whether `clock` gained anything."""
    gained = False
    for lane, tick in other.items():
        if clock.get(lane, 0) < tick:
            clock[lane], gained = tick, True
    return gained


class _Walk:
    def __init__(self, graph: Graph) -> None:
        # A copy in either case, so that the cached result does not keep its own key alive.
        self._graph = unwrapped(graph)
        self._found = Ordering(self._graph)
        self._storages = storages(self._graph)
        self._devices = device_use(self._graph).of
        self._overlaps = Overlaps(self._graph)
        self._host: Clock = {}
        self._clocks: dict[Lane, Clock] = {HOST_LANE: self._host}
        self._history: dict[str, dict[tuple[Lane, bool], dict[str, Access]]] = {}
        """By storage, then by lane and kind of access: the latest access through each view, in order."""
        self._pending: dict[str, list[tuple[Access, Clock, list[str]]]] = {}
        """By storage: the collectives that write it, each with its clock and the storages that it reads."""
        self._home: dict[str, Lane] = {}
        self._lent: dict[tuple[Lane, Lane], dict[str, int]] = {}
        """By the lane that made them and another that uses them: storages, with the tick of that use."""
        self._reuses = {step.name: step.uses[0] for step in graph.wrapper if step.action == "reuse"}
        self._reported: set[tuple[object, ...]] = set()

    @collector_paused()
    def run(self) -> Ordering:
        self._found.steps = list(steps_of(self._graph))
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
                    self._clocks[step.event] = dict(self._launching(step.lane))
                case Sync():
                    self._sync(step)
                case Wait():
                    self._wait(step)
        return self._found

    def _clock(self, lane: Lane) -> Clock:
        """Returns a lane's vector clock.

        A stream, and an event that the graph has not recorded, start with the caller's work on them.
        """
        return self._clocks[lane] if lane in self._clocks else self._clocks.setdefault(lane, {lane: 1})

    def _launching(self, lane: Lane) -> Clock:
        clock = self._clock(lane)
        _join(clock, self._host)
        return clock

    def _work(self, work: Work) -> None:
        for value in work.host_reads:
            self._access(Access(work.position, HOST_LANE, 0, value, False), self._host)
        clock = self._launching(work.lane)
        if work.lane != HOST_LANE:
            clock[work.lane] += 1
        tick = clock.get(work.lane, 0)
        for value in work.reads:
            self._access(Access(work.position, work.lane, tick, value, False), clock)
        if work.group:
            self._start_collective(work, work.group, clock)
        else:
            for value in work.writes:
                self._access(Access(work.position, work.lane, tick, value, True), clock)
        if work.blocks is not Blocks.NO and work.lane != HOST_LANE:
            _join(self._host, clock)
            self._release(work.position, HOST_LANE)
            clock[work.lane] += work.blocks is Blocks.PERHAPS

    def _start_collective(self, work: Work, group: Lane, launching: Clock) -> None:
        clock = self._clock(group)
        _join(clock, launching)
        clock[group] += 1
        # These two work on a copy of their input, which is then free at once.
        op = kind_of(self._graph.nodes[work.position].target)
        copies = op.collective in ("all-reduce", "broadcast")
        inputs = [] if copies else [storage for value in work.reads for storage in self._held(value)]
        writes = [Access(work.position, group, clock[group], value, True) for value in work.writes]
        if op.kind in (Kind.POINT_TO_POINT, Kind.TRANSFER):  # It reads its source until the wait.
            for value in (value for value in work.reads if value not in work.writes):
                self._access(Access(work.position, group, clock[group], value, False), clock)
        for access in writes:
            self._access(access, clock)
        for access in writes:
            for storage in self._held(access.value):
                self._pending.setdefault(storage, []).append((access, dict(clock), inputs))

    def _sync(self, sync: Sync) -> None:
        clock = self._launching(sync.waiter)
        lanes = [sync.awaited] if sync.awaited else [lane for lane in self._clocks if not lane.startswith("event")]
        gained = [_join(clock, self._clock(lane)) for lane in lanes]
        if sync.awaited is None:
            gained.append(_join(clock, self._clock("stream 0")))
        if any(gained):
            self._release(sync.position, sync.waiter)
        elif sync.explicit:
            self._found.idle_syncs.append(sync)

    def _wait(self, wait: Wait) -> None:
        clock = self._launching(wait.lane)
        for storage in (storage for value in wait.values for storage in self._held(value)):
            for _, done, inputs in self._pending.pop(storage, ()):
                _join(clock, done)
                self._found.held_until.update(dict.fromkeys(inputs, wait.position))

    def _release(self, position: int, waiter: Lane) -> None:
        """Releases the storages that a wait makes safe.

        A storage can be reused once the lane that made it is known to come after its use on another.
        """
        clock = self._clocks[waiter]
        for (home, user), lent in self._lent.items():
            while waiter in (home, HOST_LANE) and lent and next(iter(lent.values())) <= clock.get(user, 0):
                storage = next(iter(lent))
                del lent[storage]
                self._found.held_until[storage] = position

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
                history = self._history[storage] = {}
                if storage in self._reuses and lane.startswith("stream"):
                    self._check_reuse(storage, access, clock)
                if access.writes and storage == access.value and lane.startswith("stream"):
                    self._home[storage] = lane
            elif storage in self._pending and self._meets_collective(storage, access):
                continue
            elif len(history) > 1 or (lane, True) not in history:
                self._compare(storage, history, access, clock)
            if lane == HOST_LANE:  # Whatever is launched later comes after it.
                continue
            latest = history.setdefault((lane, access.writes), {})
            latest.pop(part := self._part(access), None)
            latest[part] = access
            if (home := self._home.get(storage, lane)) != lane and lane.startswith("stream"):
                lent = self._lent.setdefault((home, lane), {})
                lent.pop(storage, None)
                lent[storage] = access.tick

    def _check_reuse(self, storage: str, access: Access, clock: Clock) -> None:
        old = storage
        for _ in self._reuses:  # A buffer that only passes the storage on has no access of its own.
            old = self._storages.of.get(self._reuses[old], self._reuses[old])
            if old in self._history or old not in self._reuses:
                break
        unordered = self._unordered(old, self._history.get(old, {}), access._replace(writes=True), clock)
        if earlier := max((one for one in unordered if one.lane.startswith("stream")), default=None):
            self._found.early_reuses.append(Clash(old, earlier, access))

    def _meets_collective(self, storage: str, access: Access) -> bool:
        for started, _, _ in self._pending[storage][-MOST_COMPARED:]:
            if started.position != access.position and self._overlaps.between(started.value, self._part(access)):
                self._report(self._found.unwaited, Clash(storage, started, access), (started.position,))
                return True
        if len(self._pending[storage]) > MOST_COMPARED:
            self._found.capped[storage] = None
        return False

    def _compare(
        self, storage: str, history: dict[tuple[Lane, bool], dict[str, Access]], access: Access, clock: Clock
    ) -> None:
        on_host = access.lane == HOST_LANE
        if on_host and (access.writes or self._devices.get(access.value) != HOST):
            return
        for earlier in sorted(self._unordered(storage, history, access, clock), reverse=True):
            if storage in self._pending and not earlier.lane.startswith("stream"):
                continue
            clash = Clash(storage, earlier, access)
            if (overlap := self._overlaps.between(self._part(earlier), self._part(access))) is None:
                self._report(self._found.undecided, clash, (storage,))
            elif overlap:
                found = self._found.early_host_reads if on_host else self._found.races
                self._report(found, clash, (earlier.position,) if on_host else (storage, earlier.position, access.lane))
                return

    def _unordered(
        self, storage: str, history: dict[tuple[Lane, bool], dict[str, Access]], access: Access, clock: Clock
    ) -> Iterator[Access]:
        for (lane, writes), latest in history.items():
            if lane != access.lane and (writes or access.writes):
                for count, earlier in enumerate(reversed(latest.values())):
                    if earlier.tick <= clock.get(lane, 0):
                        break
                    if count == MOST_COMPARED:
                        self._found.capped[storage] = None
                        break
                    if earlier.position != access.position:
                        yield earlier

    def _report(self, found: list[Clash], clash: Clash, fault: tuple[object, ...]) -> None:
        """Records a clash.

        Later accesses that suffer from the same `fault` add no finding, and two nodes clash only once.
        """
        keys = {(id(found), *fault), (id(found), "nodes", clash.first.position, clash.second.position)}
        if self._reported.isdisjoint(keys):
            found.append(clash)
        self._reported |= keys
