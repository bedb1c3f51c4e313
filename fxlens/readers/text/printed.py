"""Sizes, devices and lists as PyTorch prints them, in FX text and in scheduler dumps alike."""

import re
from functools import lru_cache
from typing import Any

from fxlens.model import Dim, Value, ValueKind
from fxlens.model.sizes import dtype_abbreviation

_INTEGER = re.compile(r"-?[0-9]{1,18}")
_DEVICE = re.compile(r"type='(\w++)'(?:, index=(\d++))?")
_PUNCTUATION = re.compile(r"""[(\[{]|[)\]}]|,|"[^"]*+"|'[^']*+'""")


def size(text: str) -> Dim:
    text = text.strip()
    return int(text) if _INTEGER.fullmatch(text) else text


def sizes(text: str) -> tuple[Dim, ...]:
    """Parses a list of sizes without its brackets. `Max(1, s0), 8` holds two."""
    return tuple(map(size, split_top_level(text)))


def device_in(text: str) -> str | None:
    """Finds a device in text: `cuda:1` for `device(type='cuda', index=1)`."""
    return ":".join(filter(None, found.groups())) if (found := _DEVICE.search(text)) else None


def split_top_level(text: str, separator: str = ",") -> list[str]:
    """Splits at the commas that stand outside brackets and quotes. An empty last piece is left off."""
    pieces = []
    depth = start = 0
    for mark in _PUNCTUATION.finditer(text):
        sign = mark[0]
        if sign == ",":
            if depth == 0 and text.startswith(separator, mark.start()):
                pieces.append(text[start : mark.start()].strip())
                start = mark.end()
        elif len(sign) == 1:
            depth += 1 if sign in "([{" else -1
    last = text[start:].strip()
    return [*pieces, last] if last else pieces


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
    """Parses an annotation into the fields of a Value that follow its name. Values of one type share them."""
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
