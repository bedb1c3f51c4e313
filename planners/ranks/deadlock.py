"""Plays the ranks' collectives against one another, to find waits that go round in a circle across groups."""

from collections import Counter
from typing import NamedTuple

from planners.facts.rank_programs import Call, Stage, program_of

_Meeting = tuple[str, int]
"""A group, and which of its collectives."""


class Stuck(NamedTuple):
    waits_in: Call
    holds_back: Call
    """The one that it has yet to issue, and that the rank before it in the circle waits for."""


class _Player:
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
    players = {rank: _Player(program_of(runs), blocking) for rank, runs in stage.runs.items()}
    absent: dict[_Meeting, set[int]] = {}
    for rank, player in players.items():
        for meeting in player.calls:
            absent.setdefault(meeting, set()).add(rank)
    waiting: dict[_Meeting, list[int]] = {}
    ready = list(players)
    while ready:
        player = players[rank := ready.pop()]
        while player.next < len(player.events):
            is_wait, meeting = player.events[player.next]
            if is_wait and absent[meeting]:
                waiting.setdefault(meeting, []).append(rank)
                break
            player.next += 1
            absent[meeting].discard(rank)
            if not absent[meeting]:
                ready += waiting.pop(meeting, ())
    return _circle(players, absent)


def _circle(players: dict[int, _Player], absent: dict[_Meeting, set[int]]) -> list[Stuck]:
    awaited = {rank: meeting for rank, player in players.items() if (meeting := player.awaited)}
    if not awaited:
        return []
    visited: dict[int, int] = {}
    rank = min(awaited)
    while rank not in visited:
        visited[rank] = len(visited)
        rank = min(absent[awaited[rank]])
    circle = list(visited)[visited[rank] :]
    return [
        Stuck(players[rank].calls[awaited[rank]], players[rank].calls[awaited[circle[at - 1]]])
        for at, rank in enumerate(circle)
    ]
