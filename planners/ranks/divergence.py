"""Finds the first collective on which the members of one process group disagree."""

from collections import Counter
from collections.abc import Hashable, Iterator
from itertools import zip_longest
from typing import NamedTuple

from planners.facts.rank_programs import Call, RankGraph, are_unrelated, program_of


class Side(NamedTuple):
    ranks: list[int]
    """They all issue the same collectives, at least up to `call`. The other fields describe the first of them."""
    graph: int
    call: Call | None
    """None where its collectives have ended."""


class Divergence(NamedTuple):
    odd: Side
    usual: Side
    what: str
    """What differs: op, dtype, size, count, splits, and so on."""
    detail: str = ""
    """For splits: which rank sends what another does not expect."""


def odd_and_usual(members: dict[int, list[RankGraph]]) -> list[tuple[list[int], list[int]]]:
    """Pairs the ranks of each distinct program with those of the commonest, so the time is linear in the ranks."""
    folded: dict[Hashable, list[int]] = {}
    for rank, parts in members.items():
        folded.setdefault(_program_key(parts), []).append(rank)
    usual, *others = sorted(folded.values(), key=lambda ranks: (-len(ranks), ranks[0]))
    return [(odd, usual) for odd in others]


def first_divergence(members: dict[int, list[RankGraph]]) -> Divergence | None:
    """Finds the first collective at which ranks differ, among the graphs that both sides have."""
    found = []
    for odd, usual in odd_and_usual(members):
        for order, (own, theirs) in enumerate(counterparts(members[odd[0]], members[usual[0]])):
            if difference := first_difference(own.calls, theirs.calls):
                at, what = difference
                sides = (
                    Side(ranks, part.graph, call_at(part.calls, at)) for ranks, part in ((odd, own), (usual, theirs))
                )
                found.append((order, at, Divergence(next(sides), next(sides), what)))
                break
    if not found:
        return _unmatched_splits(members)
    return _by_majority(members, min(found, key=lambda entry: entry[:2])[2])


def _by_majority(members: dict[int, list[RankGraph]], divergence: Divergence) -> Divergence:
    """Adds to each side the ranks that differ from it only later, as by a recompile, and makes the larger usual."""
    sides = divergence.odd, divergence.usual
    others = sorted(members.keys() - {rank for side in sides for rank in side.ranks})
    alike = [set(_alike_so_far(members, side, others)) for side in sides]
    odd, usual = (
        side._replace(ranks=[*side.ranks, *sorted(own - theirs)])
        for side, own, theirs in zip(sides, alike, alike[::-1], strict=True)
    )
    if len(odd.ranks) > len(usual.ranks):
        odd, usual = usual, odd
    return divergence._replace(odd=odd, usual=usual)


def _alike_so_far(members: dict[int, list[RankGraph]], side: Side, ranks: list[int]) -> Iterator[int]:
    """Yields those of `ranks` that issue what a side does, up to and including its call."""
    parts = members[side.ranks[0]]
    nth = next(nth for nth, part in enumerate(parts) if part.graph == side.graph)
    stop = parts[nth].calls.index(side.call) + 1 if side.call else None

    def start(own: list[RankGraph]) -> Hashable:
        return _program_key([*own[:nth], *(part._replace(calls=part.calls[:stop]) for part in own[nth : nth + 1])])

    wanted = start(parts)
    return (rank for rank in ranks if start(members[rank]) == wanted)


def _program_key(parts: list[RankGraph]) -> Hashable:
    return tuple([(part.compile_id, *[call.collective.signature for call in part.calls]) for part in parts])


def is_reordering(members: dict[int, list[RankGraph]], divergence: Divergence) -> bool:
    """Whether the two sides issue the same collectives, only in another order."""
    odd, usual = (
        Counter(call.collective.signature for part in members[side.ranks[0]] for call in part.calls)
        for side in (divergence.odd, divergence.usual)
    )
    return odd == usual


def call_at(calls: list[Call], index: int) -> Call | None:
    return calls[index] if index < len(calls) else None


def first_difference(own: list[Call], theirs: list[Call]) -> tuple[int, str] | None:
    for at, (one, other) in enumerate(zip_longest(own, theirs)):
        if one is None or other is None:
            return at, "count"
        if what := one.collective.signature.difference(other.collective.signature):
            return at, what
    return None


def counterparts(own: list[RankGraph], theirs: list[RankGraph]) -> Iterator[tuple[RankGraph, RankGraph]]:
    """Pairs the graphs of two ranks.

    Ranks may break the graph in other places, number their compiles differently, or recompile on their own.
    """
    firsts = [[part for part in parts if part.calls and not part.is_recompile] for parts in (own, theirs)]
    if first_difference(*([call for part in parts for call in part.calls] for parts in firsts)):
        if len(firsts[0]) == len(firsts[1]):
            yield from zip(*firsts, strict=True)
        else:
            yield from _by_compile_id(*([part for part in parts if not part.is_recompile] for parts in (own, theirs)))
    again = [[part for part in parts if part.is_recompile] for parts in (own, theirs)]
    if [part.compile_id for part in again[0]] == [part.compile_id for part in again[1]]:
        # A recompile for a new shape takes a number too, and ranks meet new shapes at different times.
        changed = [_changed_recompiles(parts) for parts in (own, theirs)]
        yield from zip(*(changed if len(changed[0]) == len(changed[1]) else again), strict=True)


def _changed_recompiles(parts: list[RankGraph]) -> list[RankGraph]:
    """Returns the recompiles whose collectives differ from those of their function's first compile."""
    firsts = {part.frame: part.calls for part in parts if not part.is_recompile}
    return [
        part
        for part in parts
        if part.is_recompile and (part.frame not in firsts or first_difference(part.calls, firsts[part.frame]))
    ]


def _by_compile_id(own: list[RankGraph], theirs: list[RankGraph]) -> Iterator[tuple[RankGraph, RankGraph]]:
    """Pairs graphs by compile id.

    A function that only one rank compiles shifts its ids, so the same id need not be the same code.
    """
    waiting: dict[str | None, list[RankGraph]] = {}
    for part in reversed(theirs):
        waiting.setdefault(part.compile_id, []).append(part)
    for part in own:
        if waiting.get(part.compile_id) and not are_unrelated(part.body, waiting[part.compile_id][-1].body):
            yield part, waiting[part.compile_id].pop()


def _unmatched_splits(members: dict[int, list[RankGraph]]) -> Divergence | None:
    """Finds an all-to-all in which what one rank sends to another is not what that one expects."""
    for calls in zip(*map(program_of, members.values()), strict=False):
        splits = [call.collective.splits for call in calls if call.collective.splits]
        # A rank's place in the group is known only if every member is here.
        if len(splits) != len(calls) or any(len(rows) != len(calls) for pair in splits for rows in pair):
            continue
        for sender, (_, sends) in enumerate(splits):
            for receiver, (expects, _) in enumerate(splits):
                if sends[receiver] != expects[sender]:
                    one, other = calls[sender], calls[receiver]
                    detail = (
                        f"rank {one.rank} sends {sends[receiver]} rows to rank {other.rank}, "
                        f"which expects {expects[sender]}"
                    )
                    sides = Side([one.rank], one.graph, one), Side([other.rank], other.graph, other)
                    return Divergence(*sides, "splits", detail)
    return None
