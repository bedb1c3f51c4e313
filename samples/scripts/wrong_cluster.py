"""Writes the sharding plan of three MLP blocks, with clusters that were grouped by too coarse a key.

The candidates are DTensor's own strategies. The first block transposes its weight where the others hold theirs
transposed already, so the same matmul is offered R, S(1), S(0) in one block and R, S(0), S(1) in the next.
"""

import sys
from itertools import product
from types import SimpleNamespace
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard
from torch.distributed.tensor._dtensor_spec import DTensorSpec, TensorMeta
from torch.distributed.tensor._op_schema import OpSchema, OpSpec, OpStrategy
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing._internal.distributed.fake_pg import FakeStore

from fxlens.capturing.sharding_plan import save_sharding_plan

WIDTH, HIDDEN, TOKENS = 256, 1024, 512


def blocks(x: Any, positions: Any, up_0: Any, down_0: Any, up_1: Any, down_1: Any, up_2: Any, down_2: Any) -> Any:
    x = x + positions
    for up, down in ((up_0.t(), down_0), (up_1, down_1), (up_2, down_2)):
        x = x + torch.relu(x @ up) @ down
    return x


def candidates(node: Any, mesh: Any) -> list[Any]:
    """Every way to run the node in which DTensor moves no input."""

    def specs(value: Any, partial: bool) -> list[Any]:
        meta = TensorMeta(value.shape, value.stride(), value.dtype)
        placements = [Replicate(), *map(Shard, range(value.ndim)), *[Partial()] * partial]
        return [DTensorSpec(mesh, (placement,), meta) for placement in placements]

    if node.op == "placeholder":
        return [OpSpec(spec) for spec in specs(node.meta["val"], partial=False)]
    found = []
    for inputs in product(*(specs(arg.meta["val"], node.target is torch.ops.aten.add.Tensor) for arg in node.args)):
        result = DTensor._op_dispatcher.sharding_propagator.propagate_op_sharding(OpSchema(node.target, inputs, {}))
        if not result.needs_redistribute:
            found.append(OpSpec(result.output_spec, inputs))
    return found


def tensor_parallel_choice(node: Any, strategies: list[Any]) -> int:
    shape = tuple(node.meta["val"].shape)
    wanted = Shard(shape.index(HIDDEN)) if HIDDEN in shape else Partial() if node.name.startswith("mm") else Replicate()
    return [strategy.output_specs.placements for strategy in strategies].index((wanted,))


def main(path: str) -> None:
    dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=4)
    mesh = init_device_mesh("cpu", (4,), mesh_dim_names=("tp",))
    shapes = [
        (TOKENS, WIDTH),
        (TOKENS, WIDTH),
        (HIDDEN, WIDTH),
        (HIDDEN, WIDTH),
        *[(WIDTH, HIDDEN), (HIDDEN, WIDTH)] * 2,
    ]
    graph = make_fx(blocks, tracing_mode="fake")(*map(torch.empty, shapes)).graph
    nodes = [node for node in graph.nodes if node.op != "output"]
    strategies = {node: candidates(node, mesh) for node in nodes}
    roots: dict[Any, int] = {}
    links = {}
    for at, node in enumerate(nodes):
        # The fault: the key says how many placements each producer offers, but not which.
        offers = [len(strategies[producer]) for producer in node.args]
        key = node.target, node.meta["val"].shape, *map(str, strategies[node]), *offers
        if node.op != "placeholder" and (root := roots.setdefault(key, at)) != at:
            links[at, 0, 0, 0] = root, 0, 0, 0
    optimizer = SimpleNamespace(
        mesh=mesh,
        nodes=nodes,
        strats={node: OpStrategy(found) for node, found in strategies.items()},
        cluster_links=links,
        selected_keys=[(at, 0, tensor_parallel_choice(node, strategies[node]), 0) for at, node in enumerate(nodes)],
        _all_input_nodes=lambda node: node.args,
    )
    save_sharding_plan(optimizer, path)
    dist.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1])
