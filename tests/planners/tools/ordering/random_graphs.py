"""Small random scheduler graphs, and every valid order of one."""

import random

from fxlens.model import Edge, EdgeKind, Graph, Node, Value, ValueKind
from fxlens.model.scheduler import BufferFacts


def tensor(name, size):
    facts = BufferFacts("ComputedBuffer", "FixedLayout")
    return Value(name, ValueKind.TENSOR, "u8", (size,), (1,), "cuda:0", buffer=facts)


def random_graph(seed, size, reach=100):
    """It has saved inputs, nodes with two buffers, unread buffers and order-only edges."""
    chance = random.Random(seed)
    inputs = [tensor(f"saved{number}", chance.randint(1, 40)) for number in range(2)]
    names = [value.name for value in inputs]
    nodes = []
    for at in range(size):
        picked = chance.sample(names[-reach:], chance.choice([0, 1, 1, 1, 2, 2]))
        reads = [Edge(name, met=name.startswith("saved")) for name in picked]
        if at and chance.random() < 0.1:
            reads.append(Edge(f"buf{chance.randrange(at)}_0", EdgeKind.WEAK, keeps_alive=False))
        sizes = [chance.choice([1, 2, 5, 9, 30, 70]) for _ in range(chance.choice([1, 1, 2]))]
        outputs = [tensor(f"buf{at}_{number}", size) for number, size in enumerate(sizes)]
        nodes.append(Node(f"op{at}", "SchedulerNode", reads=reads, outputs=outputs))
        names += [value.name for value in outputs]
    results = [name for name in names[2:] if chance.random() < 0.15]
    return Graph("random", "scheduler", nodes, stage="post_fusion", inputs=inputs, outputs=results)


def every_order(before, done=()):
    if len(done) == len(before):
        yield list(done)
    for node, needed in enumerate(before):
        if node not in done and all(other in done for other in needed):
            yield from every_order(before, (*done, node))
