"""Memory layouts, as far as they decide whether `reshape` or `contiguous` copies."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from fxlens.model import Graph, Node, Ref, Seq, Value
from fxlens.model.sizes import evaluate
from fxlens.ops import Effects, argument, op_name
from fxlens.ops.groups import KEEP_LAYOUT, RESHAPES

Sizes = tuple[int, ...]

_ANY_SIZE = 7  # Whether a tensor can be viewed is the same for every size above 1.


def contiguous(shape: Sizes, order: Sequence[int] | None = None) -> Sizes:
    """Returns the strides of a dense tensor whose dimensions lie in `order`, the outermost first."""
    stride, step = [0] * len(shape), 1
    for dim in reversed(order or range(len(shape))):
        stride[dim], step = step, step * max(shape[dim], 1)
    return tuple(stride)


def channels_last(shape: Sizes) -> Sizes:
    return contiguous(shape, [0, *range(2, len(shape)), 1]) if len(shape) > 2 else contiguous(shape)


def same_layout(shape: Sizes, stride: Sizes, other: Sizes) -> bool:
    return 0 in shape or all(size == 1 or a == b for size, a, b in zip(shape, stride, other, strict=False))


def viewed(shape: Sizes, stride: Sizes, new_shape: Sizes) -> Sizes | None:
    """Returns the strides of a view with `new_shape`, or None if that takes a copy."""
    runs: list[list[int]] = []  # Stretches of dimensions that are evenly spaced: [elements, step], innermost first.
    for size, step in zip(reversed(shape), reversed(stride), strict=False):
        if size != 1 and runs and runs[-1][0] * runs[-1][1] == step:
            runs[-1][0] *= size
        elif size != 1:
            runs.append([size, step])
    if len(runs) < 2 or 0 in shape or 0 in new_shape:
        return tuple(step * (runs[0][1] if runs else 1) for step in contiguous(new_shape))
    runs.reverse()
    result = []
    for size in reversed(new_shape):
        left, step = runs[-1] if runs else (1, 1)
        if left % size:
            return None
        result.append(step)
        if runs and size > 1:
            runs[-1:] = [[left // size, step * size]] if left > size else []
    return tuple(reversed(result))


class Layouts:
    """Strides as recorded, or else followed through the nodes that have been shown to `follow`."""

    def __init__(self, graph: Graph, stand_ins: Mapping[str, int] | None = None) -> None:
        """`stand_ins` serve for symbols that have no value."""
        self._values = graph.index.values
        self._dims = defaultdict(lambda: _ANY_SIZE, {**(stand_ins or {}), **graph.dims})
        self._followed: dict[str, Sizes] = {}

    def shape(self, value: Value) -> Sizes | None:
        return self._numbers(value.shape)

    def stride(self, value: Value) -> Sizes:
        """Returns a value's strides. A tensor of which nothing else is known is contiguous."""
        return self._numbers(value.stride) or self._followed.get(value.name) or contiguous(self.shape(value) or ())

    def follow(self, node: Node, effect: Effects | None, base: str | None) -> None:
        """Works out the strides of the node's result, which is a view of `base` if that is given."""
        result = node.outputs[0]
        if result.stride is not None or not node.reads or effect is None:
            return
        shape, source = self.shape(result), self._values.get(base or node.reads[0].value)
        if source is None:
            return
        if shape is None or source.shape is None:  # A tuple of views, or one of them: all have the base's strides.
            if base is not None and (source.shape is not None or source.name in self._followed):
                self._follow_tuple(node, source)
            return
        name = op_name(node)
        if base is not None:
            stride = self._of_view(node, name, source, shape)
        elif "channels_last" in str(wanted := node.kwargs.get("memory_format", "preserve")):
            stride = channels_last(shape)
        elif (effect.pointwise or name in KEEP_LAYOUT or effect.condition == "same type") and "preserve" in str(wanted):
            stride = self._like_inputs(node, shape)
        else:
            return
        if stride and len(stride) == len(shape):
            self._followed[result.name] = stride

    def _follow_tuple(self, node: Node, source: Value) -> None:
        stride = list(self.stride(source))
        dim = argument(node, 1, "dim", 0)
        if op_name(node) == "unbind" and isinstance(dim, int) and -len(stride) <= dim < len(stride):
            del stride[dim]
        shape = node.outputs[0].shape
        if shape is None or len(shape) == len(stride):
            self._followed[node.name] = tuple(stride)

    def _like_inputs(self, node: Node, shape: Sizes) -> Sizes | None:
        for edge in node.reads:
            source = self._values.get(edge.value)
            if source and source.shape and len(source.shape) == len(shape):
                stride = self.stride(source)
                if 0 not in stride and len(stride) == len(shape) and (source.shape.count(1) <= shape.count(1)):
                    return contiguous(shape, sorted(range(len(shape)), key=lambda dim: -stride[dim]))
        return None

    def _of_view(self, node: Node, name: str, source: Value, shape: Sizes) -> Sizes | None:
        old_shape, stride = self.shape(source) or (), self.stride(source)
        rank = len(stride)
        if name == "getattr":
            name = str(argument(node, 1, "name"))
        if name in RESHAPES or node.op == "call_module":
            return viewed(old_shape, stride, shape)
        if name in ("t", "T", "H"):
            return stride[::-1]
        if name in ("expand", "expand_as", "broadcast_to"):
            kept = [step if size != 1 else 0 for size, step in zip(old_shape, stride, strict=False)]
            return (*[0] * (len(shape) - rank), *kept)
        if name == "getitem":
            return _indexed(stride, node)
        if name == "slice":
            dim, step = argument(node, 1, "dim", 0), argument(node, 4, "step", 1)
            if rank and isinstance(dim, int) and isinstance(step, int):
                return tuple(old * step if at == dim % rank else old for at, old in enumerate(stride))
        flat = [part for arg in (*node.args[1:], *node.kwargs.values()) for part in getattr(arg, "items", [arg])]
        dims = [dim % rank for dim in flat if type(dim) is int] if rank else []
        order = list(range(rank))
        if name in ("mT", "mH") and rank > 1:
            order[-2:] = order[-1], order[-2]
        elif name in ("transpose", "transpose_", "swapaxes", "swapdims") and len(dims) == 2:
            order[dims[0]], order[dims[1]] = order[dims[1]], order[dims[0]]
        elif name in ("movedim", "moveaxis") and len(dims) == 2:
            order.insert(dims[1], order.pop(dims[0]))
        elif name == "permute":
            order = dims
        elif name == "select" and dims:
            del order[dims[0]]
        return tuple(stride[dim] for dim in order)

    def _numbers(self, sizes: Sequence[int | str] | None) -> Sizes | None:
        if sizes is None:
            return None
        numbers = tuple(size if type(size) is int else evaluate(size, self._dims) for size in sizes)
        return None if None in numbers else numbers  # type: ignore[return-value]


def _indexed(stride: Sizes, node: Node) -> Sizes:
    index = argument(node, 1, "index")
    parts = index.items if isinstance(index, Seq) else [index]
    taken = sum(part is not None and getattr(part, "text", "") != "Ellipsis" for part in parts)
    left, result = list(stride), []
    for part in parts:
        if part is None:
            result.append(1)
        elif getattr(part, "text", "") == "Ellipsis":
            skipped = max(len(stride) - taken, 0)
            result, left = result + left[:skipped], left[skipped:]
        elif left and isinstance(part, int | Ref):
            del left[0]
        elif left:
            every = [*getattr(part, "args", []), None, None, None][2]
            result.append(left.pop(0) * (every if isinstance(every, int) else 1))
    return (*result, *left)
