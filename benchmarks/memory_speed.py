"""The memory curve of a graph of 100,000 nodes, against Inductor's estimator on the same graph.

python -m benchmarks.memory_speed
"""

import random

from msgspec.structs import replace

from benchmarks.inductor_peer import InductorPeer
from benchmarks.timing import timed
from fxlens.model import Edge, Graph, Node, Ref, Value, ValueKind
from fxlens.model.scheduler import BufferFacts
from planners.memory import memory_profile

NODES = 100_000
_LAYER = 10


def scheduler_graph(size: int) -> Graph:
    """Residual layers of matmuls and loops. Each layer saves one buffer, and the others are overwritten or reused."""
    chance = random.Random(0)
    nodes = []
    for at in range(size):
        reads = [Edge(f"buf{at - 1}")] if at else []
        if at % _LAYER == _LAYER - 1 and at > _LAYER:
            reads.append(Edge(f"buf{at - _LAYER}"))
        if at % 2:
            op, facts = "SchedulerNode", BufferFacts("ComputedBuffer", "FixedLayout", overwritable=[f"buf{at - 1}"])
        else:
            op, facts = "ExternKernelSchedulerNode", BufferFacts("ExternKernelOut", "FixedLayout")
            reads.append(Edge("arg0_1", met=True))
            width = chance.choice((256, 256, 768, 1024))
        result = Value(f"buf{at}", ValueKind.TENSOR, "f32", (64, width), (width, 1), "cpu", buffer=facts)
        nodes.append(Node(f"op{at}", op, reads=reads, outputs=[result]))
    inputs = [Value("arg0_1", ValueKind.TENSOR, "f32", (64, 64))]
    saved = [f"buf{at}" for at in range(3, size, _LAYER)]
    return Graph("layers", "scheduler", nodes, stage="post_fusion", inputs=inputs, outputs=[*saved, f"buf{size - 1}"])


def as_fx(graph: Graph) -> Graph:
    """The same tensors and edges."""
    nodes = [Node(value.name, "placeholder", outputs=[value]) for value in graph.inputs]
    for node in graph.nodes:
        target = "aten.mm.default" if "Extern" in node.op else "aten.add.Tensor"
        result, reads = replace(node.outputs[0], buffer=None), [Edge(edge.value) for edge in node.reads]
        nodes.append(
            Node(result.name, "call_function", target, [Ref(edge.value) for edge in reads], {}, reads, [result])
        )
    nodes.append(Node("output", "output", reads=[Edge(name) for name in graph.outputs]))
    return Graph("layers", "fx", nodes)


def main() -> None:
    compiled = scheduler_graph(NODES)
    peer = InductorPeer(compiled)
    theirs, _ = timed(peer.prepare, runs=2)
    last_step, _ = timed(peer.curve, runs=2)
    print(f"| {NODES:,} nodes | fxlens | Inductor | ratio | target | ratio to its last step alone |\n|---|{'--:|' * 5}")
    for task, graph in {"FX graph": as_fx(compiled), "scheduler graph, both curves": compiled}.items():
        # A copy has none of the look-ups that the last run cached.
        ours, _ = timed(lambda: memory_profile(replace(graph)))  # noqa: B023
        print(f"| {task} | {ours:.2f} s | {theirs:.2f} s | {ours / theirs:.2f} | at most 1 | {ours / last_step:.2f} |")
    print("\nInductor's time is prepare_planning_info: sizes, users, and as its last step estimate_peak_memory.")


if __name__ == "__main__":
    main()
