"""A backend takes every op that it supports into one partition, although an unsupported op lies between two of them."""

from collections.abc import Callable
from typing import Any

import torch
from torch import fx, nn
from torch.fx.passes.utils.fuser_utils import fuse_by_partitions


def delegate(module: fx.GraphModule, examples: list[torch.Tensor]) -> Callable[..., Any]:
    calls = [node for node in module.graph.nodes if node.op.startswith("call_")]
    supported = [node for node in calls if node.target != "cumsum"]
    return fuse_by_partitions(module, [dict.fromkeys(supported)])  # The bug: they cannot all be one partition.


class RunningGate(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.project = nn.Linear(64, 64)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        projected = self.project(tokens)
        hidden = projected.relu()
        running = hidden.cumsum(0)
        gate = running.sigmoid()
        return hidden * gate


if __name__ == "__main__":
    torch.compile(RunningGate(), backend=delegate)(torch.randn(32, 64))
