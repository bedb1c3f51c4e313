"""A custom FX pass makes every relu work in place, although a residual connection still needs one's input."""

import torch
from torch import fx, nn
from torch._inductor import config

aten = torch.ops.aten


def relu_in_place(graph: fx.Graph) -> None:
    for node in graph.find_nodes(op="call_function", target=aten.relu.default):
        node.target = aten.relu_.default  # The bug: nothing asks who else reads the input.


class Residual(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Linear(64, 256)
        self.second = nn.Linear(256, 256)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        hidden = self.first(features)
        return hidden + self.second(hidden.relu())


if __name__ == "__main__":
    config.post_grad_custom_post_pass = relu_in_place
    with torch.no_grad():
        torch.compile(Residual())(torch.randn(32, 64))
