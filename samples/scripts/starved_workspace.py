"""A small convolutional classifier. Its declaration says how much scratch space the kernels need."""

from typing import Any

import torch

from samples.scripts.fake_gpu import save, tensor


def classify(images: Any, first: Any, second: Any, head: Any) -> Any:
    for kernel in (first, second):
        images = torch.ops.aten.convolution(images, kernel, None, [2, 2], [1, 1], [1, 1], False, [0, 0], 1).relu()
    return (images.mean((2, 3)) @ head).softmax(1)


def main() -> None:
    save(classify, tensor(32, 3, 224, 224), tensor(32, 3, 3, 3), tensor(64, 32, 3, 3), tensor(64, 1000))


if __name__ == "__main__":
    main()
