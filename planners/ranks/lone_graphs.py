"""Collectives in a graph that only some ranks have. Files may be cut short, so these prove no fault."""

from collections.abc import Iterator
from typing import NamedTuple

from fxlens.model import Graph
from planners.facts.collectives import collectives_of
from planners.facts.rank_programs import Call, RankGraph, Stage, are_unrelated, place_in_words, program_of
from planners.ranks.divergence import Side, call_at, counterparts, first_difference, odd_and_usual


class Lone(NamedTuple):
    holder: Side
    """The ranks that have the graph."""
    other: Side
    is_recompile: bool = False


def first_lone(members: dict[int, list[RankGraph]]) -> Lone | None:
    pairs = odd_and_usual(members)
    found = (lone for search in (_extra_graph, _extra_recompile) for pair in pairs for lone in search(members, *pair))
    return next(found, None)


def was_never_compiled(stage: Stage, lone: Lone) -> bool:
    """Whether the other side's file shows that it never compiled the graph, and does not merely lack it.

    A capture is whole up to the moment that its process stopped. A log can be cut anywhere, and leaves out what came
    from a cache, so it tells only by giving the graph's compile id to other code.
    """
    graph = stage.bundle.graphs[lone.holder.graph]
    own, theirs = ([one for one in stage.bundle.graphs if one.rank == side.ranks[0]] for side in lone[:2])
    if lone.is_recompile or len(_compiles_like(graph, theirs)) >= len(_compiles_like(graph, own)):
        return False
    if _has_stand_in(graph, theirs):
        return False
    is_capture = all(one.file is None and one.compile_id for one in theirs)
    return is_capture or any(one.compile_id == graph.compile_id and are_unrelated(graph, one) for one in theirs)


def _has_stand_in(graph: Graph, others: list[Graph]) -> bool:
    """Whether another graph issues the same collectives from the same lines, and so may have run in its place."""
    places = _places_of_collectives(graph)
    return bool(places) and all(places) and any(_places_of_collectives(other) == places for other in others)


def _places_of_collectives(graph: Graph) -> list[str | None]:
    return [None if one.subgraph else place_in_words(graph, one.node) for one in collectives_of(graph)]


def _compiles_like(graph: Graph, graphs: list[Graph]) -> set[str | None]:
    return {one.compile_id for one in graphs if not are_unrelated(graph, one)}


def _extra_graph(members: dict[int, list[RankGraph]], odd: list[int], usual: list[int]) -> Iterator[Lone]:
    programs = {ranks[0]: program_of(members[ranks[0]]) for ranks in (odd, usual)}
    if not (difference := first_difference(*programs.values())):
        return
    at = difference[0]
    paired = {part.graph for pair in counterparts(members[odd[0]], members[usual[0]]) for part in pair}
    suspects = []
    for ranks, others in ((odd, usual), (usual, odd)):
        start, own, theirs = 0, programs[ranks[0]], programs[others[0]]
        for part in (part for part in members[ranks[0]] if part.calls and not part.is_recompile):
            if part.graph not in paired and start <= at:
                # Code that the others never compiled is to blame, even if its collectives look like their next ones.
                is_foreign = all(are_unrelated(part.body, one.body) for one in members[others[0]])
                place = at if not is_foreign and at < start + len(part.calls) else start
                lone = Lone(Side(ranks, part.graph, own[place]), _side(others, members, call_at(theirs, place)))
                suspects.append(((len(own), is_foreign, -place if is_foreign else place), lone))
            start += len(part.calls)
    if suspects:
        yield max(suspects, key=lambda suspect: suspect[0])[1]


def _side(ranks: list[int], members: dict[int, list[RankGraph]], call: Call | None) -> Side:
    return Side(ranks, call.graph if call else members[ranks[0]][-1].graph, call)


def _extra_recompile(members: dict[int, list[RankGraph]], odd: list[int], usual: list[int]) -> Iterator[Lone]:
    """Yields the recompiles whose collectives no graph of the other ranks issues.

    Any other recompile is harmless, since ranks recompile for reasons of their own.
    """
    for ranks, others in ((odd, usual), (usual, odd)):
        theirs = members[others[0]]
        for part in (part for part in members[ranks[0]] if part.is_recompile):
            versions = [one for one in theirs if one.frame == part.frame]
            if not versions or not all(first_difference(part.calls, one.calls) for one in theirs):
                continue
            if difference := first_difference(part.calls, versions[-1].calls):
                sides = ((ranks, part), (others, versions[-1]))
                holder, other = (Side(who, one.graph, call_at(one.calls, difference[0])) for who, one in sides)
                yield Lone(holder, other, is_recompile=True)
