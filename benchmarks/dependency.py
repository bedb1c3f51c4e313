"""The dependency pass beside networkx alone, and how diff grows. Run `python -m benchmarks.dependency`."""

from collections.abc import Callable
from functools import partial

import networkx as nx
from msgspec.structs import replace

from benchmarks.timing import timed
from fxlens.model import Edge, Graph, Node, Ref, Value, ValueKind
from planners import dependency
from planners.tools.diff import Side, compare

NODES = 100_000
_BLOCK = ("native_layer_norm", "view", "mm", "gelu", "view", "mm", "add")


def _node(name: str, op: str, *inputs: str) -> Node:
    kind = "call_function" if inputs else "placeholder"
    value = Value(name, ValueKind.TENSOR, "f32", (8, 64))
    return Node(name, kind, op, [Ref(one) for one in inputs], reads=[Edge(one) for one in inputs], outputs=[value])


def residual_stack(size: int, prefix: str = "n", insert_every: int = 0) -> Graph:
    """Identical residual blocks, which are the hard case for matching: every layer looks like every other."""
    nodes = [_node(f"{prefix}x", "x")]
    last = skip = nodes[0].name
    for at in range(size * len(_BLOCK) // (len(_BLOCK) + 2)):
        op, inputs = _BLOCK[at % len(_BLOCK)], [last]
        if op == "mm":
            nodes.append(_node(f"{prefix}w{at}", "w"))
            inputs.append(nodes[-1].name)
        nodes.append(_node(last := f"{prefix}{at}", f"aten.{op}.default", *inputs, *[skip] * (op == "add")))
        if insert_every and at % insert_every == insert_every // 2:
            nodes.append(_node(f"{last}_copy", "aten.clone.default", last))
            last = nodes[-1].name
        skip = last if op == "add" else skip
    return Graph("stack", "fx", nodes)


def with_backward_edges(graph: Graph, links: list[tuple[int, int]]) -> Graph:
    calls = [at for at, node in enumerate(graph.nodes) if node.reads]
    nodes = list(graph.nodes)
    for producer, user in ((calls[one], calls[other]) for one, other in links):
        nodes[user] = replace(nodes[user], reads=[*nodes[user].reads, Edge(nodes[producer].name)])
    return replace(graph, nodes=nodes)


def networkx_alone(graph: Graph) -> int:
    digraph = nx.DiGraph()
    digraph.add_edges_from((edge.value, node.name) for node in graph.nodes for edge in node.reads)
    return sum(len(part) > 1 for part in nx.strongly_connected_components(digraph))


def whole_pass(graph: Graph) -> int:
    return len(dependency.check(replace(graph)).findings)  # The copy has no index yet.


def seconds(work: Callable[[], int], expected: int, repeats: int = 2) -> float:
    """The result is checked, so that a wrong answer cannot be a fast one."""
    taken, result = timed(work, repeats)
    assert result == expected, f"{result} instead of {expected}"
    return taken


def added_nodes(before: Graph, after: Graph) -> int:
    return compare(Side(replace(before)), Side(replace(after))).counts["added"]


def main() -> None:
    healthy = residual_stack(NODES)
    cases = {
        "healthy": [],
        "one cycle of 3 nodes": [(5002, 5000)],
        "100 cycles": [(at + 9, at) for at in range(0, 70_000, 700)],
        "one cycle through every layer": [(-1, 0)],
    }
    print(
        f"| {NODES:,} nodes | dependency pass | networkx build + components | ratio | target |\n|---|---|---|---|---|"
    )
    for title, links in cases.items():
        graph = with_backward_edges(healthy, links)
        ours, theirs = (seconds(partial(work, graph), len(links)) for work in (whole_pass, networkx_alone))
        print(f"| {title} | {ours:.2f} s | {theirs:.2f} s | {ours / theirs:.2f} | at most 2 |")

    print("\n| diff, renamed, 1 edit in 1,000 | time | per node, against the smallest | target |\n|---|---|---|---|")
    smallest = 0.0
    for size in (NODES // 16, NODES // 4, NODES):
        before, after = residual_stack(size), residual_stack(size, "m", insert_every=779)
        taken = seconds(
            partial(added_nodes, before, after), len(after.nodes) - len(before.nodes), 1 if size == NODES else 2
        )
        smallest = smallest or taken / size
        print(f"| {size:,} nodes | {taken:.2f} s | {taken / size / smallest:.2f} | at most 2 |")


if __name__ == "__main__":
    main()
