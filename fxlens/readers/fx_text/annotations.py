"""Type annotations such as `f32[8, 16][16, 1]cuda:0`, `Sym(s0)` and `DTensor(f32[8], S(0)R)`."""

import re
from functools import lru_cache
from typing import Any

from fxlens.model import Value, ValueKind
from fxlens.readers.printed import size, sizes
from fxlens.sizes import dtype_abbreviation

_TENSOR = re.compile(r"([a-z][\w.]*+)\[([^\[\]]*+)\](?:\[([^\[\]]*+)\])?([a-z_]++(?::\d++)?)?")
_WRAPPED = re.compile(r"(\w++)\((.*)\)")
PLACEMENT = re.compile(r"R|[A-Za-z_]++\((?:[^()]|\([^()]*+\))*+\)(?:\[\d++\])?")
_LONGEST = 20_000
_SCALAR_TYPES = {"int", "float", "bool", "torch.SymInt", "torch.SymFloat", "torch.SymBool"}
_TENSOR_TYPES = {"torch.Tensor", "torch.nn.parameter.Parameter", "torch.distributed.tensor.DTensor"}


def annotated_value(name: str, annotation: str | None) -> Value:
    return Value(name, *_facts(annotation)) if annotation and len(annotation) < _LONGEST else Value(name)


@lru_cache(maxsize=4096)
def _facts(annotation: str) -> tuple[Any, ...]:
    """The fields of a Value that follow its name. Values of one type share them."""
    text = annotation.strip().removeprefix("Tensor ").strip("\"'")
    wrapper, inside = found.groups() if (found := _WRAPPED.fullmatch(text)) else ("", text)
    if wrapper == "Sym":
        return ValueKind.SCALAR, None, None, None, None, None, None, None, None, size(inside)
    tensor = _TENSOR.match(inside)
    dtype = tensor and dtype_abbreviation(tensor[1])
    if tensor and (dtype or re.fullmatch(r"[a-z]{1,2}\d\w*", tensor[1])):
        stride = None if tensor[3] is None else sizes(tensor[3])
        placements = tuple(PLACEMENT.findall(inside, tensor.end())) if wrapper == "DTensor" else ()
        return ValueKind.TENSOR, dtype or tensor[1], sizes(tensor[2]), stride, tensor[4], placements or None
    if text in _SCALAR_TYPES:
        return (ValueKind.SCALAR,)
    if text in _TENSOR_TYPES:
        return (ValueKind.TENSOR,)
    return (ValueKind.OTHER,) if text.endswith("DeviceMesh") else ()
