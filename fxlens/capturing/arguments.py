"""The targets and arguments of live FX nodes, spelled as generated code spells them."""

import builtins
import enum
import math
from collections.abc import Callable
from typing import Any

import torch
from torch.fx.node import _get_qualified_name

from fxlens.capturing.values import Symbols
from fxlens.model import Arg, Call, Name, Ref, Seq

_PLACEMENT_FIELDS = ("dim", "split_factor", "reduce_op")


def target_name(target: Any) -> str:
    if isinstance(target, str):
        return target
    if isinstance(target, (torch._ops.OpOverload, torch._ops.OpOverloadPacket)):
        return str(target)
    if isinstance(target, torch._ops.HigherOrderOperator):
        return f"{target.namespace}.{target.name()}"
    try:
        name = _get_qualified_name(target)
    except (AttributeError, RuntimeError):  # A lambda without source, or a callable object.
        name = getattr(target, "__qualname__", type(target).__qualname__)
    if getattr(builtins, name, None) is target:
        return f"builtins.{name}"
    return name[1:] if name.startswith("_operator.") else name.removeprefix("torch.ops.")


def inert(arg: Any, symbols: Symbols, name_of: Callable[[torch.fx.Node], str]) -> Arg:
    def convert(arg: Any) -> Arg:
        if arg is None or type(arg) in (int, bool, str):
            return arg
        if isinstance(arg, torch.fx.Node):
            return Ref(name_of(arg))
        if isinstance(arg, (list, tuple)):
            return Seq([convert(item) for item in arg], isinstance(arg, tuple))
        if isinstance(arg, dict):
            return Call("dict", [convert(pair) for pair in arg.items()])
        if isinstance(arg, (slice, range)):
            return Call(type(arg).__name__, [convert(arg.start), convert(arg.stop), convert(arg.step)])
        if isinstance(arg, complex):
            return Call("complex", [convert(arg.real), convert(arg.imag)])
        return _constant(arg, symbols)

    return convert(arg)


def _constant(arg: Any, symbols: Symbols) -> Arg:
    if isinstance(arg, enum.Enum):
        return Name(f"{type(arg).__name__}.{arg.name}")
    if isinstance(arg, float):
        return float(arg) if math.isfinite(arg) else Name(repr(float(arg)))
    if isinstance(arg, (int, torch.SymInt)):
        size = symbols.dim(arg)
        return Name(size) if isinstance(size, str) else int(size)
    if arg is Ellipsis or isinstance(arg, (torch.dtype, torch.layout, torch.memory_format, torch.SymFloat)):
        return Name(str(arg))
    if isinstance(arg, torch.device):
        return Call("device", kwargs={"type": arg.type} | ({} if arg.index is None else {"index": arg.index}))
    if isinstance(arg, (torch._ops.OperatorBase, torch._ops.OpOverloadPacket)):
        return Name(f"torch.ops.{target_name(arg)}")
    if not isinstance(arg, type) and any(base.__name__ == "Placement" for base in type(arg).__mro__):
        fields = {field: getattr(arg, field, None) for field in _PLACEMENT_FIELDS}
        return Call(type(arg).__name__, kwargs={key: at for key, at in fields.items() if isinstance(at, (int, str))})
    if callable(arg) and hasattr(arg, "__name__"):
        return Name(target_name(arg))
    return Name(type(arg).__name__)  # Not its repr, which for a tensor holds the weights.
