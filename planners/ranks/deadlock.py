"""Replays the collectives of all ranks together, to find waits that go round in a circle across groups."""

from collections import Counter
from typing import NamedTuple

from planners.facts.rank_programs import Call, Stage, program_of

_Meeting = tuple[str, int]
"""The name of a group, and the number of one of its collectives."""


class Stuck(NamedTuple):
    waits_in: Call
    holds_back: Call
    """The one that it has yet to issue, and that the rank before it in the circle waits for."""


class _Replay:
    def __init__(self, calls: list[Call], blocking: bool) -> None:
        self.calls: dict[_Meeting, Call] = {}
        self.next = 0
        seen: Counter[str] = Counter()
        timed = []
        for at, call in enumerate(calls):
            if (group := call.collective.group) is None:
                continue
            meeting = group, seen[group]
            seen[group] += 1
            self.calls[meeting] = call
            timed.append((at, False, meeting))
            if blocking or call.collective.waited_after:
                later = 0 if blocking else (call.collective.waited_after or 0) - call.place - 1
                timed.append((at + later, True, meeting))
        self.events = [(is_wait, meeting) for _, is_wait, meeting in sorted(timed)]

    @property
    def awaited(self) -> _Meeting | None:
        return self.events[self.next][1] if self.next < len(self.events) else None


def find_deadlock(stage: Stage, blocking: bool) -> list[Stuck]:
    """Returns the circle of waiting ranks, if any. With `blocking`, each collective finishes before the next starts."""
    replays = {rank: _Replay(program_of(parts), blocking) for rank, parts in stage.by_rank.items()}
    absent: dict[_Meeting, set[int]] = {}
    for rank, replay in replays.items():
        for meeting in replay.calls:
            absent.setdefault(meeting, set()).add(rank)
    waiting: dict[_Meeting, list[int]] = {}
    ready = list(replays)
    while ready:
        replay = replays[rank := ready.pop()]
        while replay.next < len(replay.events):
            is_wait, meeting = replay.events[replay.next]
            if is_wait and absent[meeting]:
                waiting.setdefault(meeting, []).append(rank)
                break
            replay.next += 1
            absent[meeting].discard(rank)
            if not absent[meeting]:
                ready += waiting.pop(meeting, ())
    return _circle(replays, absent)


def _circle(replays: dict[int, _Replay], absent: dict[_Meeting, set[int]]) -> list[Stuck]:
    awaited = {rank: meeting for rank, replay in replays.items() if (meeting := replay.awaited)}
    if not awaited:
        return []
    visited: dict[int, int] = {}
    rank = min(awaited)
    while rank not in visited:
        visited[rank] = len(visited)
        rank = min(absent[awaited[rank]])
    circle = list(visited)[visited[rank] :]
    return [
        Stuck(replays[rank].calls[awaited[rank]], replays[rank].calls[awaited[circle[at - 1]]])
        for at, rank in enumerate(circle)
    ]
