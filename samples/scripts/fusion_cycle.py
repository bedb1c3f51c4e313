"""A custom fusion pass merges kernels of equal size, and forgets to ask what must run between them."""

import torch
from torch import nn
from torch._inductor import config
from torch._inductor.scheduler import BaseSchedulerNode, FusedSchedulerNode, SchedulerNode


def merge_equal_loops(nodes: list[BaseSchedulerNode]) -> list[BaseSchedulerNode]:
    loops = [node for node in nodes if isinstance(node, SchedulerNode)]
    early, late = next((a, b) for a in loops for b in loops if a is not b and a.group == b.group)
    merged = FusedSchedulerNode.fuse(early, late)
    merged.scheduler.name_to_fused_node.update({early.get_name(): merged, late.get_name(): merged})
    return [merged if node is early else node for node in nodes if node is not late]


class Autoencoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(256, 128), nn.ReLU(), nn.Linear(128, 32), nn.Tanh())
        self.decoder = nn.Sequential(nn.Linear(32, 128), nn.ReLU(), nn.Linear(128, 256))

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        code = self.encoder(pixels)
        return self.decoder(code)


if __name__ == "__main__":
    config._post_fusion_custom_pass = merge_equal_loops
    with torch.no_grad():
        torch.compile(Autoencoder())(torch.randn(64, 256))
