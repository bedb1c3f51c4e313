"""Where each rank waits, and whom that collective or transfer still lacks."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from enum import StrEnum

from fxlens.model.recorders import TRANSFERS
from planners.ranks.recorded.job import Channel, Entry, Group, Job, Log
from planners.ranks.recorded.mismatches import signature

_ROOTED = ("broadcast", "reduce", "gather", "scatter")
"""A member may finish one of these before every other has arrived."""
_MOST_FAILED = 32
"""A rank that is further ahead of a member has not failed in that many collectives. Its dump is a later one."""


class Kind(StrEnum):
    """Why ranks wait."""

    NEVER_ISSUED = "never_issued"
    NEVER_FINISHED = "never_finished"
    """Other members got through it, or at least started it."""
    ALL_ARRIVED = "all_arrived"
    NO_DUMP = "no_dump"
    MISMATCH = "mismatch"
    CIRCLE = "circle"


@dataclass(eq=False)
class Meeting:
    """One collective, or a send with its receive."""

    waiters: list[Entry] = field(default_factory=list)
    kind: Kind = Kind.NEVER_ISSUED
    ranks: list[int] = field(default_factory=list)
    """The ranks that are missing from it, or that are to blame for its failure."""
    is_guess: bool = False
    """The files do not say who takes part, so `ranks` are those that could."""

    @property
    def first(self) -> Entry:
        return self.waiters[0]


class Meetings:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._least: dict[Group, int | None] = {}
        self.ahead: set[int] = set()
        """The ranks that have finished collectives which, by their dumps, other members have yet to issue."""
        self.waits = {rank: waits for rank in job.logs if (waits := self._waits_of(rank))}
        by_key: dict[Hashable, Meeting] = {}
        self.of_rank: dict[int, list[Meeting]] = {}
        for rank, waits in self.waits.items():
            for entry in waits:
                meeting = by_key.setdefault(_key(entry), Meeting())
                meeting.waiters.append(entry)
                self.of_rank.setdefault(rank, []).append(meeting)
        self.all = list(by_key.values())
        for meeting in self.all:
            operation = meeting.first.operation
            if operation.op not in TRANSFERS:
                self._resolve_collective(meeting)
            elif operation.peer is not None:
                self._resolve_transfer(meeting, operation.peer)
            else:
                self._resolve_without_peer(meeting)

    def _waits_of(self, rank: int) -> list[Entry]:
        logs = self._job.logs[rank].values()
        waits = [entry for log in logs for entry in _launched(log)]
        if any(entry.state and not entry.state.overtaken for entry in waits):
            return waits
        if failed := [entry for log in logs if (entry := self._failed(log))]:
            return waits + [entry for entry in failed if entry not in waits]
        return waits + [Entry(log, None, log.recorder.inside, 0) for log in logs if log.recorder.inside][:1]

    def _failed(self, log: Log) -> Entry | None:
        """Returns the first entry that counts as finished although a member never issued it.

        That is how gloo records a collective that timed out or lost its peer.
        """
        found = []
        for channel in log.positions:
            least = None if channel.transfer else self._least_issued(Group(channel.group, log.recorder.is_gloo))
            if least is None or (log.last(channel) or 0) <= least:
                continue
            beyond = [at for at in log.positions[channel][-_MOST_FAILED - 1 :] if log.recorder.numbers[at] > least]
            if beyond[0] in log.unfinished:
                continue
            if len(beyond) <= _MOST_FAILED and (log.recorder.is_gloo or log.recorder.ending in ("exited", "raised")):
                found.append(beyond[0])
            else:
                self.ahead.add(log.rank)
        return log.entry(min(found)) if found else None

    def _least_issued(self, group: Group) -> int | None:
        if group not in self._least:
            logs = (self._job.log_of(rank, group) for rank in self._job.members(group.name))
            lasts = (log.last(Channel(group.name)) for log in logs if log and not log.is_watchdog)
            self._least[group] = min((last for last in lasts if last is not None), default=None)
        return self._least[group]

    def _resolve_collective(self, meeting: Meeting) -> None:
        job, first = self._job, meeting.first
        arrived = {entry.rank for entry in meeting.waiters}
        absent, queued, finished, missing = [], [], [], []
        for rank in job.members(first.group.name):
            if rank in arrived:
                continue
            if rank not in job.logs:
                missing.append(rank)
            elif first.position is None or not (log := job.log_of(rank, first.group)) or not self._issued(log, first):
                absent.append(rank)
            elif _is_queued(log, first):
                queued.append(rank)
            else:
                finished.append(rank)
        # NCCL finishes an all-reduce on one member only once every member has begun it.
        all_began = bool(finished) and not first.group.is_gloo and first.operation.op not in _ROOTED
        if absent or (queued and not all_began):
            meeting.ranks = sorted(absent + queued)
        elif missing and not all_began:
            meeting.kind, meeting.ranks = Kind.NO_DUMP, missing
        elif finished:
            meeting.kind, meeting.ranks = Kind.NEVER_FINISHED, sorted(arrived)
        elif outsiders := [rank for rank in job.without_a_group_like(first.group.name) if rank not in arrived]:
            self._guess(meeting, outsiders)
        else:
            _resolve_arrived(meeting)

    def _issued(self, log: Log, wanted: Entry) -> bool:
        name = wanted.group.name
        last, group = log.last(Channel(name)), log.recorder.groups.get(name)
        # The group's counter is that of its last transfer, if it has any.
        if group and group.issued is not None and (last is None or log.is_watchdog):
            last = last if name in self._job.groups_with_transfers else group.issued
        return last is not None and last >= wanted.number

    def _resolve_transfer(self, meeting: Meeting, peer: int) -> None:
        first = meeting.first
        if len({entry.rank for entry in meeting.waiters}) > 1 or peer == first.rank:
            _resolve_arrived(meeting)
            if len({signature(entry.operation)[1:] for entry in meeting.waiters}) > 1:
                meeting.kind, meeting.ranks = Kind.MISMATCH, sorted({entry.rank for entry in meeting.waiters})
            return
        meeting.ranks = [peer]
        if peer not in self._job.logs:
            meeting.kind = Kind.NO_DUMP
        elif first.number and (log := self._job.log_of(peer, first.group)):
            other_end = Channel(first.group.name, "receive" if first.operation.op == "send" else "send", first.rank)
            if (answer := log.find(other_end, first.number)) and not answer.state and not log.recorder.ending:
                meeting.kind, meeting.ranks = Kind.NEVER_FINISHED, [first.rank]

    def _resolve_without_peer(self, meeting: Meeting) -> None:
        name, arrived = meeting.first.group.name, {entry.rank for entry in meeting.waiters}
        others = {*self._job.members(name), *self._job.without_a_group_like(name)} - arrived
        if others:
            self._guess(meeting, sorted(others))
        else:
            _resolve_arrived(meeting)

    def _guess(self, meeting: Meeting, candidates: list[int]) -> None:
        """Prefers the ranks that wait for nobody, and then those that left no dump."""
        idle = [rank for rank in candidates if rank in self._job.logs and rank not in self.waits]
        missing = [rank for rank in candidates if rank not in self._job.logs]
        meeting.kind = Kind.NO_DUMP if missing and not idle else Kind.NEVER_ISSUED
        meeting.ranks, meeting.is_guess = idle or missing or candidates, True


def _launched(log: Log) -> Iterator[Entry]:
    """Yields the unfinished entries that have been launched.

    NCCL's host runs ahead of its device, so the entries after the one that holds the rank up are only queued.
    """
    channels = set()
    holding = None
    for position, state in log.unfinished.items():
        is_launched = state.started or log.recorder.is_gloo or log.is_watchdog or holding is None
        if not (is_launched or (holding and holding.batch is not None and state.batch == holding.batch)):
            continue
        holding = holding or (None if state.overtaken else state)
        entry = log.entry(position)
        if (channel := Channel.of(entry.operation)) not in channels:
            channels.add(channel)
            # The parts of a coalesced collective share a number, and the last stands for them all.
            yield entry if channel.transfer else log.find(channel, entry.number) or entry


def _key(entry: Entry) -> Hashable:
    operation = entry.operation
    if operation.op not in TRANSFERS:
        return entry.group, operation.op if entry.position is None else entry.number
    if operation.peer is None:
        return entry.group, "any peer"
    return entry.group, *((entry.rank, operation.peer) if operation.op == "send" else (operation.peer, entry.rank))


def _is_queued(log: Log, wanted: Entry) -> bool:
    channel = Channel(wanted.group.name)
    if entry := log.find(channel, wanted.number):
        return entry.state is not None
    positions = log.positions.get(channel)
    return bool(log.is_watchdog and positions and log.recorder.numbers[positions[0]] < wanted.number)


def _resolve_arrived(meeting: Meeting) -> None:
    everyone = sorted({entry.rank for entry in meeting.waiters})
    late = sorted({entry.rank for entry in meeting.waiters if not (entry.state and entry.state.started)})
    is_telling = 0 < len(late) < len(everyone)
    meeting.kind, meeting.ranks = (Kind.NEVER_FINISHED, late) if is_telling else (Kind.ALL_ARRIVED, everyone)
