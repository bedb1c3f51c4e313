"""Who waits for whom, with the ranks that are alike folded into one party, so that it is short for any job."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from msgspec import Struct

from planners.ranks.recorded.causes import Cause, Hang
from planners.ranks.recorded.job import Entry, Job, Log
from planners.ranks.recorded.meetings import Kind
from planners.ranks.recorded.mismatches import signature
from planners.ranks.recorded.phrases import named, payload, whereabouts

FARTHEST, _MOST_IN_A_COLUMN, _MOST_IDLE = 4, 4, 24


class Party(Struct):
    """Ranks that do the same, each in its own group. The other fields describe the first of them."""

    ranks: list[int]
    distance: int | None
    """How many waits it is from a cause. None if it has no part in a hang."""
    is_culprit: bool
    doing: str
    where: str
    graph: int | None
    """The place in the bundle of its recorder."""
    mark: int | None
    """The entry at which it stopped, or their number if it issued nothing more."""
    waits_for: list[int] = []
    """The indices of the parties that it waits for."""


class Overview(Struct):
    scope: str
    """What was compared."""
    parties: list[Party]


class _Standing(NamedTuple):
    distance: int
    cause: Cause | None
    """Set for a culprit."""
    entry: Entry | None
    awaited: list[int]


def parties_of(hang: Hang) -> list[Party]:
    job, standings = hang.job, _standings(hang)
    columns: dict[int, dict[Hashable, list[int]]] = defaultdict(lambda: defaultdict(list))
    for rank, standing in sorted(standings.items()):
        columns[min(standing.distance, FARTHEST)][_likeness(job, standing)].append(rank)
    parties = []
    for distance, alike in sorted(columns.items()):
        folded = sorted(alike.values(), key=lambda ranks: (standings[ranks[0]].cause is None, ranks[0]))
        if len(folded) > _MOST_IN_A_COLUMN:
            rest = sorted(rank for ranks in folded[_MOST_IN_A_COLUMN - 1 :] for rank in ranks)
            folded[_MOST_IN_A_COLUMN - 1 :] = [rest]
        parties += [_party(job, ranks, distance, standings) for ranks in folded]
    place = {rank: at for at, party in enumerate(parties) for rank in party.ranks}
    for at, party in enumerate(parties):
        awaited = {place[other] for rank in party.ranks for other in standings[rank].awaited if other in place}
        party.waits_for = sorted(awaited - {at})
    return parties + _bystanders(job, (rank for rank in job.logs if rank not in standings))


def _standings(hang: Hang) -> dict[int, _Standing]:
    found: dict[int, _Standing] = {}
    for cause in hang.causes:
        entries = [entry for meeting in cause.meetings for entry in meeting.waiters]
        entries += [entry for side in cause.mismatch.sides for entry in side] if cause.mismatch else []
        own = {} if cause.kind is Kind.NEVER_ISSUED else {entry.rank: entry for entry in entries}
        found |= {rank: _Standing(0, cause, own.get(rank), []) for rank in cause.ranks}
        if cause.kind is Kind.CIRCLE:  # It is laid out as a chain from its first rank, which closes it.
            first, inside = cause.ranks[0], set(cause.ranks)
            for rank, step in hang.victims([first], []).items():
                if rank in inside:
                    found[rank] = _Standing(step.distance, cause, own.get(rank), [step.awaited or 0])
            closing = [other for meeting in hang.meetings.of_rank[first] for other in meeting.ranks if other in inside]
            found[first] = found[first]._replace(awaited=closing[:1])
    blamed = {meeting: cause.ranks for cause in hang.causes for meeting in cause.meetings}
    waiters = {meeting: {entry.rank: entry for entry in meeting.waiters} for meeting in (*hang.meetings.all, *blamed)}
    for rank, step in hang.victims(list(found), blamed).items():
        awaited = (step.meeting.ranks or blamed[step.meeting])[0] if step.awaited is None else step.awaited
        distance = found[awaited].distance + 1 if awaited in found else step.distance
        found[rank] = _Standing(distance, None, waiters[step.meeting][rank], [awaited])
    return found


def _likeness(job: Job, standing: _Standing) -> Hashable:
    entry = standing.entry
    if entry is None:
        return standing.cause
    return standing.cause, entry.operation.op, job.descriptions.get(entry.group.name), entry.line


def _party(job: Job, ranks: list[int], distance: int, standings: dict[int, _Standing]) -> Party:
    rank = ranks[0]
    _, cause, entry, _ = standings[rank]
    if rank not in job.logs:
        return Party(ranks, distance, True, "left no trace", "", None, None)
    log = entry.log if entry else job.main_log(rank)
    mark = len(log.recorder.entries) if entry is None or entry.position is None else entry.position
    if len({_likeness(job, standings[each]) for each in ranks}) > 1:
        doing, where = "stopped in various places", ""
    elif entry is None:
        doing, where = "issued nothing more", whereabouts(job, rank) or ""
    else:
        operation, group = entry.operation, job.title(entry.group.name)
        doing = f"in {named(job, entry).removesuffix(f' of {group}').removesuffix(f' in {group}')}"
        where = " · ".join(filter(None, (entry.line.brief if entry.line else None, group)))
        if cause and cause.kind is Kind.MISMATCH:
            doing = f"issued {operation.op} {payload(operation)}"
        elif len({(one.number, one.operation.peer) for each in ranks if (one := standings[each].entry)}) > 1:
            doing = f"each in its own {operation.op}"
    return Party(ranks, distance, cause is not None, doing, where, log.graph, mark)


def _bystanders(job: Job, ranks: Iterable[int]) -> list[Party]:
    alike: dict[Hashable, list[Log]] = defaultdict(list)
    for rank in ranks:
        recorder = (log := job.main_log(rank)).recorder
        kinds = [hash((signature(each), job.descriptions.get(each.group))) for each in recorder.operations]
        alike[hash(tuple(map(kinds.__getitem__, recorder.entries))), len(log.unfinished)].append(log)
    return [
        Party([log.rank for log in logs], None, False, "", "", logs[0].graph, None)
        for logs in list(alike.values())[:_MOST_IDLE]
    ]
