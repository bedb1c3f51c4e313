"""Serialised arguments, as the model's."""

import math
from typing import Any

from fxlens.model import Arg, Call, Name, Ref, Seq
from fxlens.model.sizes import TORCH_DTYPES
from fxlens.readers.fx.pt2 import schema

_FIELDS = schema.Argument.__struct_fields__
_SPECIAL_FLOATS = {"Infinity": "inf", "-Infinity": "-inf", "NaN": "nan"}


def to_arg(argument: schema.Argument) -> Arg:
    if argument.as_tensor:
        return Ref(argument.as_tensor.name)
    for field in _FIELDS:
        if (content := getattr(argument, field)) is not None:
            return _converted(field, content)
    return None


def _converted(field: str, content: Any) -> Arg:
    if isinstance(content, list):
        return Seq(content if field == "as_ints" else [_converted(field, item) for item in content])
    match content:
        case schema.Named(name) | schema.Subgraph(name) | schema.Scalar(as_name=str(name)):
            return Ref(name)
        case schema.Scalar(as_int=None, as_float=None):
            return content.as_bool
        case schema.Scalar():
            return content.as_int if content.as_float is None else _converted("as_float", content.as_float)
        case schema.Argument():
            return to_arg(content)
        case schema.Device(kind, index):
            return Call("device", [], {"type": kind} if index is None else {"type": kind, "index": index})
        case dict() if field == "as_complex":
            return Call("complex", [_converted("as_float", part) for part in content.values()])
        case dict():
            return Call("dict", [Seq([key, to_arg(item)], True) for key, item in content.items()])
    return _constant(field, content)


def _constant(field: str, content: Any) -> Arg:
    if field == "as_scalar_type":
        return Name(f"torch.{TORCH_DTYPES.get(schema.DTYPES.get(content, ''), 'unknown_dtype')}")
    if field == "as_layout":
        return Name(f"torch.{schema.LAYOUTS.get(content, 'unknown')}")
    if field == "as_memory_format":
        return Name(f"torch.{schema.MEMORY_FORMATS.get(content, 'unknown')}")
    if field == "as_operator":
        return Name(content)
    if "float" in field and (isinstance(content, str) or not math.isfinite(content)):
        return Name(_SPECIAL_FLOATS.get(str(content), str(content)))
    return content
