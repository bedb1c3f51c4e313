"""The three orders that Inductor tries besides its baseline, with the same choices and the same ties."""

from __future__ import annotations

import heapq
from bisect import bisect_right
from dataclasses import dataclass
from functools import cached_property

from fxlens.model import Graph
from fxlens.model.scheduler import first_names
from planners.facts.orders import Order, post_order, reverse, steps_in
from planners.memory.inductor import Charge
from planners.memory.profile import Block

_NO_NODE = (float("inf"), -1)


@dataclass
class Heuristics:
    before: list[list[int]]
    """What each node waits for."""
    charges: list[Charge]
    baseline: Order
    """Ties go to the node that comes first here."""
    direct: list[list[int]] | None = None
    """What each node itself depends on, where `before` adds to that."""

    @classmethod
    def as_inductor(cls, graph: Graph, edges: list[list[int]], charges: list[Charge], baseline: Order) -> Heuristics:
        """Builds the heuristics with Inductor's edges.

        There, a node that waits for an in-place write also waits for the storage's first producer.
        """
        producer = graph.index.producer
        renamed = first_names(graph.index.values.values())
        before = list(edges)
        for at, node in enumerate(graph.nodes if renamed else []):
            firsts = (renamed.get(edge.value, "") for edge in node.reads if not edge.met)
            before[at] = list({*edges[at], *(producer[name] for name in firsts if name in producer)} - {at})
        return cls(before, charges, baseline, edges)

    @classmethod
    def for_blocks(cls, before: list[list[int]], blocks: list[Block], baseline: Order) -> Heuristics:
        charges = [Charge(b.name, b.size, b.size, b.first, b.users, b.kept) for b in blocks]
        return cls(before, charges, baseline)

    def lpmf(self) -> Order:
        """Orders by least peak memory first.

        Of the nodes that fit under the peak so far, it runs the one that grows memory least. If none fits, it
        runs the smallest. Inductor scans every ready node at every step, whereas a step here takes logarithmic time.
        """
        sizes, rank, baseline = self._sizes, self._rank, self.baseline
        growth = list(sizes)
        used: list[list[int]] = [[] for _ in sizes]
        users_left = [len(charge.users) for charge in self.charges]
        alive = results = 0
        for at, charge in enumerate(self.charges):
            alive += charge.freed if charge.producer < 0 else 0
            if charge.kept:
                results += charge.freed
            elif len(charge.users) > 1:
                for user in charge.users:
                    used[user].append(at)
            elif charge.users or charge.producer >= 0:
                growth[charge.users[0] if charge.users else charge.producer] -= charge.freed
        peak = max(alive, results)

        ready = _ReadyNodes(sizes)
        waiting = [len(needed) for needed in self.before]
        done = [False] * len(sizes)
        for node in baseline:
            if not waiting[node]:
                ready.put(sizes[node], growth[node], rank[node])
        order: Order = []
        while (chosen := ready.take(peak - alive)) is not None:
            node = baseline[chosen]
            order.append(node)
            done[node] = True
            peak = max(peak, alive + sizes[node])
            alive += growth[node]
            for at in used[node]:
                users_left[at] -= 1
                if users_left[at] == 1:
                    last = next(user for user in self.charges[at].users if not done[user])
                    growth[last] -= self.charges[at].freed
                    if not waiting[last]:
                        ready.put(sizes[last], growth[last], rank[last])
            for user in self._after[node]:
                waiting[user] -= 1
                if not waiting[user]:
                    ready.put(sizes[user], growth[user], rank[user])
        return order

    def bfs(self) -> Order:
        """Orders breadth first: the next node is the ready one whose predecessors ran earliest."""
        ran_at: list[list[int]] = [[] for _ in self.before]
        ready = [(ran_at[node], rank) for rank, node in enumerate(self.baseline) if not self.before[node]]
        order: Order = []
        while ready:
            node = self.baseline[heapq.heappop(ready)[1]]
            for user in self._after[node]:
                ran_at[user].append(len(order))
                if len(ran_at[user]) == len(self.before[user]):
                    heapq.heappush(ready, (ran_at[user], self._rank[user]))
            order.append(node)
        return order

    def dfs(self) -> Order:
        """Orders depth first, starting with the nodes that read and write the fewest bytes."""
        traffic = list(self._sizes)
        for charge in self.charges:
            for user in charge.users:
                traffic[user] += charge.freed
        starts = sorted(self.baseline, key=traffic.__getitem__)
        turn = steps_in(starts)
        return post_order(starts, [sorted(needed, key=turn.__getitem__) for needed in self.direct or self.before])

    @cached_property
    def _sizes(self) -> list[int]:
        sizes = [0] * len(self.before)
        for charge in self.charges:
            if charge.producer >= 0:
                sizes[charge.producer] += charge.allocated
        return sizes

    @cached_property
    def _rank(self) -> list[int]:
        return steps_in(self.baseline)

    @cached_property
    def _after(self) -> list[list[int]]:
        return reverse(self.before)


class _ReadyNodes:
    """A heap of (growth, rank) for each size, and over them a segment tree of minima."""

    def __init__(self, sizes: list[int]) -> None:
        self._sizes = sorted(set(sizes))
        self._slot = {size: at for at, size in enumerate(self._sizes)}
        self._heaps: list[list[tuple[int, int]]] = [[] for _ in self._sizes]
        self._leaves = 1 << len(self._sizes).bit_length()
        self._tree: list[tuple[float, int]] = [_NO_NODE] * (2 * self._leaves)
        self._slot_of_rank: dict[int, int] = {}

    def put(self, size: int, growth: int, rank: int) -> None:
        """Adds a node, or lowers its growth."""
        slot = self._slot_of_rank[rank] = self._slot[size]
        entry = growth, rank
        heapq.heappush(self._heaps[slot], entry)
        tree, at = self._tree, self._leaves + slot
        while at and entry < tree[at]:
            tree[at] = entry
            at >>= 1

    def take(self, room: int) -> int | None:
        tree = self._tree
        if tree[1] is _NO_NODE:
            return None
        best, at = _NO_NODE, self._leaves + bisect_right(self._sizes, max(room, 0))
        while at > 1:
            if at & 1 and tree[at - 1] < best:
                best = tree[at - 1]
            at >>= 1
        if best is _NO_NODE:
            while at < self._leaves:
                at = 2 * at + (tree[2 * at] is _NO_NODE)
            best = tree[at]
        self._remove(best[1])
        return best[1]

    def _remove(self, rank: int) -> None:
        slot = self._slot_of_rank.pop(rank)
        heap, tree, at = self._heaps[slot], self._tree, self._leaves + slot
        while heap and heap[0][1] not in self._slot_of_rank:
            heapq.heappop(heap)
        best = tree[at] = heap[0] if heap else _NO_NODE
        while at > 1:
            if tree[at ^ 1] < best:
                best = tree[at ^ 1]
            at >>= 1
            tree[at] = best
