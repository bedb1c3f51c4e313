"""The stream, device and workspace passes in linear time, in nodes and in streams, and against PyTorch's sanitizer.

python -m benchmarks.streams_speed
"""

from collections import defaultdict
from functools import partial

from msgspec.structs import replace
from torch.cuda._sanitizer import EventHandler

from benchmarks.timing import timed
from fxlens.model import Arg, Edge, Graph, Node, Ref, Value, ValueKind, references
from planners import devices, streams, workspace

STREAMS = 8


def _call(nodes: list[Node], target: str, args: list[Arg], stream: int | None = None) -> str:
    name = f"n{len(nodes)}"
    result = Value(name) if stream is None else replace(nodes[0].outputs[0], name=name)
    reads = [Edge(value) for value in dict.fromkeys(references(args))]
    nodes.append(Node(name, "call_function", target, args, reads=reads, outputs=[result], stream=stream))
    return name


def pipeline(size: int) -> Graph:
    """Eight chains. Every tenth step, each takes its neighbour's result behind an event."""
    nodes = [Node("x", "placeholder", outputs=[Value("x", ValueKind.TENSOR, "f32", (64,), device="cuda:0")])]
    call = partial(_call, nodes)
    latest = ["x"] * STREAMS
    for step in range(size):
        for stream in range(STREAMS):
            other = (stream + 1) % STREAMS if step % 10 == 9 else stream
            if other != stream:
                call("streams.record_event.default", [STREAMS + other, other])
                call("streams.wait_event.default", [STREAMS + other, stream])
            latest[stream] = call("aten.add.Tensor", [Ref(latest[stream]), Ref(latest[other])], stream)
        if len(nodes) >= size:
            break
    return Graph("pipeline", "fx", nodes)


def fan(count: int) -> Graph:
    """Forks `count` streams from the default one. All read one tensor, and are then joined one by one."""
    nodes = [Node("x", "placeholder", outputs=[Value("x", ValueKind.TENSOR, "f32", (64,), device="cuda:0")])]
    shared, results = _call(nodes, "aten.relu.default", [Ref("x")], 0), []
    _call(nodes, "streams.record_event.default", [count + 1, 0])
    for stream in range(1, count + 1):
        _call(nodes, "streams.wait_event.default", [count + 1, stream])
        results.append(_call(nodes, "aten.relu.default", [Ref(shared)], stream))
    for stream, result in enumerate(results, 1):
        _call(nodes, "streams.record_event.default", [count + 1 + stream, stream])
        _call(nodes, "streams.wait_event.default", [count + 1 + stream, 0])
        _call(nodes, "aten.relu.default", [Ref(result)], 0)
    return Graph("fan", "fx", nodes)


def check(graph: Graph) -> None:
    fresh = replace(graph)
    assert not [finding for module in (streams, devices, workspace) for finding in module.check(fresh).findings]


def sanitise(graph: Graph) -> None:
    handler = EventHandler()
    for node in graph.nodes[1:]:
        if node.stream is None:
            (handler._handle_event_record if "record" in node.target else handler._handle_event_wait)(*node.args)
        else:
            reads = {edge.value for edge in node.reads}
            assert not handler._handle_kernel_launch(node.stream, reads, {node.name}, set(), "add", defaultdict(list))


def main() -> None:
    print(
        "| Nodes | fxlens | torch.cuda._sanitizer | Ratio | Time a node, against the first row |\n|--:|--:|--:|--:|--:|"
    )
    first = 0.0
    for size in (10_000, 30_000, 100_000):
        graph = pipeline(size)
        ours, theirs = (timed(partial(work, graph))[0] for work in (check, sanitise))
        first = first or ours / size
        print(f"| {size:,} | {ours:.2f} s | {theirs:.2f} s | {ours / theirs:.2f} | {ours / size / first:.2f} |")
    print("\n| Streams | fxlens | Time a stream, against the first row |\n|--:|--:|--:|")
    first = 0.0
    for count in (500, 2000, 8000):
        ours = timed(partial(check, fan(count)))[0]
        first = first or ours / count
        print(f"| {count:,} | {ours:.2f} s | {ours / count / first:.2f} |")


if __name__ == "__main__":
    main()
