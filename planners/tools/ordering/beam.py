"""Beam search over a stretch of an order. What runs before and after the stretch stays as it is."""

from __future__ import annotations

import heapq
import time
from collections.abc import Generator
from operator import attrgetter
from typing import Any, NamedTuple

from planners.facts.orders import Order
from planners.tools.ordering.problem import Problem


class _State(NamedTuple):
    alive: int
    peak: int
    done: int
    ready: int
    trail: Any
    """The nodes run so far as a linked list, the last first."""


class Stretch:
    """The nodes `order[start:end]`, numbered from 0. Sets of them are the bits of an integer."""

    def __init__(self, problem: Problem, order: Order, start: int, end: int, alive: int) -> None:
        """`alive` is the memory just before the stretch."""
        self._nodes = nodes = order[start:end]
        self._alive = alive
        local = {node: at for at, node in enumerate(nodes)}
        earlier = set(order[:start])
        self._during = [problem.during[node] for node in nodes]
        self._growth = [problem.stays[node] for node in nodes]
        self._needs = [sum(1 << local[needed] for needed in problem.before[node] if needed in local) for node in nodes]
        self._after = [[local[user] for user in problem.after[node] if user in local] for node in nodes]
        self._shares: list[list[tuple[int, int]]] = [[] for _ in nodes]
        """For each node, the users and the size of every storage that it shares with others in the stretch."""
        for at in {at for node in nodes for at in problem.uses[node]}:
            size, _, users = problem.lifetimes[at]
            inside = [local[user] for user in users if user in local]
            if all(user in local or user in earlier for user in users):
                mask = sum(1 << user for user in inside)
                for user in inside:
                    if len(inside) == 1:
                        self._growth[user] -= size
                    else:
                        self._shares[user].append((mask, size))
        self._defer_sources()

    def _defer_sources(self) -> None:
        """Defers each node that frees nothing and needs only such nodes, like a weight's copy, until it is needed."""
        deferred = 0
        self._prelude: list[list[int]] = []
        for node, needs in enumerate(self._needs):
            waits = _members(needs & deferred)
            self._prelude.append(sorted({*waits, *(step for needed in waits for step in self._prelude[needed])}))
            only_grows = self._growth[node] == self._during[node] > 0 and not self._shares[node]
            if only_grows and self._after[node] and not needs & ~deferred and len(self._prelude[node]) < 8:
                deferred |= 1 << node
        self._deferred = deferred
        self._needs = [needs & ~deferred for needs in self._needs]

    def search(
        self, below: int, enough: int, width: int, by_peak: bool, deadline: float
    ) -> Generator[None, None, Order | None]:
        """Searches for an order of the stretch whose peak is under `below`. No peak counts as lower than `enough`."""
        ready = sum(1 << node for node, needs in enumerate(self._needs) if not needs) & ~self._deferred
        layers: list[dict[int, _State]] = [{} for _ in range(len(self._nodes) + 1)]
        layers[0][0] = _State(self._alive, enough, 0, ready, None)
        rank = attrgetter("peak", "alive") if by_peak else attrgetter("alive", "peak")
        for layer in layers[:-1]:
            for state in heapq.nsmallest(width, layer.values(), key=rank):
                if time.monotonic() > deadline:
                    return None
                for grown in self._moves(state, below):
                    rivals = layers[(grown.done & ~self._deferred).bit_count() if grown.ready else -1]
                    if grown.done not in rivals or grown.peak < rivals[grown.done].peak:
                        rivals[grown.done] = grown
                    if len(rivals) > 8 * width + 256:
                        best = heapq.nsmallest(width, rivals.values(), key=rank)
                        rivals.clear()
                        rivals.update((kept.done, kept) for kept in best)
            if layer:
                layer.clear()
                yield
        for state in layers[-1].values():
            order, trail = [], state.trail
            while trail:
                node, trail = trail
                order.append(self._nodes[node])
            return order[::-1]
        return None

    def _moves(self, state: _State, below: int) -> list[_State]:
        """Returns the states that can follow `state`.

        A step that raises neither the peak nor what is alive can do no harm, so it is then the only move.
        """
        moves = []
        for node in _members(state.ready):
            alive, peak, done, ready, trail = state
            for step in self._prelude[node]:
                if not done >> step & 1:
                    alive, done, trail = alive + self._growth[step], done | 1 << step, (step, trail)
            peak = max(peak, alive, alive + self._during[node])
            if peak >= below:
                continue
            done |= 1 << node
            alive += self._growth[node]
            for users, size in self._shares[node]:
                if users & done == users:
                    alive -= size
            ready ^= 1 << node
            for user in self._after[node]:
                if self._needs[user] & done == self._needs[user]:
                    ready |= 1 << user
            grown = _State(alive, peak, done, ready, (node, trail))
            if alive <= state.alive and peak == state.peak:
                return [grown]
            moves.append(grown)
        return moves


def _members(bits: int) -> list[int]:
    found = []
    while bits:
        lowest = bits & -bits
        found.append(lowest.bit_length() - 1)
        bits ^= lowest
    return found
