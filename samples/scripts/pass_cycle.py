"""A custom FX pass rounds a model's activations to a grid, and rewires one use too many."""

import torch
from torch import fx, nn
from torch._inductor import config

aten = torch.ops.aten


def quantise_activations(graph: fx.Graph) -> None:
    for activation in graph.find_nodes(op="call_function", target=aten.relu.default):
        with graph.inserting_before(activation.next):
            scaled = graph.call_function(aten.mul.Tensor, (activation, 16.0))
            rounded = graph.call_function(aten.round.default, (scaled,))
            restored = graph.call_function(aten.div.Tensor, (rounded, 16.0))
        for node in (scaled, rounded, restored):
            node.meta = activation.meta | {"val": torch.empty_like(activation.meta["val"])}
        activation.replace_all_uses_with(restored)  # The bug: `scaled` is one of those uses.


class Classifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.hidden = nn.Linear(64, 256)
        self.head = nn.Linear(256, 10)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        hidden = torch.relu(self.hidden(features))
        return self.head(hidden).softmax(-1)


if __name__ == "__main__":
    config.post_grad_custom_post_pass = quantise_activations
    with torch.no_grad():
        torch.compile(Classifier())(torch.randn(32, 64))
