"""Captures a training step of three tensor-parallel blocks that give the right result and communicate too much."""

import sys
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Replicate, Shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.testing._internal.distributed.fake_pg import FakeStore

import fxlens

WIDTH, HIDDEN = 256, 1024


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.up = nn.Linear(WIDTH, HIDDEN, bias=False)
        self.down = nn.Linear(HIDDEN, WIDTH, bias=False)

    def forward(self, x: Any) -> Any:
        hidden = self.up(x)
        weights = torch.softmax(hidden, dim=-1)
        return x + self.down(weights * hidden)


def main(path: str) -> None:
    dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=4)
    mesh = init_device_mesh("cpu", (4,), mesh_dim_names=("tp",))
    model = nn.Sequential()
    model.add_module("layers", nn.Sequential(Block(), Block(), Block()))
    plan = {
        # The softmax runs over the dimension that this shards.
        "layers.*.up": ColwiseParallel(use_local_output=False),
        "layers.[01].down": RowwiseParallel(input_layouts=Shard(-1)),
        # The last projection is split the other way, so it gathers its input and its output.
        "layers.2.down": ColwiseParallel(input_layouts=Shard(-1), output_layouts=Replicate()),
    }
    parallelize_module(model, mesh, plan)
    with fxlens.capture(path):
        torch.compile(model, backend="aot_eager", fullgraph=True)(torch.randn(512, WIDTH)).sum().backward()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1])
