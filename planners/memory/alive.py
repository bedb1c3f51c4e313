"""What is alive at a node, described for a table."""

from collections import Counter
from collections.abc import Iterable

from msgspec import Struct

from fxlens.model.sizes import format_type
from planners.facts.aliasing import owner_of
from planners.memory.profile import Block
from planners.memory.timeline import Timeline


class Tensor(Struct, gc=False):
    """A block with what the graph says about it. An empty text is unknown."""

    block: Block
    type: str
    producer: int | None
    op: str
    last_user: int | None
    module: str
    source: str
    forward_producer: str = ""
    """For a saved tensor whose forward graph is not on the timeline: its producer there."""


def describe(timeline: Timeline, block: Block) -> Tensor:
    at, value = timeline.origin(block)
    node, name = None if at is None else timeline.node(at), block.name
    op = module = source = forward_producer = ""
    if timeline.forward and block.first < 0 and name in timeline.origins:
        name = timeline.origins[name]
        if (made_at := owner_of(timeline.forward, name)[0]) is not None:
            node = timeline.forward.nodes[made_at]
            at, forward_producer = None, node.name
    if node:
        member = next((part for part in node.members if any(out.name == name for out in part.outputs)), node)
        op = "input" if node.op == "placeholder" else member.target or node.target
        module, source = member.module or node.module or "", str(member.source or node.source or "")
    last_user = block.users[-1] if block.users else None
    return Tensor(block, format_type(value) if value else "", at, op, last_user, module, source, forward_producer)


def bytes_by_module(tensors: Iterable[Tensor]) -> Counter[tuple[str, ...]]:
    """Sums bytes by module path. A module includes its children, and the empty path includes everything."""
    totals: Counter[tuple[str, ...]] = Counter()
    for tensor in tensors:
        path = tuple(tensor.module.split(".")) if tensor.module else ()
        for depth in range(len(path) + 1):
            totals[path[:depth]] += tensor.block.size
    return totals
