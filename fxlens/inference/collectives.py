"""The results of functional collectives. The real ops are never called, so no process group is needed."""

from typing import Any

import torch

from fxlens.inference.allowed import Function, NotInferred
from fxlens.ops.kinds import is_wait


def _with_rows(tensor: torch.Tensor, rows: int) -> torch.Tensor:
    return tensor.new_empty((rows, *tensor.shape[1:]))


def _same(tensor: Any, *_: Any) -> Any:
    return tensor


def _copy(tensor: torch.Tensor, *_: Any) -> torch.Tensor:
    return tensor.new_empty(tensor.shape)


def _gathered(tensor: torch.Tensor, ranks: int, _: Any) -> torch.Tensor:
    return _with_rows(tensor, ranks * (tensor.shape[0] if tensor.ndim else 1))


def _scattered(tensor: torch.Tensor, _: str, ranks: int, __: Any) -> torch.Tensor:
    return _with_rows(tensor, tensor.shape[0] // ranks)


def _exchanged(tensor: torch.Tensor, received: list[int] | None, *_: Any) -> torch.Tensor:
    return _with_rows(tensor, sum(received) if received else tensor.shape[0])


def _for_each(rule: Function) -> Function:
    return lambda tensors, *args: [rule(tensor, *args) for tensor in tensors]


_RULES: dict[str, Function] = {
    **dict.fromkeys(("all_reduce_", "all_reduce_coalesced_", "broadcast_"), _same),
    **dict.fromkeys(("all_gather_into_tensor_out", "reduce_scatter_tensor_out"), lambda *_, out: out),
    "irecv": _same,
    "isend": lambda tensor, *_: tensor.new_empty(0),
    "all_reduce": _copy,
    "broadcast": _copy,
    "all_gather_into_tensor": _gathered,
    "reduce_scatter_tensor": _scattered,
    "all_to_all_single": _exchanged,
    "all_reduce_coalesced": _for_each(_copy),
    "all_gather_into_tensor_coalesced": _for_each(_gathered),
    "reduce_scatter_tensor_coalesced": _for_each(_scattered),
}


def collective(target: str) -> Function:
    if is_wait(target):
        return _same
    # The deprecated `c10d_functional` ops share these names, but take a tag and ranks before the group's size.
    if not target.startswith("_c10d_functional") or (rule := _RULES.get(target.split(".")[1])) is None:
        raise NotInferred(f"{target} is not among the collectives whose results fxlens knows")
    return rule
