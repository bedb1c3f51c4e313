"""An optimiser step that clips a gradient in place and then applies it. Its fused kernel waits for itself."""

import torch
from torch._inductor import config

# Either setting adds a last round of fusion, which happens to prune the stale dependency again.
config.loop_ordering_after_fusion = False
config.loop_index_inversion_in_fusion = False


@torch.compile
def clipped_step(weight: torch.Tensor, gradient: torch.Tensor) -> None:
    gradient.div_(gradient.norm().clamp(min=1.0))
    weight.sub_(gradient, alpha=0.01)


if __name__ == "__main__":
    torch.set_num_threads(1)
    clipped_step(torch.randn(128, 128), torch.randn(128, 128))
