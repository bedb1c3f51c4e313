"""Whether two views of one storage share any element."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

from fxlens.model import Arg, Call, Dim, Graph, Node, Ref, Seq
from fxlens.model.sizes import ITEM_BYTES, symbols
from fxlens.ops import argument, effects, op_name
from fxlens.ops.groups import NARROWING, SPLITS
from planners.facts.aliasing import picked_item, storages
from planners.facts.strides import Layouts, Sizes

_TO_THE_END = 2**62  # An open slice is traced as ending at the largest int64.
_SPARE = 8
_MOST_VIEWS = 32
_MOST_WORK: Any = 100_000  # NumPy's stubs know only its two special values.
_Layout = tuple[Sizes, Sizes, int]
"""A shape, its strides, and the bytes of one element."""


class Overlaps:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._offsets: dict[str, tuple[int | None, bool]] = {}
        """By value: its first byte in the storage, and whether it may be a mere part of it."""
        self._assigned: dict[str, _Layout] = {}
        """By `setitem` node: the layout of the elements that it assigns."""

    def part_touched(self, node: Node, value: str) -> str:
        """Returns the name to give `between`. Dynamo prints `x[2:4] = y` without a view, so the node stands for one."""
        if node.target != "operator.setitem" or node.args[:1] != [Ref(value)]:
            return value
        start, _ = self._offset(value)
        layout = self._layout(value)
        if start is None or layout is None or (part := _indexed(layout, argument(node, 1, "index"))) is None:
            return value
        self._offsets[node.name], self._assigned[node.name] = (start + part[0], True), part[1]
        return node.name

    def between(self, one: str, other: str) -> bool | None:
        """Whether two views share an element, or None if both are slices and the graph does not say where they lie."""
        (start, is_part), (other_start, other_is_part) = self._offset(one), self._offset(other)
        if one == other or not (is_part and other_is_part):
            return True
        layouts = self._layout(one), self._layout(other)
        if start is None or other_start is None or layouts[0] is None or layouts[1] is None:
            parts = self._parts_behind(one)
            is_apart = any(parts.get(split, item) != item for split, item in self._parts_behind(other).items())
            return False if is_apart else None
        return _share_a_byte((start, *layouts[0]), (other_start, *layouts[1]))

    def _parts_behind(self, name: str) -> dict[str, int]:
        """Returns, for each split that a view comes from, its part. Those are apart whatever the sizes."""
        parts: dict[str, int] = {}
        for _ in range(_MOST_VIEWS):
            if not (step := self._view_step(name)) or op_name(step[0]) == "as_strided":
                break
            node, name = step
            item, maker = picked_item(node), self._graph.index.position.get(name)
            if item is not None and item >= 0 and maker is not None and op_name(self._graph.nodes[maker]) in SPLITS:
                parts[name] = item
        return parts

    def are_displaced(self, one: str, other: str) -> bool:
        """Whether two views are known to share elements, and to hold them at different indices."""
        places = [(self._offset(name)[0], self._layout(name)) for name in (one, other)]
        is_known = all(start is not None and layout is not None for start, layout in places)
        return is_known and places[0] != places[1] and self.between(one, other) is True

    @cached_property
    def _layouts(self) -> Layouts:
        """The graph's layouts.

        A symbol without a value is taken to lie beyond every slice along it, which keeps slices apart.
        """
        reach: dict[str, int] = defaultdict(lambda: _SPARE)
        for node in self._graph.nodes:
            if (
                (op_name(node) in NARROWING or op_name(node) == "setitem")
                and node.reads
                and (whole := self._graph.index.values.get(node.reads[0].value))
            ):
                for size, bounds in _bounds_by_size(node, whole.shape or ()):
                    for symbol in symbols(size):
                        reach[symbol] += sum(abs(bound) for bound in _numbers(bounds) if bound < _TO_THE_END)
        return Layouts(self._graph, reach)

    def _layout(self, name: str) -> _Layout | None:
        if name in self._assigned:
            return self._assigned[name]
        value = self._graph.index.values.get(name)
        if value is None or value.shape is None or value.dtype not in ITEM_BYTES:
            return None
        shape, stride = self._layouts.shape(value), self._layouts.stride(value)
        if shape is None or len(shape) != len(stride) or max(shape, default=0) >= _TO_THE_END:
            return None
        return shape, stride, ITEM_BYTES[value.dtype]

    def _offset(self, name: str) -> tuple[int | None, bool]:
        chain: dict[str, tuple[Node, str]] = {}
        at = name
        while at not in self._offsets and at not in chain and (step := self._view_step(at)):
            chain[at] = step
            at = step[1]
        start, is_part = self._offsets.get(at, (0, False))
        for view, (node, base) in reversed(chain.items()):
            self._layouts.follow(node, effects(node, self._graph.modules), base)
            if op_name(node) in NARROWING:
                shift = self._shift(node, base)
                start, is_part = None if start is None or shift is None else start + shift, True
            self._offsets[view] = start, is_part
        return start, is_part

    def _view_step(self, name: str) -> tuple[Node, str] | None:
        graph, found = self._graph, storages(self._graph)
        if graph.kind != "fx" or name not in graph.index.producer:
            return None
        node = graph.nodes[graph.index.producer[name]]
        if found.of.get(name) == name and (name not in found.parts or op_name(node) not in SPLITS):
            return None
        effect = effects(node, graph.modules)
        return (node, base) if effect and (base := effect.alias_of(0)) else None

    def _shift(self, node: Node, base: str) -> int | None:
        """Returns how many bytes after `base` the node's result starts."""
        name, item = op_name(node), picked_item(node)
        if name in SPLITS:
            return 0
        if base in storages(self._graph).parts:
            return self._part_shift(self._graph.index.node(base), item)
        if not (layout := self._layout(base)):
            return None
        shape, stride, size = layout
        if name == "getitem":
            parts = _index_parts(argument(node, 1, "index"), len(shape))
            starts = None if parts is None else {dim: _start_of(part) for dim, part in parts.items()}
        elif name in ("slice", "select", "narrow") and type(dim := argument(node, 1, "dim", 0)) is int and shape:
            starts = {dim % len(shape): argument(node, 2, "index" if name == "select" else "start")}
        else:
            return None
        if starts is None or not all(start is None or type(start) is int for start in starts.values()):
            return None
        return size * sum(slice(start, None).indices(shape[dim])[0] * stride[dim] for dim, start in starts.items())

    def _part_shift(self, split: Node, item: int | None) -> int | None:
        layout = self._layout(split.reads[0].value) if split.reads and op_name(split) in SPLITS else None
        name = op_name(split)
        dim, sizes = argument(split, 1 if name == "unbind" else 2, "dim", 0), argument(split, 1, "split_size")
        if not layout or not layout[0] or item is None or item < 0 or type(dim) is not int or name == "tensor_split":
            return None
        shape, stride, size = layout
        dim %= len(shape)
        if name == "unbind":
            start = item
        elif isinstance(sizes, Seq) and all(type(length) is int for length in sizes.items):
            start = sum(length for length in sizes.items[:item] if isinstance(length, int))
        elif type(sizes) is int and sizes > 0:
            start = item * (-(-shape[dim] // sizes) if "chunk" in name else sizes)
        else:
            return None
        return start * stride[dim] * size


def _indexed(layout: _Layout, index: Arg) -> tuple[int, _Layout] | None:
    """Returns the first byte and the layout of `x[index]`, for an index of plain numbers and slices."""
    (shape, stride, size), lengths = layout, list(layout[0])
    steps, start = list(stride), 0
    if (parts := _index_parts(index, len(shape))) is None or (isinstance(index, Seq) and not index.is_tuple):
        return None
    for dim, part in parts.items():
        if type(part) is int and -shape[dim] <= part < shape[dim]:
            taken = range(shape[dim])[part:][:1]
        elif isinstance(part, Call) and len(part.args) == 3 and part.args[2] != 0:
            bounds = [bound for bound in part.args if bound is None or type(bound) is int]
            if len(bounds) < 3:
                return None
            taken = range(shape[dim])[slice(*bounds)]
        else:
            return None
        start, lengths[dim], steps[dim] = start + taken.start * stride[dim], len(taken), taken.step * stride[dim]
    return start * size, (tuple(lengths), tuple(steps), size)


def _index_parts(index: Arg, rank: int) -> dict[int, Arg] | None:
    parts = [part for part in (index.items if isinstance(index, Seq) else [index]) if part is not None]
    by_dim: dict[int, Arg] = {}
    dim = 0
    for at, part in enumerate(parts):
        if getattr(part, "text", "") == "Ellipsis":
            dim = rank - (len(parts) - at - 1)
            continue
        if not 0 <= dim < rank:
            return None
        by_dim[dim] = part
        dim += 1
    return by_dim


def _bounds_by_size(node: Node, shape: tuple[Dim, ...]) -> list[tuple[Dim, list[Arg]]]:
    """Returns each size that a node may slice, with the arguments that say where."""
    name, given = op_name(node), [*node.args, *node.kwargs.values()]
    if name in ("getitem", "setitem") and (parts := _index_parts(argument(node, 1, "index"), len(shape))):
        return [(shape[dim], [part]) for dim, part in parts.items()]
    dim = argument(node, 2 if name in SPLITS - {"unbind"} else 1, "dim", 0)
    if shape and type(dim) is int and name in ("slice", "select", "narrow", *SPLITS):
        return [(shape[dim % len(shape)], given)]
    return [(size, given) for size in shape]


def _numbers(args: Iterable[Arg]) -> Iterator[int]:
    for arg in args:
        if isinstance(arg, int):
            yield arg
        elif isinstance(arg, Seq | Call):
            yield from _numbers(arg.items if isinstance(arg, Seq) else arg.args)


def _start_of(part: Arg) -> Arg:
    return (part.args[0] if len(part.args) > 1 else None) if isinstance(part, Call) else part


def _share_a_byte(*views: tuple[int, Sizes, Sizes, int]) -> bool | None:
    import numpy as np
    from numpy.lib.stride_tricks import as_strided

    # NumPy solves this from addresses, shapes and strides alone: nothing reads these arrays' memory.
    anchor = np.zeros(1, np.uint8)
    try:
        arrays = [
            as_strided(as_strided(anchor, (start + 1,), (1,))[start:], (*shape, size), (*(s * size for s in stride), 1))
            for start, shape, stride, size in views
        ]
        return bool(np.shares_memory(arrays[0], arrays[1], max_work=_MOST_WORK))
    except (ValueError, OverflowError, RuntimeError):
        return None
