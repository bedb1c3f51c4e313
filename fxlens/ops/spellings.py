"""Maps the ways that a graph spells an op (ATen, `torch.*`, methods, operators, modules) to a signature."""

from functools import lru_cache

from fxlens.ops.kinds import DYNAMO_WAIT
from fxlens.ops.table import FIRST, Signature, signature

FRESH = Signature()
POINTWISE = Signature(pointwise=True)
NO_TENSOR = Signature("-")
VIEW = Signature(aliases=(FIRST,))
IN_PLACE = Signature(aliases=(FIRST,), writes=(FIRST,))
CAST = Signature(aliases=(FIRST,), condition="same type")
DROPOUT = Signature(aliases=(FIRST,), condition="not training")

_BINARY = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "lshift", "rshift", "xor")
_OPERATORS = {
    **dict.fromkeys([*_BINARY, "and_", "or_", "neg", "abs", "invert", "eq", "ne", "lt", "le", "gt", "ge"], POINTWISE),
    **dict.fromkeys([f"i{name}" for name in (*_BINARY, "and", "or")], IN_PLACE),
    **dict.fromkeys(["matmul", "imatmul"], FRESH),
    **dict.fromkeys(["not_", "is_", "is_not", "contains", "index", "truth"], NO_TENSOR),
    "pos": VIEW,
    "getitem": Signature(aliases=(FIRST,), condition="basic index"),
    "setitem": Signature("-", writes=(FIRST,)),
}
CAST_METHODS = {
    "float": "f32",
    "double": "f64",
    "half": "f16",
    "bfloat16": "bf16",
    "bool": "b8",
    "long": "i64",
    "int": "i32",
    "short": "i16",
    "char": "i8",
    "byte": "u8",
    "cfloat": "c64",
}
_METHODS = {
    **dict.fromkeys([*CAST_METHODS, "type", "cpu", "cuda", "xpu"], CAST),
    **dict.fromkeys(["requires_grad_", "detach_", "to_local", "wait", "numpy", "share_memory_"], VIEW),
    **dict.fromkeys(["tolist", "ndimension", "nelement", "element_size", "data_ptr", "get_device"], NO_TENSOR),
    **dict.fromkeys(["storage_offset", "record_stream", "backward"], NO_TENSOR),
    **dict.fromkeys(["new_tensor", "new"], FRESH),
}
_FUNCTIONS = {
    **dict.fromkeys(["dropout1d", "dropout2d", "dropout3d"], DROPOUT),
    **dict.fromkeys(["as_tensor", "asarray"], CAST),
    **dict.fromkeys(["tensor", "interpolate", "normalize", "cross_entropy", "grid_sample", "softmin"], FRESH),
    **dict.fromkeys(["sym_int", "sym_float", "sym_max", "sym_min", "sym_not", "sym_sum", "sym_ite"], NO_TENSOR),
    **dict.fromkeys(["_check", "_check_is_size", "_assert", "Size", "_set_grad_enabled"], NO_TENSOR),
    **dict.fromkeys(["_enter_autocast", "_exit_autocast", "_log_api_usage_once", "is_grad_enabled"], NO_TENSOR),
    "from_numpy": VIEW,
}
# These functions share a name with an ATen op that does something else.
_FUNCTIONAL = {"unfold": FRESH, "embedding_bag": FRESH}
_VIEW_ATTRIBUTES = {"T", "mT", "H", "mH", "real", "imag", "data", "_local_tensor"}
_PLAIN_ATTRIBUTES = {"shape", "dtype", "device", "ndim", "is_cuda", "requires_grad", "layout", "is_nested"}
_MODULES = {
    **dict.fromkeys(["Identity", "Unflatten"], VIEW),
    **dict.fromkeys(["Dropout", "Dropout1d", "Dropout2d", "Dropout3d", "AlphaDropout"], DROPOUT),
    "FeatureAlphaDropout": DROPOUT,
    "Flatten": Signature(aliases=(FIRST,), condition="viewable"),
}
_PREFIXES = {"torch.linalg": "linalg_", "torch.fft": "fft_", "torch.special": "special_"}
_TORCH_MODULES = {
    *("torch", "torch.functional", "torch.nn.functional", "torch.nn.init", "torch._C", "torch._C._nn"),
    *("torch._C._linalg", "torch._C._fft", "torch._C._special", "torch._C._VariableFunctions", "torch._VF"),
    *("torch._VariableFunctionsClass", "torch.amp.autocast_mode", *_PREFIXES),
}
_TENSOR_CLASSES = {"torch.Tensor", "torch._tensor.Tensor", "torch._C.TensorBase", "torch._C._TensorBase"}

INPLACE_POSITIONS = {
    **dict.fromkeys(["relu", "relu6", "selu", "silu", "mish", "hardswish", "hardsigmoid"], 1),
    **dict.fromkeys(["elu", "celu", "leaky_relu"], 2),
    **dict.fromkeys(["hardtanh", "threshold", "dropout", "dropout1d", "dropout2d", "dropout3d"], 3),
    **dict.fromkeys(["alpha_dropout", "feature_alpha_dropout"], 3),
    "rrelu": 4,
}
"""Where a function of torch.nn.functional takes `inplace`."""


@lru_cache(maxsize=8192)
def of_function(target: str) -> Signature | None:
    target = target.removeprefix("torch.ops.")
    module, _, name = target.rpartition(".")
    if registered := signature(module, name) or signature(target):
        return registered
    if module in ("operator", "_operator"):
        return _OPERATORS.get(name)
    if module == "math" or target.removeprefix("builtins.") in ("len", "int", "float", "bool", "slice"):
        return NO_TENSOR
    if module.startswith("torch._dynamo.") and name in ("prim_to_local", "prim_from_local"):
        return VIEW
    if target in ("torch._C._autograd._get_data_attr", DYNAMO_WAIT):  # Dynamo's `x.data` and `x.wait()`.
        return VIEW
    if module in _TENSOR_CLASSES:
        return of_method(name)
    if module == "torch.nn.functional" and name in _FUNCTIONAL:
        return _FUNCTIONAL[name]
    if module in _TORCH_MODULES:
        return _FUNCTIONS.get(name) or signature(f"aten.{_PREFIXES.get(module, '')}{name}")
    return None


@lru_cache(maxsize=4096)
def of_method(name: str) -> Signature | None:
    if name.startswith("__") and name.endswith("__"):
        bare = name[2:-2]
        return _OPERATORS.get(bare) or _OPERATORS.get(f"{bare}_") or _OPERATORS.get(bare.removeprefix("r"))
    return _METHODS.get(name) or signature(f"aten.{name}")


def of_attribute(name: str) -> Signature | None:
    """Returns the signature of `getattr(x, name)`."""
    return VIEW if name in _VIEW_ATTRIBUTES else NO_TENSOR if name in _PLAIN_ATTRIBUTES else None


def of_module(class_name: str) -> Signature | None:
    if not class_name.startswith("torch.nn."):
        return None
    return _MODULES.get(class_name.rpartition(".")[2], FRESH)
