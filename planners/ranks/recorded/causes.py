"""Follows who waits for whom, across groups, to the ranks that wait for nobody or to a circle."""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from fxlens.model.recorders import TRANSFERS, WORLD
from planners.ranks.recorded.job import Channel, Entry, Job
from planners.ranks.recorded.meetings import Kind, Meeting, Meetings
from planners.ranks.recorded.mismatches import Mismatch, first_mismatches, signature

SHORTEST_HANG = 2.0
"""A wait of fewer seconds is not taken for a hang, since the ranks of a healthy job wait for one another too."""
_LONGEST_SHUTDOWN = 30.0
"""torchrun gives the ranks this many seconds to stop."""

Vertex = int | Meeting


class Step(NamedTuple):
    """How a rank comes to wait for a cause."""

    distance: int
    """1 if it waits for the cause itself."""
    meeting: Meeting
    awaited: int | None


@dataclass(eq=False)
class Cause:
    kind: Kind
    ranks: list[int]
    meetings: list[Meeting]
    """Where the others wait for them. The first is the one to name."""
    mismatch: Mismatch | None = None


class Hang:
    """The wait-for graph of a job. A rank points to the meetings that it waits in, and a meeting to whom it lacks.

    Going through meetings keeps the graph linear in the ranks. The causes are its sink components.
    """

    def __init__(self, job: Job) -> None:
        self.job = job
        self.meetings = Meetings(job)
        self.edges: dict[Vertex, list[Vertex]] = defaultdict(list)
        mismatches = self._mismatches()
        self._connect(mismatches)
        self.sources: dict[Vertex, list[Vertex]] = defaultdict(list)
        for vertex, targets in self.edges.items():
            for target in targets:
                self.sources[target].append(vertex)
        blamed = {rank for cause in mismatches for rank in cause.ranks}
        others = [cause for cause in self._sinks(mismatches) if not _follows_from(cause, blamed)]
        self.brief = [cause for cause in others if self._is_brief(cause)]
        """Waits that were too short to be told from those of a healthy job."""
        causes = mismatches + [cause for cause in others if cause not in self.brief]
        self.causes = self._merged(self._without_excused(causes))

    def victims(self, ranks: Iterable[int], meetings: Iterable[Meeting]) -> dict[int, Step]:
        """Returns the ranks that wait, directly or through others, for these ranks or in these meetings."""
        seen: set[Vertex] = set(ranks := list(ranks))
        found: dict[int, Step] = {}
        queue: deque[tuple[Meeting, int, int | None]] = deque()

        def reach(meetings: Iterable[Vertex], distance: int, awaited: int | None) -> None:
            for meeting in meetings:
                if isinstance(meeting, Meeting) and meeting not in seen:
                    seen.add(meeting)
                    queue.append((meeting, distance, awaited))

        for rank in ranks:
            reach(self.sources.get(rank, ()), 1, rank)
        reach(meetings, 1, None)
        while queue:
            meeting, distance, awaited = queue.popleft()
            for waiter in self.sources.get(meeting, ()):
                if isinstance(waiter, int) and waiter not in seen:
                    seen.add(waiter)
                    found[waiter] = Step(distance, meeting, awaited)
                    reach(self.sources.get(waiter, ()), distance + 1, waiter)
        return found

    def _mismatches(self) -> list[Cause]:
        causes: list[Cause] = []
        blamed: set[int] = set()
        by_group = defaultdict(list)
        for meeting in self.meetings.all:
            if meeting.first.operation.op not in TRANSFERS and meeting.first.position is not None:
                by_group[meeting.first.group].append(meeting)
        # A rank that has gone astray differs in its other groups too, and only the first difference is a cause.
        for mismatch in sorted(first_mismatches(self.job), key=lambda each: (not each.has_majority, _age(each.first))):
            first, entries = mismatch.first, [entry for side in mismatch.sides for entry in side]
            later = [meeting for meeting in by_group[first.group] if meeting.first.number >= first.number]
            if not any(meeting.first.number == first.number for meeting in later):
                later = [meeting for meeting in later if _differ(meeting.waiters)]
            # A member on which the mismatch raised an error waits in nothing, and has issued nothing since.
            if stopped := [one for one in entries if one.rank not in self.meetings.waits and _is_last(one)]:
                later.append(Meeting(stopped))
            for meeting in later:
                if meeting.first.number == first.number and meeting.kind is Kind.NEVER_ISSUED and meeting.ranks:
                    self.meetings.all.append(replace(meeting))  # A member that has not come is a cause of its own.
                meeting.kind, meeting.ranks = Kind.MISMATCH, mismatch.culprits
            culprits = set(mismatch.culprits)
            if blamed >= culprits or (blamed & culprits and not mismatch.has_majority):
                next(cause for cause in causes if culprits.intersection(cause.ranks)).meetings += later
            else:
                causes.append(Cause(Kind.MISMATCH, mismatch.culprits, later, mismatch))
                blamed |= culprits
        return causes

    def _connect(self, mismatches: list[Cause]) -> None:
        meetings = dict.fromkeys([*self.meetings.all, *(each for cause in mismatches for each in cause.meetings)])
        # A batch is unfinished as a whole, also where one of its transfers is through or has both its ends.
        soft = {each for each in meetings if each.kind is Kind.ALL_ARRIVED or _is_answered_part(each)}
        held = dict.fromkeys((entry.rank for each in meetings if each not in soft for entry in each.waiters), 0)
        passed: set[Meeting] = set()
        queue = deque(held)  # Their partners in those are held up by them, and so on.
        while queue:
            for meeting in self.meetings.of_rank.get(rank := queue.popleft(), ()):
                for entry in meeting.waiters if meeting in soft and meeting not in passed else ():
                    if entry.rank not in held:
                        held[entry.rank] = held[rank] + 1
                        queue.append(entry.rank)
                passed.add(meeting)
        stuck = {
            rank for each in meetings if each.kind is Kind.NEVER_FINISHED and each not in soft for rank in each.ranks
        }
        for meeting in meetings:
            waiters = list(dict.fromkeys(entry.rank for entry in meeting.waiters))
            if meeting in soft and waiters[0] in held:
                nearest = min(held[rank] for rank in waiters)
                meeting.kind, meeting.ranks = Kind.NEVER_ISSUED, [rank for rank in waiters if held[rank] == nearest]
                waiters = [rank for rank in waiters if held[rank] > nearest]
            for rank in waiters:
                if rank not in stuck or meeting.kind is Kind.NEVER_FINISHED:
                    self.edges[rank].append(meeting)
            if meeting.kind is Kind.NEVER_ISSUED:
                self.edges[meeting] += meeting.ranks

    def _sinks(self, mismatches: list[Cause]) -> list[Cause]:
        if not self.edges:
            return []
        import networkx

        explained = {meeting for cause in mismatches for meeting in cause.meetings}
        causes = []
        for component in networkx.attracting_components(networkx.from_dict_of_lists(self.edges, networkx.DiGraph)):
            ranks = sorted(vertex for vertex in component if isinstance(vertex, int))
            if not ranks:
                if (meeting := next(iter(component))) not in explained:
                    causes.append(Cause(meeting.kind, meeting.ranks, [meeting]))
                continue
            # An asynchronous entry that a rank has got past does not explain why that rank stopped.
            free = [rank for rank in ranks if all(map(_is_overtaken, self.meetings.waits.get(rank, ())))]
            if len(ranks) > 1 and len(free) in (0, len(ranks)):
                inside = [vertex for vertex in component if isinstance(vertex, Meeting)]
                causes.append(Cause(Kind.CIRCLE, ranks, sorted(inside, key=lambda each: each.first.rank)))
                continue
            for rank in free or ranks:
                lacking = [each for each in self.sources[rank] if isinstance(each, Meeting)]
                lacking.sort(key=self._soonness)
                causes.append(Cause(Kind.NEVER_ISSUED, [rank], lacking))
        return sorted(causes, key=lambda cause: cause.ranks)

    def _soonness(self, meeting: Meeting) -> tuple[object, ...]:
        """Sorts first what a stalled rank would have reached next: the collective of its least advanced peer."""
        first = meeting.first
        return meeting.is_guess, first.operation.op in TRANSFERS, _age(first), len(self.job.members(first.group.name))

    def _is_brief(self, cause: Cause) -> bool:
        if cause.kind is Kind.MISMATCH:
            return False
        waiters = [entry for meeting in cause.meetings for entry in meeting.waiters]
        if cause.kind is Kind.NO_DUMP and any(entry.log.recorder.ending != "running" for entry in waiters):
            return False
        logs = [log for rank in cause.ranks for log in self.job.logs.get(rank, {}).values()]
        ended = [log for log in logs if log.recorder.ending in ("exited", "raised")]
        if cause.kind is Kind.NEVER_ISSUED and any(self.job.since_signal(log) is None for log in ended):
            return False
        return all(map(self._is_brief_wait, waiters))

    def _is_brief_wait(self, entry: Entry) -> bool:
        """Ranks that are told to stop do so at different points, so only the time before the signal counts."""
        if entry.seconds is None or entry.seconds > _LONGEST_SHUTDOWN:
            return False
        return entry.seconds - (self.job.since_signal(entry.log) or 0) < SHORTEST_HANG

    def _without_excused(self, causes: list[Cause]) -> list[Cause]:
        """A rank without a dump is not blamed if it may itself be waiting for a cause that the dumps do show."""
        shown = [cause for cause in causes if cause.kind is not Kind.NO_DUMP]
        if not shown or len(shown) == len(causes):
            return causes
        culprits = [rank for cause in shown for rank in cause.ranks]
        held = {*culprits, *self.victims(culprits, [meeting for cause in shown for meeting in cause.meetings])}
        job = self.job
        names = [name for name in job.descriptions if name != WORLD]
        if not all(map(job.knows_members, names)):
            return shown
        # The default group counts only if the cause has reached it: every rank is in that one.
        names += [WORLD] * any(one.first.group.name == WORLD and held & set(one.ranks) for one in self.meetings.all)
        near = {rank for name in names if not held.isdisjoint(job.members(name)) for rank in job.members(name)}
        return [cause for cause in causes if cause in shown or near.isdisjoint(cause.ranks)]

    def _merged(self, causes: list[Cause]) -> list[Cause]:
        """Joins the causes that read alike, such as every rank of a host that stopped at one line."""
        alike: dict[Hashable, list[Cause]] = defaultdict(list)
        for cause in causes:
            entry = cause.mismatch.first if cause.mismatch else cause.meetings[0].first
            key: Hashable = entry.operation.op, self.job.descriptions.get(entry.group.name), entry.line
            if cause.mismatch:
                sides = tuple(signature(side[0].operation) for side in cause.mismatch.sides)
                key = key, sides, cause.mismatch.has_majority
            elif cause.kind is Kind.NEVER_ISSUED:
                key = key, self.job.line_of(cause.ranks[0]), self.job.main_log(cause.ranks[0]).recorder.ending
            alike[cause.kind, None if cause.kind is Kind.NO_DUMP else key].append(cause)
        return [
            Cause(
                same[0].kind,
                sorted({rank for cause in same for rank in cause.ranks}),
                list(dict.fromkeys(meeting for cause in same for meeting in cause.meetings)),
                same[0].mismatch,
            )
            for same in alike.values()
        ]


def _follows_from(cause: Cause, blamed: set[int]) -> bool:
    """Whether a wait is what becomes of ranks that issued another collective than their group."""
    waiters = {entry.rank for meeting in cause.meetings for entry in meeting.waiters}
    return not blamed.isdisjoint(cause.ranks) or waiters <= blamed


def _age(entry: Entry) -> int:
    """Counts what the rank had issued before an entry."""
    recorder = entry.log.recorder
    return (recorder.dropped or 0) + (len(recorder.entries) if entry.position is None else entry.position)


def _differ(entries: list[Entry]) -> bool:
    return len({signature(entry.operation) for entry in entries if not entry.log.is_watchdog}) > 1


def _is_last(entry: Entry) -> bool:
    recorder = entry.log.recorder
    is_last = entry.position == len(recorder.entries) - 1
    return is_last and recorder.is_gloo and recorder.ending in (None, "raised")


def _is_overtaken(entry: Entry) -> bool:
    return entry.state is not None and entry.state.overtaken


def _is_answered_part(meeting: Meeting) -> bool:
    first = meeting.first
    is_part = first.state is not None and first.state.batch is not None and Channel.of(first.operation).transfer
    return bool(is_part) and meeting.kind is Kind.NEVER_FINISHED
