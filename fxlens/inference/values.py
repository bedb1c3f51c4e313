"""Converts between the model's values and the fake tensors that stand for them, which are all on the CPU."""

from collections.abc import Mapping
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from fxlens.inference import allowed
from fxlens.inference.allowed import NotInferred
from fxlens.model import Arg, Call, Dim, Name, Ref, Seq, Value, ValueKind
from fxlens.model.sizes import TORCH_DTYPES, dtype_abbreviation, evaluate

_MOST_ITEMS = 100_000


def fake(value: Value, dims: Mapping[str, int]) -> Any:
    """Builds a fake tensor, or a number or tuple, for `value`. Call this inside a FakeTensorMode."""
    if value.kind is ValueKind.TUPLE:
        return tuple(fake(item, dims) for item in value.items)
    if value.kind is ValueKind.OTHER:
        return None
    if value.kind is ValueKind.SCALAR:
        if (number := evaluate(value.name if value.scalar is None else value.scalar, dims)) is None:
            raise NotInferred("it is a symbol with no value; set it with --dim")
        return number
    if value.shape is None or value.dtype not in TORCH_DTYPES:
        raise NotInferred("the file does not record its shape")
    shape, stride = ([evaluate(size, dims) for size in sizes] for sizes in (value.shape, value.stride or ()))
    if None in shape or None in stride:
        raise NotInferred("its shape has a symbol with no value; set it with --dim")
    dtype = getattr(torch, TORCH_DTYPES[value.dtype])
    return torch.empty(shape, dtype=dtype) if value.stride is None else torch.empty_strided(shape, stride, dtype=dtype)


def live(arg: Arg, results: Mapping[str, Any], dims: Mapping[str, int]) -> Any:
    match arg:
        case Ref(name):
            return results[name]
        case Name(text):
            return allowed.constant(text) if (size := evaluate(text, dims)) is None else size
        case Seq(items, is_tuple):
            return (tuple if is_tuple else list)(live(item, results, dims) for item in items)
        case Call("device" | "torch.device"):
            return torch.device("cpu")
        case Call(function, args):
            return _built(function, [live(item, results, dims) for item in args])
    return arg


def _built(function: str, args: list[Any]) -> Any:
    if function == "dict":
        return dict(args)
    if function == "complex":
        return complex(*args)
    return allowed.function("builtins.slice" if function == "slice" else function)(*args)


def shapes(results: Any) -> list[str]:
    """Returns the results' shapes as text, so that comparing a symbolic size needs no guard."""
    return [str(each.shape) for each in tree_leaves(results) if isinstance(each, torch.Tensor)]


class Describer:
    """Names each storage after the first value that lives in it."""

    def __init__(self) -> None:
        self._storages: dict[int, tuple[str, Any]] = {}

    def value(self, name: str, result: Any) -> Value:
        if isinstance(result, torch.Tensor):
            return self._tensor(name, result)
        if isinstance(result, int | float | torch.SymInt | torch.SymFloat | torch.SymBool):
            is_size = isinstance(result, torch.SymInt) or (type(result) is int and abs(result) < 2**63)
            return Value(name, ValueKind.SCALAR, scalar=_dim(result) if is_size else None)
        if isinstance(result, tuple | list) and not isinstance(result, torch.Size):
            if len(result) > _MOST_ITEMS:
                raise NotInferred(f"it has more than {_MOST_ITEMS:,} results")
            items = [self.value(f"{name}[{at}]", item) for at, item in enumerate(result)]
            return Value(name, ValueKind.TUPLE, items=items)
        return Value(name, ValueKind.OTHER)

    def _tensor(self, name: str, tensor: torch.Tensor) -> Value:
        value = Value(name, ValueKind.TENSOR, dtype_abbreviation(str(tensor.dtype)), tuple(map(_dim, tensor.shape)))
        if tensor.layout is torch.strided:
            storage = tensor.untyped_storage()
            # Holding on to the storage keeps its address from being used again.
            value.storage = self._storages.setdefault(storage._cdata, (name, storage))[0]
            value.stride, value.storage_bytes = tuple(map(_dim, tensor.stride())), _dim(storage.nbytes())
        return value


def _dim(size: Any) -> Dim:
    return size if isinstance(size, int) else str(size)
