"""Our lpmf and our copy of Inductor's estimate, against PyTorch's own on the same graphs.

python -m benchmarks.lpmf_speed
"""

import random
from collections.abc import Callable

from benchmarks.inductor_peer import InductorPeer
from benchmarks.timing import timed
from fxlens.model import Edge, Graph, Node, Value, ValueKind
from fxlens.model.scheduler import BufferFacts
from planners.facts.constraints import edges_of
from planners.memory.inductor import inductor_estimate
from planners.tools.ordering.heuristics import Heuristics

_TOWER_HEIGHT = 4


def wide_graph(size: int) -> Graph:
    """Many short towers of unequal sizes that one node joins, as in a recommender."""
    chance = random.Random(0)
    nodes = []
    for at in range(size):
        reads = [Edge(f"buf{at - 1}")] if at % _TOWER_HEIGHT else [Edge("arg0_1", met=True)]
        if at == size - 1:
            reads += [Edge(f"buf{top}") for top in range(_TOWER_HEIGHT - 1, at, _TOWER_HEIGHT)]
        facts = BufferFacts("ComputedBuffer", "FixedLayout")
        result = Value(f"buf{at}", ValueKind.TENSOR, "f32", (64, chance.randint(1, 512)), buffer=facts)
        nodes.append(Node(f"op{at}", "SchedulerNode", reads=reads, outputs=[result]))
    inputs = [Value("arg0_1", ValueKind.TENSOR, "f32", (64, 64))]
    return Graph("towers", "scheduler", nodes, stage="post_fusion", inputs=inputs, outputs=[f"buf{size - 1}"])


def our_lpmf(graph: Graph) -> list[int]:
    """From the bare graph, while Inductor's time starts after its preparation."""
    charges = inductor_estimate(graph).charges
    return Heuristics.as_inductor(graph, edges_of(graph), charges, list(range(len(graph.nodes)))).lpmf()


def compare(task: str, ours: Callable[[], object], theirs: Callable[[], object], target: int, runs: int = 3) -> None:
    our_seconds, our_result = timed(ours)
    their_seconds, their_result = timed(theirs, runs)
    if our_result != their_result:
        raise SystemExit(f"{task}: the two results differ.")
    print(f"| {task} | {our_seconds:.3f} s | {their_seconds:.3f} s | {their_seconds / our_seconds:.1f}x | {target}x |")


def main() -> None:
    print("| task | fxlens | Inductor | times as fast | target |\n|---|--:|--:|--:|--:|")
    wide = wide_graph(10_000)
    peer = InductorPeer(wide)
    peer.prepare()
    compare("lpmf, 10,000 nodes", lambda: our_lpmf(wide), lambda: peer.order("lpmf"), 10, runs=1)
    large = wide_graph(100_000)
    peer = InductorPeer(large)
    task = "estimate, 100,000 nodes, against"
    compare(f"{task} prepare_planning_info", lambda: inductor_estimate(large).peak_bytes, peer.prepare, 1, runs=1)
    compare(f"{task} estimate_peak_memory alone", lambda: inductor_estimate(large).curve, peer.curve, 1)


if __name__ == "__main__":
    main()
