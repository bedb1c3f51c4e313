"""A custom FX pass hoists the update of a running state above the product that needs its old value."""

import torch
from torch import fx
from torch._inductor import config

aten = torch.ops.aten


def update_state_early(graph: fx.Graph) -> None:
    (product,) = graph.find_nodes(op="call_function", target=aten.mm.default)
    (write,) = graph.find_nodes(op="call_function", target=aten.copy_.default)
    product.prepend(write.all_input_nodes[1])
    product.prepend(write)  # The bug: no edge says that the product reads the state first.


def step(state: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    result = state @ weight
    state.mul_(0.9)
    return result


if __name__ == "__main__":
    config.post_grad_custom_post_pass = update_state_early
    config.reorder_for_locality = False
    torch.compile(step)(torch.randn(32, 64), torch.randn(64, 64))
