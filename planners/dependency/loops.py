"""The shortest loop of a strongly connected component, and the fewest links whose removal breaks it.

Every loop holds a link that runs against the recorded order, so only those links are searched from.
Effort is counted in steps, not seconds, so that a graph always gets the same answer.
"""

from __future__ import annotations

from collections.abc import Iterable
from itertools import pairwise
from typing import TYPE_CHECKING

from planners.dependency.structure import Link

if TYPE_CHECKING:
    import networkx as nx

_EFFORT = 300_000
_LEAST_EFFORT = 2_000


class _OutOfEffort(Exception):
    pass


class LoopSearch:
    """Searches the loops of one component. `digraph` holds it, and no link that leaves or enters it."""

    def __init__(self, digraph: nx.DiGraph, size: int, backward: Iterable[Link], share: float = 1.0) -> None:
        self._digraph = digraph
        self._size = size
        self._backward = sorted(backward, key=lambda link: (link[0] - link[1], link))
        self._allowance = self._effort = max(int(_EFFORT * share), _LEAST_EFFORT)

    def shortest(self) -> tuple[list[Link], bool]:
        """Returns the shortest loop found, ending on a backward link, and whether it is proven the shortest."""
        tried = self._backward[: max(1, self._allowance // self._size)]
        best: list[Link] = []
        for link in tried:
            loop = self._loop_through(link)
            if not best or len(loop) < len(best):
                best = loop
            if len(best) == 2:
                return best, True
        return best, len(tried) == len(self._backward)

    def fewest_links(self, loop: list[Link]) -> tuple[list[Link], int]:
        """Returns links that break every loop, and a lower bound on the size of any such set.

        This is the minimum feedback arc set, by implicit hitting sets: cut the loops known so far with as few
        links as possible, and learn the loops that survive. The backward links are the answer to beat.
        """
        known, least = [loop], 1
        try:
            while least < len(self._backward):
                cut = self._hitting_set(known, least)
                if cut is None:
                    least += 1
                elif survivors := self._disjoint_loops(cut):
                    known += survivors
                else:
                    return sorted(cut), least
        except _OutOfEffort:
            pass
        return sorted(self._backward), least

    def _spend(self, steps: int) -> None:
        self._effort -= steps
        if self._effort < 0:
            raise _OutOfEffort

    def _loop_through(self, link: Link) -> list[Link]:
        import networkx as nx

        try:
            return [*pairwise(nx.bidirectional_shortest_path(self._digraph, link[1], link[0])), link]
        except nx.NetworkXNoPath:
            return []

    def _disjoint_loops(self, cut: list[Link]) -> list[list[Link]]:
        removed, loops = list(cut), []
        self._digraph.remove_edges_from(cut)
        try:
            for link in self._backward:
                if self._digraph.has_edge(*link):
                    self._spend(self._size)
                    if loop := self._loop_through(link):
                        loops.append(loop)
                        removed += loop
                        self._digraph.remove_edges_from(loop)
        finally:
            self._digraph.add_edges_from(removed)
        return loops

    def _hitting_set(self, loops: list[list[Link]], size: int) -> list[Link] | None:
        """Finds at most `size` links among which every loop has one. Sets of loops are bit masks."""
        self._spend(sum(map(len, loops)) + self._size)
        hits: dict[Link, int] = {}
        for number, loop in enumerate(loops):
            for link in loop:
                hits[link] = hits.get(link, 0) | 1 << number
        # Of the links that cut the same loops, a backward one is the likeliest mistake.
        choices = {hits[link]: link for link in sorted(hits, key=lambda link: link[0] > link[1])}
        masks = sorted(choices, key=lambda mask: (mask.bit_count(), choices[mask][0] > choices[mask][1]))
        waiting: list[tuple[int, list[Link]]] = [((1 << len(loops)) - 1, [])]
        while waiting:
            uncut, cut = waiting.pop()
            if not uncut:
                return cut
            if len(cut) < size:
                self._spend(len(masks))
                first = uncut & -uncut
                waiting += [(uncut & ~mask, [*cut, choices[mask]]) for mask in masks if mask & first]
        return None
