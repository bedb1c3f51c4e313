"""Floating-point operations of matrix products, convolutions and attention, by PyTorch's own formulas."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils.flop_counter import flop_registry

_ATEN = torch.ops.aten
# PyTorch has no entry for the CPU's attention kernels, which take the same first arguments as the GPU's.
_COUNTED_AS = {
    _ATEN._scaled_dot_product_flash_attention_for_cpu: _ATEN._scaled_dot_product_flash_attention,
    _ATEN._scaled_dot_product_flash_attention_for_cpu_backward: _ATEN._scaled_dot_product_flash_attention_backward,
}

Counter = Callable[[tuple[Any, ...], dict[str, Any], Any], int | None]


def flop_counter(op: Any) -> Counter | None:
    """Returns a function of an op's arguments and result, or None if the op has no formula."""
    packet = getattr(op, "overloadpacket", None)
    formula = flop_registry.get(_COUNTED_AS.get(packet, packet)) if packet is not None else None
    if formula is None or not hasattr(formula, "__wrapped__"):  # The others read the contents of tensors.
        return None
    known: dict[Any, int | None] = {}

    def count(args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> int | None:
        try:
            key = _shapes(args)
            if key not in known:
                known[key] = int(formula(*args, out_val=result))
        except Exception:  # A formula refuses some shapes, and a nested tensor has none.
            return None
        return known[key]

    return count


def _shapes(arg: Any) -> Any:
    if isinstance(arg, torch.Tensor):
        return arg.shape
    return tuple(map(_shapes, arg)) if isinstance(arg, (list, tuple)) else arg
