"""Healthy programs that write in place, so that Inductor's reinplacing and its kin have work to do."""

from collections.abc import Callable
from functools import partial

import torch
from torch import nn


@torch.library.custom_op("sweep::accumulate", mutates_args=["total", "count"])
def accumulate(total: torch.Tensor, count: torch.Tensor, x: torch.Tensor) -> None:
    total.add_(x)
    count.add_(1)


def _custom_op() -> None:
    @torch.compile(fullgraph=True)
    def step(total: torch.Tensor, x: torch.Tensor) -> tuple[torch.Tensor, ...]:
        earlier, scratch, count = total.sin(), x.cos(), torch.zeros(8)
        kept = scratch.clone()
        accumulate(total, count, x)
        accumulate(scratch[:4], count[2:6], total[4:])
        accumulate(total[:4], total[4:], x[:4])
        return earlier, kept * scratch, total * count

    step(torch.ones(8), torch.ones(8))


def _cache(dynamic: bool) -> None:
    @torch.compile(fullgraph=True, dynamic=dynamic)
    def decode(keys: torch.Tensor, values: torch.Tensor, place: torch.Tensor, x: torch.Tensor) -> tuple[object, ...]:
        oldest = keys[0].clone()
        keys[place] = x
        values[2:4] = x.sin()
        values.index_put_((place,), x, accumulate=True)
        values.diagonal().mul_(2)
        place.add_(1)
        return (x @ keys.t()).softmax(-1) @ values, oldest, keys[1:]

    decode(torch.ones(8, 6), torch.ones(8, 6), torch.arange(2), torch.ones(2, 6))


def _scatters() -> None:
    @torch.compile(fullgraph=True)
    def step(weight: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
        hidden = weight @ weight
        before = hidden.exp()
        hidden[rows] = before[:2]
        hidden[:, 1:3] += 1
        padded = hidden.new_zeros(10, 8)
        padded[1:9] = hidden
        padded[0].copy_(padded[1])
        return (padded[:8].scatter_add(0, rows.expand(8, 2).t(), before[:2]) * hidden).sum()

    step(torch.ones(8, 8, requires_grad=True), torch.arange(2)).backward()


def _swap() -> None:
    @torch.compile(fullgraph=True)
    def step(one: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
        kept = one.clone()
        one.copy_(other * 2)
        other.copy_(kept + 1)
        return kept

    step(torch.ones(8), torch.ones(8))


def _training(make: Callable[..., torch.optim.Optimizer]) -> None:
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(True), nn.Dropout(0.1), nn.Conv2d(4, 4, 1))
    optimizer = make(model.parameters())
    torch.compile(model, fullgraph=True)(torch.ones(2, 3, 8, 8)).sum().backward()
    optimizer.step()  # It makes the optimizer's state.
    torch.compile(optimizer.step)()


PROGRAMS: dict[str, Callable[[], None]] = {
    "custom-op": _custom_op,
    "cache-static": partial(_cache, False),
    "cache-dynamic": partial(_cache, True),
    "scatters": _scatters,
    "swap": _swap,
    "adamw-foreach": partial(_training, partial(torch.optim.AdamW, foreach=True)),
    "sgd": partial(_training, partial(torch.optim.SGD, momentum=0.9, foreach=False)),
}
