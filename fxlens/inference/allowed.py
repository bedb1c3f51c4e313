"""What inference may call. A name from an upload is only ever looked up in here, never imported."""

import importlib
import math
import operator
from collections.abc import Callable, Iterable
from functools import lru_cache, partial
from typing import Any

import torch

from fxlens.ops.kinds import is_stream_op

Function = Callable[..., Any]


class NotInferred(Exception):
    """A node's result stays unknown, and the message says why."""


_OP_NAMESPACES = ("aten", "prims")
_PREFIXES = {
    "torch": (torch, ""),
    "torch._C._nn": (torch._C._nn, ""),
    "torch._C._linalg": (torch._C._linalg, ""),
    "torch._C._fft": (torch._C._fft, ""),
    "torch._C._special": (torch._C._special, ""),
    "torch._VF": (torch, ""),
    "torch.linalg": (torch.linalg, "linalg_"),
    "torch.fft": (torch.fft, "fft_"),
    "torch.special": (torch.special, "special_"),
    "torch.functional": (torch.functional, ""),
    "torch.nn.functional": (torch.nn.functional, ""),
}
"""Modules of tensor functions, each with the prefix that the ATen ops behind them have."""
_PURE_MODULES = ("torch.functional", "torch.nn.functional")
_OTHER_FUNCTIONS = {"tensor", "as_tensor", "numel", "is_tensor", "Size", "finfo", "iinfo", "broadcast_shapes"}
_SIZE_FUNCTIONS = {"sym_max", "sym_min", "sym_int", "sym_float", "sym_not", "sym_ite", "sym_sum", "_sym_sqrt"}
_OTHER_METHODS = {
    *("float", "double", "half", "bfloat16", "long", "int", "short", "char", "byte", "bool", "cfloat", "type"),
    *("dim", "ndimension", "size", "numel", "nelement", "stride", "element_size", "is_contiguous", "new_tensor"),
    *("__getitem__", "__setitem__", "__invert__", "__neg__", "__matmul__"),
    *(f"__{name}__" for name in ("eq", "ne", "lt", "le", "gt", "ge")),
    *(f"__{side}{name}__" for side in ("", "r", "i") for name in ("add", "sub", "mul", "truediv", "floordiv", "pow")),
}
_ATTRIBUTES = {
    *("shape", "ndim", "dtype", "device", "layout", "requires_grad", "is_nested", "is_sparse"),
    *("T", "mT", "H", "mH", "real", "imag", "data", "min", "max", "eps", "tiny"),
}
_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "lshift", "rshift", "xor")
_OPERATORS = {
    *_ARITHMETIC,
    *(f"i{name}" for name in _ARITHMETIC),
    *("and_", "or_", "iand", "ior", "neg", "pos", "abs", "invert", "not_", "index"),
    *("eq", "ne", "lt", "le", "gt", "ge", "is_", "is_not", "getitem", "setitem"),
}
_PLAIN_FUNCTIONS: dict[str, Function] = {
    **{f"math.{name}": getattr(math, name) for name in ("sqrt", "floor", "ceil", "trunc", "log", "log2", "exp", "pow")},
    **{f"builtins.{function.__name__}": function for function in (len, int, float, bool, abs, min, max, slice)},
}
_WITHOUT_EFFECT_ON_SHAPES = {
    *("torch._assert", "torch._check", "torch._check_is_size", "torch._C._set_grad_enabled"),
    *("torch._C._log_api_usage_once", "torch._functorch.predispatch.lazy_load_decompositions"),
    *("torch._C._autograd._saved_tensors_hooks_disable", "torch._C._autograd._saved_tensors_hooks_enable"),
    *("aten._assert_scalar", "aten._assert_tensor_metadata", "aten._assert_async", "aten._print"),
    *("aten.sym_constrain_range", "aten.sym_constrain_range_for_size"),
}
_CONSTANT_TYPES = (torch.dtype, torch.layout, torch.memory_format)


def register_inductor_prims(targets: Iterable[str]) -> None:
    """Imports Inductor for the ops that it adds to `prims`. That is slow, so it is done only when needed."""
    names = {target.split(".")[1] for target in targets if target.startswith("prims.")}
    if any(f"prims::{name}" not in _dispatched() for name in names):
        importlib.import_module("torch._inductor.inductor_prims")
        _dispatched.cache_clear()


@lru_cache(maxsize=4096)
def function(target: str) -> Function:
    owner, _, name = target.rpartition(".")
    if _WITHOUT_EFFECT_ON_SHAPES & {target, owner} or is_stream_op(target):
        return lambda *_, **__: None
    if target in _PLAIN_FUNCTIONS:
        return _PLAIN_FUNCTIONS[target]
    if target == "builtins.getattr":
        return _attribute
    if owner == "operator" and name in _OPERATORS:
        return partial(_operate, name)
    if owner == "torch.Tensor":
        return method(name)
    if found := _operator(*target.split(".")[:3]) if "." in target else None:
        return found
    module, prefix = _PREFIXES.get(owner, (None, ""))
    found = vars(module).get(name) if module else None
    is_pure = getattr(found, "__module__", "") in _PURE_MODULES and not name.startswith("_")
    is_listed = owner == "torch" and name in _OTHER_FUNCTIONS | _SIZE_FUNCTIONS
    if callable(found) and (is_pure or is_listed or _operator("aten", prefix + name)):
        return found
    raise NotInferred(f"{target} is not among the tensor operators that fxlens runs")


@lru_cache(maxsize=1024)
def method(name: str) -> Function:
    if name in ("cpu", "cuda", "xpu", "pin_memory", "requires_grad_"):
        return lambda tensor, *_, **__: tensor
    if name not in _OTHER_METHODS and not _operator("aten", name):
        raise NotInferred(f"the method {name} is not among those that fxlens runs")

    def call(receiver: Any, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(receiver, torch.Tensor | torch.Size):
            raise NotInferred(f"the method {name} is called on something that is not a tensor")
        return getattr(receiver, name)(*args, **kwargs)

    return call


def constant(name: str) -> Any:
    if name in ("inf", "-inf", "nan"):
        return float(name)
    if name == "Ellipsis":
        return ...
    found = vars(torch).get(name.removeprefix("torch."))
    if isinstance(found, _CONSTANT_TYPES):
        return found
    return function(name.removeprefix("torch.ops."))


@lru_cache(maxsize=1)
def _dispatched() -> frozenset[str]:
    return frozenset(torch._C._dispatch_get_all_op_names())


def _operator(namespace: str, name: str, overload: str | None = None) -> Function | None:
    """Looks up a dispatcher op that takes or gives tensors and no file name. TorchScript's builtins are refused."""
    if namespace not in _OP_NAMESPACES or not name.isidentifier() or not name.isascii():
        return None
    schemas = torch._C._jit_get_schemas_for_operator(f"{namespace}::{name}")
    if any("file" in argument.name for schema in schemas for argument in schema.arguments):
        return None
    sound = {
        schema.overload_name or "default"
        for schema in schemas
        if "Tensor" in str(schema) and f"{schema.name}.{schema.overload_name}".rstrip(".") in _dispatched()
    }
    if not sound or (overload is not None and overload not in sound):
        return None
    packet = getattr(getattr(torch.ops, namespace), name)
    return packet if overload is None else getattr(packet, overload)


def _attribute(owner: Any, name: str, *default: Any) -> Any:
    is_field = isinstance(owner, tuple) and name in getattr(type(owner), "__match_args__", ())
    if is_field or (isinstance(owner, torch.Tensor | torch.finfo | torch.iinfo) and name in _ATTRIBUTES):
        return getattr(owner, name, *default)
    raise NotInferred(f"the attribute {name} is not among those that fxlens reads")


def _operate(name: str, *operands: Any) -> Any:
    arithmetic = name.removeprefix("i")
    if arithmetic in _ARITHMETIC and not any(map(torch.is_tensor, operands)) and _may_explode(arithmetic, *operands):
        raise NotInferred("its operands are too large, or are text")
    return getattr(operator, name)(*operands)


def _may_explode(name: str, left: Any, right: Any) -> bool:
    """Whether one of Python's own operators could build a huge number, list or string from these small ones."""
    if name in ("pow", "lshift") and isinstance(right, int) and abs(right) > 1024:
        return True
    largest = 256 if isinstance(left, list | tuple) or isinstance(right, list | tuple) else 2**63
    sizes = [len(each) if isinstance(each, list | tuple) else each for each in (left, right)]
    return any(isinstance(size, str) or (isinstance(size, int) and abs(size) > largest) for size in sizes)
