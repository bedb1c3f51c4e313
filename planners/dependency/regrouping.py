"""How to regroup the members of fused nodes or of partitions, so that the groups no longer wait for each other."""

import heapq
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import count, pairwise

from msgspec import Struct

from fxlens.wording import counted, listed

_EFFORT = 150_000
"""Counted in edges visited, not seconds, so that a graph always gets the same answer."""
_MOST_SPLITS_NAMED = 3

Moves = dict[str, str | None]
"""For each member that moves, its new group, or None if it is to stand alone."""


class Regrouping(Struct):
    moves: Moves
    """The fewest moves that end every loop. It is empty if the search gave up."""
    removals: Moves
    """The fewest moves that only take members out, where those are more than `moves`."""
    pieces: dict[str, list[list[str]]]
    """The other way out: the groups to split, each with its pieces in the order in which they can run."""
    groups: dict[str, str]
    """The present group of each member that moves."""

    @property
    def advice(self) -> str:
        splits = [
            f"{group} in {len(pieces):,} ({' | '.join(listed(piece, 4) for piece in pieces[:4])}"
            f"{' | …' * (len(pieces) > 4)})"
            for group, pieces in list(self.pieces.items())[:_MOST_SPLITS_NAMED]
        ]
        split = listed(splits, _MOST_SPLITS_NAMED + 1, total=len(self.pieces))
        if not self.moves:
            return f"Split {split}. The search for the fewest nodes to move gave up."
        ways = [f"Move {counted(len(self.moves), 'node')}, the fewest that will do: {self._spelled(self.moves)}."]
        ways += [f"Or move {self._spelled(self.removals)}."] if self.removals else []
        return " ".join([*ways, f"Or split {split}."])

    def _spelled(self, moves: Moves) -> str:
        by_way: dict[str, list[str]] = {}
        for name, to in moves.items():
            by_way.setdefault(f"into {to}" if to else f"out of {self.groups[name]}", []).append(name)
        return ", and ".join(f"{listed(names, len(names))} {way}" for way, names in by_way.items())


def regroup(members: Sequence[str], edges: Sequence[tuple[str, str]], groups: Mapping[str, str]) -> Regrouping:
    """Finds the ways out of a loop among groups. `edges` join the `members`, and have no cycle of their own."""
    search = _MoveSearch(edges, groups)
    removals = search.fewest([], len(members) + 1)
    moves = search.fewest(list(dict.fromkeys(groups.values())), len(removals)) or removals
    if search.gave_up:  # Nothing is then proven about the fewest.
        moves = removals = {}
    moved = {name: groups[name] for name in (*moves, *removals) if name in groups}
    return Regrouping(moves, {} if moves == removals else removals, _pieces(members, edges, groups), moved)


class _MoveSearch:
    """Iterative deepening. A loop lasts until a node at the end of one of its edges moves, so only those are tried."""

    def __init__(self, edges: Sequence[tuple[str, str]], groups: Mapping[str, str]) -> None:
        self._edges = edges
        self._groups = groups
        self._effort = _EFFORT
        self.gave_up = False

    def fewest(self, destinations: list[str], fewer_than: int) -> Moves:
        for size in range(1, fewer_than):
            if found := self._extend({}, size, [None, *destinations]):
                return found
            if self.gave_up:
                break
        return {}

    def _extend(self, moves: Moves, spare: int, destinations: list[str | None]) -> Moves | None:
        self._effort -= len(self._edges)
        if self._effort < 0:
            self.gave_up = True
            return None
        ends = self._ends_of_a_loop({**self._groups, **moves})
        if not ends:
            return moves
        for name in (name for name in ends if spare and name not in moves):
            for to in (to for to in destinations if to != self._groups.get(name)):
                if (found := self._extend(moves | {name: to}, spare - 1, destinations)) or self.gave_up:
                    return found
        return None

    def _ends_of_a_loop(self, groups: Mapping[str, str | None]) -> list[str]:
        witness: dict[tuple[str, str], tuple[str, str]] = {}
        sorter: TopologicalSorter[str] = TopologicalSorter()
        for producer, user in self._edges:
            link = groups.get(producer) or producer, groups.get(user) or user
            if link[0] != link[1] and link not in witness:
                witness[link] = producer, user
                sorter.add(link[1], link[0])
        try:
            sorter.prepare()
        except CycleError as error:
            return list(dict.fromkeys(name for link in pairwise(error.args[1]) for name in witness[link]))
        return []


def _pieces(
    members: Sequence[str], edges: Sequence[tuple[str, str]], groups: Mapping[str, str]
) -> dict[str, list[list[str]]]:
    pieces: dict[str, list[list[str]]] = {}
    for group, piece in _runs(members, edges, {name: groups.get(name, name) for name in members}):
        pieces.setdefault(group, []).append(piece)
    return {group: found for group, found in pieces.items() if len(found) > 1}


def _runs(
    members: Sequence[str], edges: Sequence[tuple[str, str]], groups: Mapping[str, str]
) -> Iterator[tuple[str, list[str]]]:
    """Runs each group once all its members can. Where none can, it runs the ready part of one that others await."""
    place = dict(zip(members, count()))
    users: dict[str, list[str]] = {name: [] for name in members}
    for producer, user in edges:
        users[producer].append(user)
    waiting, unready = Counter(user for _, user in edges), Counter(groups.values())
    ready: dict[str, list[str]] = {}
    whole: list[str] = []
    awaited: list[int] = []
    done: set[str] = set()

    def release(names: list[str]) -> None:
        for name in names:
            group = groups[name]
            ready.setdefault(group, []).append(name)
            unready[group] -= 1
            whole.extend([] if unready[group] else [group])
            if any(groups[user] != group for user in users[name]):
                heapq.heappush(awaited, place[name])
            names += satisfied([user for user in users[name] if groups[user] == group])

    def satisfied(names: list[str]) -> list[str]:
        waiting.subtract(names)
        return [name for name in dict.fromkeys(names) if not waiting[name]]

    release([name for name in members if not waiting[name]])
    while whole or awaited:
        if whole:
            group = whole.pop()
        elif (first := members[heapq.heappop(awaited)]) in done:
            continue
        else:
            group = groups[first]
        piece = sorted(ready.pop(group), key=place.__getitem__)
        done.update(piece)
        yield group, piece
        release(satisfied([user for name in piece for user in users[name] if groups[user] != group]))
