"""Rank 1 works on cuda:1, and calls a kernel that launches on whichever device is current."""

from typing import Any

import torch

from samples.scripts.fake_gpu import save, tensor


@torch.library.custom_op("fused::average", mutates_args=())
def average(gradient: torch.Tensor, ranks: int) -> torch.Tensor:
    return gradient / ranks


average.register_fake(lambda gradient, ranks: torch.empty_like(gradient))


def descend(weight: Any, x: Any, error: Any) -> Any:
    gradient = average(error.t() @ x, 2)
    return weight - 0.1 * gradient


def main() -> None:
    save(descend, *(tensor(*shape, device="cuda:1") for shape in ((512, 256), (64, 256), (64, 512))))


if __name__ == "__main__":
    main()
