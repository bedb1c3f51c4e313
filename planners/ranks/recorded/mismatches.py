"""Finds, in each process group, the first collective that its members did not issue alike."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from fxlens.model.recorders import Operation
from planners.ranks.recorded.job import Channel, Entry, Group, Job, Log

_Signature = tuple[str, str | None, int | None]


class Mismatch(NamedTuple):
    sides: list[list[Entry]]
    """The entries that are alike, with the usual ones last."""
    has_majority: bool

    @property
    def culprits(self) -> list[int]:
        return sorted({entry.rank for side in self.sides[: -1 if self.has_majority else None] for entry in side})

    @property
    def first(self) -> Entry:
        return self.sides[0][0]

    @property
    def what(self) -> str:
        pairs = zip(("op", "dtype", "size"), *(signature(self.sides[at][0].operation) for at in (0, -1)), strict=True)
        return next(word for word, one, other in pairs if one != other)


def parting(mismatch: Mismatch) -> tuple[Entry, Entry] | None:
    """Finds where two sides began to issue matching collectives from different lines, if that led up to the mismatch.

    A call that only one rank makes often pairs up with the others' next, so the cause lies before the mismatch.
    """
    one, other = mismatch.first, mismatch.sides[-1][0]
    channel, found = Channel(one.group.name), None
    for number in range(one.number - 1, 0, -1):
        own, usual = one.log.find(channel, number), other.log.find(channel, number)
        if not (own and usual and own.line and usual.line):
            break
        if own.line.brief == usual.line.brief:
            return found
        found = own, usual
    return None  # They never agreed, so they may simply run different code.


def signature(operation: Operation) -> _Signature:
    return operation.op, operation.dtype, operation.elements


def first_mismatches(job: Job) -> Iterator[Mismatch]:
    """Finished entries count too: a rank that sent less than the others may well have got through."""
    has_dumps = not all(log.is_watchdog for log in job.all_logs)
    members: dict[Group, list[Log]] = defaultdict(list)
    codes: dict[_Signature, int] = {}
    seen: dict[Group, dict[int, int]] = defaultdict(dict)
    differing: dict[Group, set[int]] = defaultdict(set)
    for log in job.all_logs:
        if log.is_watchdog and has_dumps:  # A log has no dtypes, and calls a barrier an all-reduce.
            continue
        recorder = log.recorder
        of_operation = [codes.setdefault(signature(operation), len(codes)) for operation in recorder.operations]
        of_entry = list(map(of_operation.__getitem__, recorder.entries))
        for channel, positions in log.positions.items():
            if channel.transfer:
                continue
            group = Group(channel.group, recorder.is_gloo)
            members[group].append(log)
            own, known = dict(zip(log.numbers(channel), map(of_entry.__getitem__, positions), strict=True)), seen[group]
            if not own.items() <= known.items():
                differing[group].update(
                    number for number, code in own.items() if known.setdefault(number, code) != code
                )
    for group, numbers in differing.items():
        if numbers:
            yield _mismatch(job, group, min(numbers), members)


def _mismatch(job: Job, group: Group, number: int, members: dict[Group, list[Log]]) -> Mismatch:
    alike: dict[_Signature, list[Entry]] = defaultdict(list)
    for log in members[group]:
        if entry := log.find(Channel(group.name), number):
            alike[signature(entry.operation)].append(entry)
    largest = max(map(len, alike.values()))
    tied = [key for key, side in alike.items() if len(side) == largest]
    if len(tied) > 1:  # In a group of two, the other groups along the same dimension of the mesh may decide.
        votes = _issued_beside(job, group, number, members)
        tied = [key for key in tied if votes[key]] or tied
    order = sorted(alike, key=lambda key: (key in tied, len(alike[key])))
    return Mismatch([alike[key] for key in order], len(tied) == 1)


def _issued_beside(job: Job, group: Group, number: int, members: dict[Group, list[Log]]) -> Counter[_Signature]:
    description = job.descriptions.get(group.name, "")
    votes: Counter[_Signature] = Counter()
    for other, logs in members.items() if description not in ("", "undefined") else ():
        if other != group and other.is_gloo == group.is_gloo and job.descriptions.get(other.name) == description:
            entries = [entry for log in logs if (entry := log.find(Channel(other.name), number))]
            if len({signature(entry.operation) for entry in entries}) == 1:
                votes[signature(entries[0].operation)] += 1
    return votes
