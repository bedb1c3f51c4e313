"""Small programs that make Inductor generate each kind of CUDA code that fxlens must follow.

Each returns the function to compile, its arguments, and Inductor's settings. Tensors are on the default device.
"""

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import torch
from torch.nn import functional


class Program(NamedTuple):
    function: Callable[..., torch.Tensor]
    arguments: tuple[Any, ...]
    settings: Mapping[str, Any] = MappingProxyType({})


def _mlp(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
    return ((x @ w).relu() @ w.t()).sin()


def _x_and_w(requires_grad: bool = False) -> tuple[torch.Tensor, torch.Tensor]:
    return torch.ones(512, 256), torch.ones(256, 4096, requires_grad=requires_grad)


def regions() -> Program:
    region = torch.compiler.nested_compile_region(_mlp)
    return Program(lambda x, w: region(region(region(x, w), w), w) * 2, _x_and_w())


def trained_regions() -> Program:
    region = torch.compiler.nested_compile_region(_mlp)
    return Program(
        lambda x, w: region(region(region(x, w), w), w) * 2,
        (torch.ones(512, 256, requires_grad=True), _x_and_w(requires_grad=True)[1]),
    )


def dynamic_regions() -> Program:
    function, (x, w), _ = regions()
    torch._dynamo.mark_dynamic(x, 0)
    return Program(function, (x, w))


def trained_layers() -> Program:
    """The backward of each layer has two mix-order reductions."""

    @torch.compiler.nested_compile_region
    def layer(x, scale, mix, up, down):
        gate, value = (functional.rms_norm(x, (512,), scale) @ mix).chunk(2, -1)
        x = x + gate.sigmoid() * value
        return x + functional.gelu(functional.layer_norm(x, (512,), scale) @ up) @ down

    def function(x, layers):
        for weights in layers:
            x = layer(x, *weights)
        return x * 2

    def ones(shape):
        return torch.ones(shape, dtype=torch.bfloat16, requires_grad=True)

    layers = [[ones(shape) for shape in (512, (512, 1024), (512, 2048), (2048, 512))] for _ in range(3)]
    return Program(function, (ones((8, 2048, 512)), layers))


def branches() -> Program:
    """The branch that runs is the one that needs more."""

    def function(flag, x, w):
        return torch.cond(flag.sum() >= 0, _mlp, lambda x, w: x.cos() + w.sum(), (x * 2, w)) + 1

    return Program(function, (torch.ones(2), *_x_and_w()))


def loop() -> Program:
    def function(count, x, w):
        _, y = torch.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, _mlp(y, w)), (count, x * 2))
        return y + 1

    return Program(function, (torch.zeros((), dtype=torch.int64), *_x_and_w()))


def branches_in_regions() -> Program:
    @torch.compiler.nested_compile_region
    def region(flag, x, w):
        return torch.cond(flag.sum() >= 0, _mlp, lambda x, w: x.cos() + w.sum(), (x * 2, w)) + x

    return Program(lambda flag, x, w: region(flag, region(flag, x, w), w) + 1, (torch.ones(2), *_x_and_w()))


def padded_logits() -> Program:
    def function(x, w, labels):
        return functional.cross_entropy((x @ w.t()).float(), labels)

    x, w = (torch.ones(rows, 256, dtype=torch.bfloat16, requires_grad=True) for rows in (512, 50257))
    return Program(function, (x, w, torch.zeros(512, dtype=torch.int64)))


def layer_norm() -> Program:
    x, w, b = (torch.ones(shape, dtype=torch.bfloat16, requires_grad=True) for shape in ((32768, 768), 768, 768))
    return Program(lambda x, w, b: functional.layer_norm(x, (768,), w, b), (x, w, b))


def rms_norm() -> Program:
    x, w, m = (torch.ones(shape, requires_grad=True) for shape in ((10000, 1024), 1024, (1024, 1024)))
    return Program(lambda x, w, m: functional.rms_norm(x @ m, (1024,), w) @ m, (x, w, m))


def partitions() -> Program:
    """The trip to the host cannot be part of a CUDA graph."""

    def function(x, w):
        hidden = (x @ w).relu()
        scale = (hidden.sum(1, keepdim=True).cpu() + 1).to(x.device)
        return _mlp((hidden * scale) @ w.t(), w)

    return Program(function, _x_and_w(), {"triton.cudagraphs": True, "graph_partition": True})


def _two_streams(join_early: bool) -> Program:
    side, ready, done = torch.Stream(), torch.Event(), torch.Event()

    def function(x, w):
        a = (x @ w).relu()
        ready.record()
        with side:
            ready.wait()
            b = ((a @ w).sin() @ w).cos()
            done.record()
        if join_early:
            done.wait()
        c = (a @ w.t()).tanh() @ w
        if not join_early:
            done.wait()
        return (b + c) @ w

    return Program(function, (torch.ones(512, 256), torch.ones(256, 256)))


def streams_joined_late() -> Program:
    """Inductor gives the storage of `a` to another buffer while the side stream may still read it."""
    return _two_streams(join_early=False)


def streams_joined_early() -> Program:
    return _two_streams(join_early=True)


PROGRAMS = (
    *(regions, trained_regions, dynamic_regions, trained_layers, branches, loop, branches_in_regions),
    *(padded_logits, layer_norm, rms_norm, partitions, streams_joined_late, streams_joined_early),
)
