"""Prints Inductor's own estimate for the dump `recommender_towers`, in its order and in the best that we find.

python -m tests.planners.tools.ordering.measure_towers
"""

from pathlib import Path
from unittest import mock

import torch
from torch import nn
from torch._inductor import memory

import fxlens
from planners.tools.ordering import best_order
from tests.planners.tools.ordering.inductor_truth import schedule

DUMP = Path(__file__).parents[3] / "fxlens/readers/scheduler_data/recommender_towers/ir_post_fusion.txt"


class Tower(nn.Module):
    def __init__(self, hidden: int, width: int) -> None:
        super().__init__()
        self.table = nn.Embedding(200, 32)
        self.up = nn.Linear(32, hidden, bias=False)
        self.down = nn.Linear(hidden, width, bias=False)
        self.cross = nn.Linear(width, 8, bias=False)
        self.gate = nn.Linear(width, 8, bias=False)

    def forward(self, bag: torch.Tensor) -> torch.Tensor:
        return self.down(self.up(self.table(bag).mean(1)).relu())


class Recommender(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        shapes = [(64, 128), (96, 96), (128, 80), (256, 64), (384, 48), (512, 16)]
        self.towers = nn.ModuleList(Tower(*shape) for shape in shapes)
        self.head = nn.Linear(8 * len(shapes), 1)

    def forward(self, bags: list[torch.Tensor]) -> torch.Tensor:
        vectors = [tower(bag) for tower, bag in zip(self.towers, bags, strict=True)]
        votes = sum(tower.gate(vector) for tower, vector in zip(self.towers, vectors, strict=True))
        gate = votes.mean(1, keepdim=True).sigmoid()
        crossed = [tower.cross((vector * gate).tanh()) for tower, vector in zip(self.towers, vectors, strict=True)]
        return self.head(torch.cat(crossed, 1)).sigmoid()


def estimated_peak() -> int:
    (scheduled,) = schedule(Recommender(), [torch.randint(200, (256, 12)) for _ in range(6)])
    return max(scheduled.curve)


def main() -> None:
    print(f"Inductor's order: {estimated_peak():_}")
    (graph,) = fxlens.load(DUMP).graphs
    names = [graph.nodes[at].name for at in best_order(graph, "inductor", 60).order]

    def reorder(nodes, *_):
        return sorted(nodes, key=lambda node: names.index(node.get_name()))

    with mock.patch.object(memory, "reorder_for_peak_memory", reorder):
        print(f"The best order: {estimated_peak():_}")


if __name__ == "__main__":
    main()
