"""What it saves to drop a tensor while it is idle, and to compute it again for its next user."""

from bisect import bisect_left
from collections import Counter
from itertools import pairwise

from msgspec import Struct

from planners.facts.aliasing import storages
from planners.facts.happens_before.walk import ordering_of
from planners.facts.side_effects import may_be_random
from planners.memory.profile import Block
from planners.memory.timeline import Part, Timeline

_TRIED = 60
"""The tensors with the largest gain at the peak are tried in full."""


class Recomputation(Struct):
    block: Block
    dropped_after: int
    again_before: int
    prolonged: list[Block]
    """The producer's inputs that must now live until it runs again."""
    peak_bytes: int = 0


class Recomputer:
    """Plans the recomputation of tensors.

    Only the tensor's own producer runs again. Its inputs are kept for that, unless they are chosen too.
    """

    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        self._blocks = {(timeline.part_at(block.first), block.name): block for block in timeline.blocks}
        self._born: Counter[int] = Counter()
        for block in timeline.blocks:
            if not block.reuses:
                self._born[block.first] += block.size
        self._last_write = {
            (part, name): at + part.offset
            for part in timeline.parts
            for at, names in sorted(storages(part.graph).writes.items())
            for name in names
        }

    def best(self, count: int = 20) -> list[Recomputation]:
        """Returns the single recomputations that lower the peak most."""
        peak = self._timeline.peak_position
        plans = [
            plan for block in self._timeline.alive_at(peak) if isinstance(plan := self._plan(block), Recomputation)
        ]
        plans = [plan for plan in plans if plan.dropped_after < peak < plan.again_before]
        plans.sort(key=lambda plan: sum(other.size for other in plan.prolonged if other.last < peak) - plan.block.size)
        for plan in plans[:_TRIED]:
            plan.peak_bytes = max(self.curve([plan]))
        lower = [plan for plan in plans[:_TRIED] if plan.peak_bytes < self._timeline.peak_bytes]
        return sorted(lower, key=lambda plan: (plan.peak_bytes, -plan.block.size))[:count]

    def plan(self, block: Block) -> Recomputation | str:
        """Plans to drop a block over its idle stretch at the peak, or else its longest; or says why it cannot."""
        if isinstance(plan := self._plan(block), Recomputation):
            plan.peak_bytes = max(self.curve([plan]))
        return plan

    def curve(self, plans: list[Recomputation]) -> list[int]:
        """Returns the memory curve with `plans` applied. A producer's second run shows at the node before its user."""
        curve = list(self._timeline.curve)

        def add(size: int, start: int, stop: int) -> None:
            curve[start:stop] = [held + size for held in curve[start:stop]]

        plans = self._chained(plans)
        needed_until: dict[int, tuple[Block, int]] = {}
        for plan in sorted(plans, key=lambda plan: plan.again_before):
            needed_until |= {id(block): (block, plan.again_before) for block in plan.prolonged}
        for block, stop in needed_until.values():
            add(block.size, block.last + 1, stop)
        for plan in plans:
            add(-plan.block.size, plan.dropped_after + 1, plan.again_before)
        for at in {plan.again_before for plan in plans}:
            during = curve[at] - self._born[at] + sum(block.size for block, stop in needed_until.values() if stop == at)
            curve[at - 1] = max(curve[at - 1], during)
        return curve

    def _chained(self, plans: list[Recomputation]) -> list[Recomputation]:
        """A dropped tensor that another recomputation reads is itself made again just before that one."""
        by_block = {id(plan.block): plan for plan in plans}
        for key in sorted(by_block, key=lambda key: -by_block[key].block.first):
            at = by_block[key].again_before
            for block in self._inputs(by_block[key].block):
                if (other := by_block.get(id(block))) and other.dropped_after < at < other.again_before:
                    prolonged = [one for one in self._inputs(block) if one.last < at]
                    by_block[id(block)] = Recomputation(block, other.dropped_after, at, prolonged)
        return list(by_block.values())

    def _plan(self, block: Block) -> Recomputation | str:
        timeline = self._timeline
        at, value = timeline.origin(block)
        if at is None or value is None or (node := timeline.node(at)).op == "placeholder":
            return f"{block.name} is not computed in this graph."
        part = timeline.part_at(at)
        if block.category == "communication" or may_be_random(part.graph, node):
            return f"{node.name} communicates or may draw random numbers, so it cannot simply run again."
        if any(self._last_write.get((part, name), -1) >= at for name in (block.name, *self._read_by(part, at))):
            return f"{block.name}, or something that it is computed from, is later overwritten."
        if (ordering := ordering_of(part.graph)) and block.name in ordering.held_until:
            return f"{block.name} is held for a collective or another stream, which reads it until a later wait."
        uses = [at, *(user for user in block.users[bisect_left(block.users, at + 1) :] if self._reads(user))]
        gaps = [(before, after) for before, after in pairwise(uses) if after - before > 1]
        if not gaps:
            return f"{block.name} is never idle between two uses."
        peak = timeline.peak_position
        before, after = max(gaps, key=lambda gap: (gap[0] < peak < gap[1], gap[1] - gap[0]))
        return Recomputation(block, before, after, [other for other in self._inputs(block) if other.last < after])

    def _reads(self, at: int) -> bool:
        """Whether a node reads data. Taking a view does not, so the view can be taken again after recomputation."""
        part, node = self._timeline.part_at(at), self._timeline.node(at)
        if part.graph.kind != "fx" or not node.outputs:
            return True
        found = storages(part.graph)
        return found.of[node.name] == node.name or at - part.offset in found.writes

    def _read_by(self, part: Part, at: int) -> list[str]:
        of = storages(part.graph).of
        reads = self._timeline.node(at).reads
        return list(dict.fromkeys(of.get(edge.value, edge.value) for edge in reads if edge.keeps_alive))

    def _inputs(self, block: Block) -> list[Block]:
        at = self._timeline.origin(block)[0] or 0
        part = self._timeline.part_at(at)
        own = {value.name for value in self._timeline.node(at).outputs}
        found = (self._block(part, name) for name in self._read_by(part, at) if name not in own)
        return [other for other in found if other]

    def _block(self, part: Part, name: str) -> Block | None:
        if (block := self._blocks.get((part, name))) or part is self._timeline.parts[0]:
            return block
        return self._blocks.get((self._timeline.parts[0], self._timeline.origins.get(name, "")))
