"""The values inside a scheduler dump: dependencies and layouts."""

import math
import re
from functools import lru_cache
from typing import NamedTuple

from fxlens.model import Dim, Edge, EdgeKind
from fxlens.model.sizes import dtype_abbreviation
from fxlens.readers.text import printed

_DEPENDENCY = re.compile(r"\b(Memory|Star|Weak)Dep\(\s*(?:name=)?'([^']*)'")
_WORD = re.compile(r"[A-Za-z_]\w*")
_LAYOUT_CLASS = re.compile(r"(?:<[\w.]*\.)?(\w+)")
_STRIDED = re.compile(r"\('([\w:]+)', (torch\.\w+), size=")


class Layout(NamedTuple):
    name: str
    device: str | None = None
    dtype: str | None = None
    shape: tuple[Dim, ...] | None = None
    stride: tuple[Dim, ...] | None = None


@lru_cache(maxsize=4096)
def parse_layout(text: str) -> Layout | None:
    if not (named := _LAYOUT_CLASS.match(text)):
        return None
    if strided := _STRIDED.match(text, named.end()):
        shape, _, rest = text[strided.end() :].partition(", stride=")
        stride = rest.removesuffix(")").partition(", offset=")[0].partition(", is_pinned=")[0]
        if not rest.endswith(")"):
            return None
        return Layout(named[1], strided[1], dtype_abbreviation(strided[2]), _sizes(shape), _sizes(stride))
    return Layout(named[1], printed.device_in(text))


def parse_dependencies(text: str, met: bool, overwritten: bool) -> list[Edge]:
    """Parses dependencies.

    With `overwritten`, whole-buffer dependencies come back as MUTATION, for the caller to confirm.
    """
    parts = _DEPENDENCY.split(text)
    edges = []
    for at in range(1, len(parts), 3):
        kind, name, rest = parts[at : at + 3]
        if kind == "Weak":
            edges.append(Edge(name, EdgeKind.WEAK, keeps_alive="is_fake=True" not in rest, met=met))
        elif kind == "Star":
            edges.append(Edge(name, EdgeKind.MUTATION if overwritten else EdgeKind.DATA, met=met))
        else:
            edges.append(Edge(name, met=met, elements=_elements(rest) if met else None))
    return edges


def parse_accesses(text: str) -> list[tuple[str, str]]:
    """Returns each dependency's buffer, with its index and ranges as text, which is empty if it has none."""
    parts = _DEPENDENCY.split(text)
    return [
        (parts[at + 1], parts[at + 2].partition("}")[0] if parts[at] == "Memory" else "")
        for at in range(1, len(parts), 3)
        if parts[at] != "Weak"
    ]


def last_loads(loop: list[str]) -> dict[str, Dim | None]:
    """Maps each buffer that a loop body loads to the elements read by the last index that it is newly loaded at."""
    assigned: dict[str, str] = {}
    loads: dict[tuple[str, str], None] = {}
    for line in loop:
        name, _, expression = line.partition(" = ")
        words = expression.split("'")
        if len(words) == 3 and words[0] == "self.get_index(":
            assigned[name] = assigned.get(words[1], "")
        elif len(words) == 3 and words[0] == "ops.load(":
            loads[words[1], assigned.get(words[2].strip(", )"), "")] = None
        else:
            assigned[name] = expression
    return {buffer: _elements(f"{index} {assigned.get('var_ranges', '')}") for buffer, index in loads}


@lru_cache(maxsize=4096)
def _elements(access: str) -> Dim | None:
    """Multiplies the ranges that an index uses, given text such as `, 64*c0 + c1, {c0: 8, c1: 64})`."""
    index, brace, rest = access.partition("{")
    if not brace or "tmp" in index or "indirect" in index:
        return None
    used = set(_WORD.findall(index))
    ranges = (item.partition(":") for item in printed.split_top_level(rest.partition("}")[0]))
    sizes = [printed.size(size) for variable, _, size in ranges if variable in used]
    numbers = [size for size in sizes if isinstance(size, int)]
    if len(sizes) > 64 or (len(numbers) == len(sizes) and abs(math.prod(numbers)) >= 2**63):
        return None
    return math.prod(numbers) if len(numbers) == len(sizes) else "*".join(f"({size})" for size in sizes)


def _sizes(text: str) -> tuple[Dim, ...]:
    if text.startswith("torch.Size("):
        text = text[len("torch.Size(") : -1]
    return printed.sizes(text[1:-1])
