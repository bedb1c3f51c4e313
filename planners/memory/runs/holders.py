"""Sums allocations by the module, or by the source line, that made them."""

from collections.abc import Callable, Hashable, Iterable
from typing import Generic, NamedTuple, TypeVar

from fxlens.model import Graph, SourceLine
from fxlens.model.runs import Allocation
from fxlens.model.sizes import format_bytes
from fxlens.wording import counted

_Key = TypeVar("_Key", bound=Hashable)


class Holder(NamedTuple, Generic[_Key]):
    key: _Key | None
    """None stands for all that the file does not attribute."""
    bytes: int
    blocks: int
    node: int | None
    """The node that made the largest of its blocks."""


def source_of(graph: Graph, made: Allocation) -> SourceLine | None:
    return made.source or (None if made.node is None else graph.nodes[made.node].source)


def module_of(graph: Graph, made: Allocation) -> str | None:
    return made.module or (None if made.node is None else graph.nodes[made.node].module or None)


def by_line(graph: Graph, allocations: Iterable[Allocation]) -> list[Holder[SourceLine]]:
    """Sums allocations by the line that made them, the largest sum first."""
    return _holders(allocations, lambda made: source_of(graph, made))


def by_module(graph: Graph, allocations: Iterable[Allocation]) -> list[Holder[str]]:
    """Sums allocations by the innermost module that made them or owns them, the largest sum first."""
    return _holders(allocations, lambda made: module_of(graph, made))


def pattern_of(path: str) -> str:
    """Replaces the numbers in a module path, so that `layers.3.mlp` gives `layers.*.mlp`."""
    return ".".join("*" if part.isdecimal() else part for part in path.split("."))


def line_in_words(source: SourceLine | None) -> str:
    if source is None:
        return "no recorded line"
    if source.code:
        return f"{source.brief}  {source.code}"
    return f"{source.brief} in {source.function}" if source.function else source.brief


def holder_in_words(holder: Holder[SourceLine]) -> str:
    return f"{format_bytes(holder.bytes)} in {counted(holder.blocks, 'block')} from {line_in_words(holder.key)}"


def _holders(allocations: Iterable[Allocation], key_of: Callable[[Allocation], _Key | None]) -> list[Holder[_Key]]:
    groups: dict[_Key | None, list[Allocation]] = {}
    for made in allocations:
        groups.setdefault(key_of(made), []).append(made)
    found = [
        Holder(key, sum(made.bytes for made in group), len(group), max(group, key=lambda made: made.bytes).node)
        for key, group in groups.items()
    ]
    return sorted(found, key=lambda holder: -holder.bytes)
