"""Symbolic sizes and byte counts, without torch and without `eval`."""

from __future__ import annotations

import ast
import math
import operator
import re
from collections.abc import Callable, Mapping
from fractions import Fraction
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from fxlens.errors import Unreadable

if TYPE_CHECKING:
    from fxlens.model import Value

Dim = int | str
"""A size: a number, or an expression such as `s27*s77`."""

# (abbreviation, torch's name, bytes)
_DTYPES = [
    *((f"f{bits}", f"float{bits}", bits // 8) for bits in (16, 32, 64)),
    *((f"i{bits}", f"int{bits}", bits // 8) for bits in (8, 16, 32, 64)),
    *((f"u{bits}", f"uint{bits}", bits // 8) for bits in (8, 16, 32, 64)),
    *((f"c{bits}", f"complex{bits}", bits // 8) for bits in (32, 64, 128)),
    *((f"f8{kind}", f"float8_{kind}", 1) for kind in ("e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz", "e8m0fnu")),
    ("bf16", "bfloat16", 2),
    ("b8", "bool", 1),
    ("f4e2m1fnx2", "float4_e2m1fn_x2", 1),
    ("b16x1", "bits16", 2),
    ("b8x1", "bits8", 1),
    *((f"b{packing}", f"bits{packing}", 1) for packing in ("1x8", "2x4", "4x2")),
]
ITEM_BYTES = {short: size for short, _, size in _DTYPES}
TORCH_DTYPES = {short: name for short, name, _ in _DTYPES}
SCALAR_TYPES = {
    "Float": "f32",
    "Double": "f64",
    "Half": "f16",
    "BFloat16": "bf16",
    "Bool": "b8",
    "Byte": "u8",
    "Char": "i8",
    "Short": "i16",
    "Int": "i32",
    "Long": "i64",
    "ComplexFloat": "c64",
    "ComplexDouble": "c128",
}
"""By the name that PyTorch's C++ uses, as in a flight recorder or in `FloatStorage`."""
_ABBREVIATIONS = {name: short for short, name, _ in _DTYPES} | {short: short for short in ITEM_BYTES}

_LARGEST = 2**127
_LONGEST_EXPRESSION = 4000
_SYMBOL = re.compile(r"\b[A-Za-z_]\w*\b(?!\s*[.(])")  # Not `Max` or `math` in `Max(1, math.floor(s0/2))`.
_BYTE_COUNT = re.compile(r"(\d{1,20}(?:\.\d{1,20})?)\s*(?:([kmgt])(i?))?(b?)", re.IGNORECASE | re.ASCII)


def _power(base: Any, exponent: Any) -> Any:
    if abs(exponent) > 64:
        raise OverflowError
    return Fraction(base) ** exponent


def _divide(left: Any, right: Any) -> Fraction:
    return Fraction(left) / Fraction(right)


_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: _divide,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: _power,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(["Max", "max", "sym_max"], max),
    **dict.fromkeys(["Min", "min", "sym_min"], min),
    **dict.fromkeys(["FloorDiv", "CleanDiv"], operator.floordiv),
    **dict.fromkeys(["Mod", "PythonMod"], operator.mod),
    **dict.fromkeys(["floor", "FloorToInt"], math.floor),
    **dict.fromkeys(["ceiling", "ceil", "CeilToInt"], math.ceil),
    **dict.fromkeys(["trunc", "TruncToInt"], math.trunc),
    **dict.fromkeys(["IntTrueDiv", "FloatTrueDiv", "Rational"], _divide),
    **dict.fromkeys(["Identity", "ToFloat", "Integer", "Float"], operator.pos),
    **dict.fromkeys(["Pow", "PowByNatural"], _power),
    "Abs": abs,
    "RoundToInt": lambda number: round(number),  # A count of digits could make it run for ever.
    "CeilDiv": lambda left, right: -(-left // right),
    "ModularIndexing": lambda base, divisor, modulus: base // divisor % modulus,
}


@lru_cache(maxsize=4096)
def _parse(expression: str) -> ast.expr | None:
    if len(expression) > _LONGEST_EXPRESSION:
        return None
    try:
        return ast.parse(expression.strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _compute(tree: ast.expr, dims: Mapping[str, int]) -> Any:
    match tree:
        case ast.Constant(int() | float() as number):
            result: Any = number
        case ast.Name(symbol):
            result = dims[symbol]
        case ast.BinOp(left, op, right):
            result = _OPERATORS[type(op)](_compute(left, dims), _compute(right, dims))
        case ast.UnaryOp(op, operand):
            result = _OPERATORS[type(op)](_compute(operand, dims))
        case ast.Call(ast.Name(name) | ast.Attribute(attr=name), args):
            result = _FUNCTIONS[name](*(_compute(arg, dims) for arg in args))
        case _:
            raise ValueError
    if abs(result) > _LARGEST or (isinstance(result, Fraction) and result.denominator > _LARGEST):
        raise OverflowError
    return result


def evaluate(size: Dim | None, dims: Mapping[str, int]) -> int | None:
    """Returns the number that `size` stands for, or None if a symbol has no value or the text is not arithmetic."""
    if not isinstance(size, str):
        return size
    if size in dims:
        return dims[size]
    if (tree := _parse(size)) is None:
        return None
    try:
        return int(_compute(tree, dims))
    except (KeyError, ValueError, TypeError, ArithmeticError, RecursionError):
        return None


def symbols(size: Dim | None) -> set[str]:
    return set(_SYMBOL.findall(size)) if isinstance(size, str) else set()


def dtype_abbreviation(name: str) -> str | None:
    """Returns a dtype's short name, such as `f32` for `torch.float32`, `float32` or `f32`."""
    return _ABBREVIATIONS.get(name.removeprefix("torch."))


def element_count(shape: tuple[Dim, ...] | None, dims: Mapping[str, int]) -> int | None:
    if shape is None:
        return None
    count = 1
    for size in shape:
        number = size if type(size) is int else evaluate(size, dims)
        if number is None or number < 0:
            return None
        count *= number
    return count if count <= _LARGEST else None


def value_bytes(value: Value, dims: Mapping[str, int]) -> int | None:
    """Returns a value's elements times its item size, whatever its strides, storage and placements."""
    count = element_count(value.shape, dims)
    item = ITEM_BYTES.get(value.dtype or "")
    return None if count is None or item is None else count * item


def storage_bytes(dtype: str | None, shape: tuple[Dim, ...] | None, stride: tuple[Dim, ...] | None) -> Dim | None:
    """Returns the least storage that holds such a tensor, as a number or an expression. No strides means dense."""
    if shape is None or dtype not in ITEM_BYTES:
        return None
    if 0 in shape:
        return 0
    if stride is None:
        elements = "*".join(f"({size})" for size in (1, *shape))
    else:
        elements = "1" + "".join(f" + (({size}) - 1)*({step})" for size, step in zip(shape, stride, strict=False))
    text = f"{ITEM_BYTES[dtype]}*({elements})"
    return text if symbols(text) else evaluate(text, {})


def format_type(value: Value) -> str:
    """Formats a value's type as `f32[8, 16]`, or as much of it as is known."""
    shape = "" if value.shape is None else f"[{', '.join(map(str, value.shape))}]"
    return f"{value.dtype or ''}{shape}"


def format_bytes(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB", "TiB"):
        if abs(count) < 1024 or unit == "TiB":
            break
        count /= 1024
    return f"{count:.0f} {unit}" if unit == "B" or abs(count) >= 100 else f"{count:.3g} {unit}"


def parse_size(text: str, flag: str) -> int:
    """Parses a number of bytes. GB is 10**9; GiB and a bare G are 2**30."""
    if not (found := _BYTE_COUNT.fullmatch(text.strip())):
        raise Unreadable(flag, f"{text!r} is not a size such as 20GiB, 500MB or 1048576.")
    number, prefix, binary, bytes_sign = found.groups()
    base = 1000 if bytes_sign and not binary else 1024
    return int(Fraction(number) * base ** ("kmgt".index(prefix.lower()) + 1 if prefix else 0))
