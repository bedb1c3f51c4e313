"""Times the sharding pass against DTensor itself, and the comparison of ranks against their number.

python -m benchmarks.sharding_speed
"""

import operator
from collections.abc import Callable
from typing import Any

import torch
from msgspec.structs import replace
from torch.distributed.tensor import DTensor, Replicate, Shard
from torch.distributed.tensor.debug import _clear_sharding_prop_cache

from benchmarks.dumps import printed, uploaded
from benchmarks.fake_mesh import fake_mesh, sharded
from benchmarks.timing import timed
from fxlens.limits import collector_paused
from fxlens.model import Bundle
from planners import sharding
from planners.facts.placements import oracle
from planners.ranks import compare_ranks

NODES = 10_000


def _once(work: Callable[[], Any]) -> tuple[float, Any]:
    with collector_paused():
        return timed(work, runs=1)


def _blocks(mesh: Any) -> tuple[Any, list[Any]]:
    """Tensor-parallel MLP blocks, with tensors so small that running them is all propagation."""
    graph = torch.fx.Graph()
    x, inputs = graph.placeholder("x"), [sharded(mesh, (4, 8), Replicate())]
    weights = [(graph.placeholder(f"up_{at}"), graph.placeholder(f"down_{at}")) for at in range(NODES // 9 + 1)]
    up_value, down_value = sharded(mesh, (8, 16), Shard(1)), sharded(mesh, (16, 8), Shard(0))
    for up, down in weights:
        normed = graph.call_function(torch.nn.functional.layer_norm, (x, (8,)))
        hidden = graph.call_function(torch.relu, (graph.call_function(operator.matmul, (normed, up)),))
        partial = graph.call_function(operator.mul, (graph.call_function(operator.matmul, (hidden, down)), 0.5))
        x = graph.call_function(operator.add, (x, graph.call_method("redistribute", (partial, None, "whole"))))
        inputs += [up_value, down_value]
    graph.output(x)
    return graph, inputs


def _propagated(graph: Any, inputs: list[Any]) -> dict[Any, DTensor]:
    values = dict(zip(graph.find_nodes(op="placeholder"), inputs, strict=True))
    for node in graph.nodes:
        if node.op == "call_method":
            values[node] = values[node.args[0]].redistribute(placements=[Replicate()])
        elif node.op == "call_function":
            values[node] = node.target(*[values.get(arg, arg) for arg in node.args])
    return values


def against_dtensor() -> str:
    """Each side starts with empty caches, after a first run that loads its code. The best of three counts."""
    with fake_mesh(tp=4) as mesh:
        graph, inputs = _blocks(mesh)
        for node, value in _propagated(graph, inputs).items():
            node.meta["example_value"] = value
        text = printed(graph).replace("'whole'", "[torch.distributed.tensor.placement_types.Replicate()]")
        ours = uploaded(text, mesh="tp=4")
        result = sharding.check(ours)
        assert not result.findings and not result.not_checked and len(ours.nodes) >= NODES
        timings = []
        for _ in range(3):
            _clear_sharding_prop_cache()
            oracle.forget()
            sides = (lambda: sharding.check(replace(ours)), lambda: _propagated(graph, inputs))
            timings.append([_once(side)[0] for side in sides])
    own, theirs = map(min, zip(*timings, strict=True))
    job = f"check {len(ours.nodes):,} nodes, against eager DTensor"
    return f"| {job} | {own:.2f} s | {theirs:.2f} s | {own / theirs:.2f} | below 1 |"


def _rank_text() -> str:
    lines = ["class GraphModule(torch.nn.Module):", '    def forward(self, x0: "f32[8, 16]"):']
    for at in range(1, NODES + 1):
        group = f"'{'rows' if at % 20 == 1 else 'columns'}'"
        call = {1: f"_c10d_functional.all_reduce.default(x{at - 1}, 'sum', {group})"}.get(at % 10)
        call = call or f"{'_c10d_functional.wait_tensor' if at % 10 == 2 else 'aten.relu'}.default(x{at - 1})"
        lines.append(f'        x{at}: "f32[8, 16]" = torch.ops.{call}')
    return "\n".join([*lines, f"        return (x{NODES},)", ""])


def against_fewer_ranks() -> str:
    """The ranks form a mesh of 8 columns. One node in ten is a collective, and nothing is wrong, so all is read."""
    template = uploaded(_rank_text())

    def seconds(ranks: int) -> float:
        graphs = []
        for rank in range(ranks):
            groups = {"rows": f"row {rank // 8}", "columns": f"column {rank % 8}"}
            nodes = [
                replace(node, args=[*node.args[:2], groups[str(node.args[2])]]) if len(node.args) == 3 else node
                for node in template.nodes
            ]
            graphs.append(replace(template, nodes=nodes, rank=rank))
        elapsed, result = _once(lambda: compare_ranks(Bundle(graphs)))
        assert not result.findings and result.details.stages[0].lanes[0].ranks == list(range(ranks))
        return elapsed

    few, many = (min(seconds(ranks) for _ in range(2)) for ranks in (16, 64))
    return (
        f"| compare 64 ranks of {NODES:,} nodes, against 16 | {many:.2f} s | {few:.2f} s | {many / few:.2f} | about 4 |"
    )


def main() -> None:
    print("| CPU time | fxlens | peer | ratio | target |\n|---|---|---|---|---|")
    print(against_dtensor())
    print(against_fewer_ranks())


if __name__ == "__main__":
    main()
