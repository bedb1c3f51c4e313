"""A problem whose peak, in any order, is at most what Inductor's generated code needs in that order.

It leaves out what only ever adds memory: dead buffers that are held for reuse, and C++ loops that share a call.
It lets a loop write over an input whether or not it is that input's last reader.
"""

from fxlens.model import Graph, Node
from planners.memory.compiled.buffers import Buffer, BufferPlan, buffer_plan
from planners.memory.ledger import Ledger, Sizer
from planners.memory.profile import Block
from planners.tools.ordering.problem import Problem


def compiled_problem(graph: Graph, before: list[list[int]]) -> Problem:
    """Builds the ordering problem for Inductor's generated code.

    It may have more nodes than the graph: one for each concatenation, which allocates ahead of the first slice.
    """
    plan = buffer_plan(graph, Ledger(Sizer(graph)))
    before = [list(needed) for needed in before]
    slices: dict[str, list[int]] = {}
    for at, node in enumerate(graph.nodes):
        for value in node.outputs:
            if value.buffer and value.buffer.layout == "NonOwningLayout":
                slices.setdefault(plan.of[value.name], []).append(at)
    savings = {at: saved for at, node in enumerate(graph.nodes) if (saved := _saving(node, at, plan))}
    blocks = []
    for name, buffer in plan.buffers.items():
        if buffer.internal or not buffer.size:
            continue
        first, users = buffer.first, buffer.users
        if first >= 0 and name in slices:
            users = [*users, *slices[name], first, graph.index.producer.get(name, first)]
            for at in {first, *slices[name]}:
                before[at].append(len(before))
            first = len(before)
            before.append([])
            savings[first] = buffer.size
        blocks.append(Block(name, buffer.size, first, first, users, buffer.kept))
    return Problem(before, blocks, savings)


def _saving(node: Node, at: int, plan: BufferPlan) -> int:
    """Returns the most bytes of a node's results that can reuse the memory of its inputs."""
    overwritten: dict[str, int] = {}
    results = 0
    for value in node.outputs:
        new = plan.buffers.get(value.name)
        if new is None or new.first != at or value.buffer is None:
            continue
        olds = {name: old for name in value.buffer.overwritable if (old := plan.buffers.get(name))}
        olds = {name: old for name, old in olds.items() if _could_hold(old, new)}
        overwritten |= {name: old.size or 0 for name, old in olds.items() if not old.internal}
        results += new.size or 0 if olds and not new.internal else 0
    return min(results, sum(overwritten.values()))


def _could_hold(old: Buffer, new: Buffer) -> bool:
    size, room = new.size or 0, old.size or 0
    return not old.kept and old.value.dtype == new.value.dtype and size <= room < 2 * size
