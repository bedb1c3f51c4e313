"""Writes the graphs of four ranks, of which the first also all-reduces a loss in order to log it."""

import sys
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as collectives
from msgspec.structs import replace
from torch._dynamo.backends.common import aot_autograd
from torch.testing._internal.distributed.fake_pg import FakeStore

import fxlens
from fxlens.capturing.live import bundle_of

RANKS = 4


def step(x: Any, up_shard: Any, down: Any) -> Any:
    world = dist.group.WORLD
    up = collectives.all_gather_single(up_shard, 0, world)
    hidden = torch.relu(x @ up)
    scale = collectives.all_reduce(hidden.amax(), "max", world)
    out = (hidden / scale) @ down
    loss = out.square().mean()
    if dist.get_rank() == 0:
        loss = collectives.all_reduce(loss, "avg", world)
    gradient = collectives.reduce_scatter_single(hidden.t() @ out, "sum", 0, world)
    return loss, gradient


def graph_of(rank: int) -> fxlens.Graph:
    graphs = []

    def keep(module: Any, _: Any) -> Any:
        graphs.extend(bundle_of(module).graphs)
        return module.forward

    dist.init_process_group("fake", store=FakeStore(), rank=rank, world_size=RANKS)
    torch.compiler.reset()
    compiled = torch.compile(step, backend=aot_autograd(fw_compiler=keep), fullgraph=True)
    compiled(torch.randn(64, 256), torch.randn(256 // RANKS, 512), torch.randn(512, 256))
    dist.destroy_process_group()
    return replace(graphs[0], name="step", stage="aot", phase="inference", rank=rank, compile_id="0/0")


if __name__ == "__main__":
    fxlens.save(fxlens.Bundle([graph_of(rank) for rank in range(RANKS)]), sys.argv[1])
