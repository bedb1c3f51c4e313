"""Which values of a live FX graph share memory.

Passes rewire nodes without refreshing their example values, so an example's storage is trusted only
between a node and its own inputs, and an op's schema outranks it.
"""

import operator
from collections.abc import Iterator
from functools import cache
from typing import Any

import torch
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from fxlens.capturing.values import Symbols, is_dtensor
from fxlens.model import Value, ValueKind
from fxlens.model.sizes import evaluate, value_bytes
from fxlens.ops import op_key
from fxlens.ops.table import UNMARKED_VIEWS


class StorageNamer:
    """Sets `Value.storage` to the name of the value that owns the memory. Call `name` in graph order."""

    def __init__(self, symbols: Symbols) -> None:
        self._symbols = symbols
        self._values: dict[torch.fx.Node, Value] = {}
        self._held: dict[torch.fx.Node, dict[int, str | None]] = {}
        self._of_inputs: dict[int, str | None] = {}

    def name(self, node: torch.fx.Node, value: Value, example: Any) -> None:
        self._values[node] = value
        held = self._held[node] = {}
        tensors = list(_tensors(value, example))
        if not tensors:
            return
        if node.op in ("placeholder", "get_attr"):
            owners = self._of_inputs
        else:
            owners = {key: name for source in node.all_input_nodes for key, name in self._held.get(source, {}).items()}
        base, may_copy = self._base(node)
        for part, tensor in tensors:
            storage = _storage(tensor)
            if base is not None and not may_copy:
                part.storage = base.storage
            elif storage is not None and storage._cdata in owners:
                part.storage = owners[storage._cdata]
            elif storage is not None and base is None:
                part.storage = owners[storage._cdata] = part.name
                if not is_dtensor(tensor):
                    self._measure(part, storage)
            if storage is not None:
                held[storage._cdata] = part.storage

    def _base(self, node: torch.fx.Node) -> tuple[Value | None, bool]:
        """Returns the value that a node's results alias by its op alone, and whether the op may copy instead."""
        first = node.args[0] if node.args else None
        source = self._values.get(first) if isinstance(first, torch.fx.Node) else None
        if source is None:
            return None, False
        if node.target is operator.getitem and source.kind is ValueKind.TUPLE:
            at = node.args[1]
            known = type(at) is int and 0 <= at < len(source.items) and source.items[at].kind is ValueKind.TENSOR
            return (source.items[at] if known else None), False
        if isinstance(node.target, torch._ops.OpOverload) and source.kind is ValueKind.TENSOR:
            aliases, may_copy = _aliasing(node.target)
            return (source if aliases else None), may_copy
        return None, False

    def _measure(self, value: Value, storage: Any) -> None:
        size = self._symbols.dim(storage.nbytes())
        if evaluate(size, self._symbols.hints) != value_bytes(value, self._symbols.hints):
            value.storage_bytes = size


@cache
def _aliasing(op: Any) -> tuple[bool, bool]:
    schema = op._schema
    if op_key(schema.name) in UNMARKED_VIEWS:
        return True, False
    first = schema.arguments[0].alias_info
    if first is None or len(schema.returns) != 1 or schema.returns[0].alias_info is None:
        return False, False
    if first.is_write:
        return first.before_set == schema.returns[0].alias_info.before_set, False
    # Composite ops such as reshape and contiguous are marked as views, and copy when they must.
    return True, op.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd)


def _tensors(value: Value, example: Any) -> Iterator[tuple[Value, Any]]:
    if isinstance(example, torch.Tensor):
        yield value, example
    elif value.kind is ValueKind.TUPLE:
        for item, part in zip(value.items, example, strict=True):
            yield from _tensors(item, part)


def _storage(tensor: Any) -> Any:
    if is_dtensor(tensor):
        tensor = tensor._local_tensor
    if type(tensor).__name__ == "AsyncCollectiveTensor":
        tensor = tensor.elem
    if tensor.layout is not torch.strided or is_traceable_wrapper_subclass(tensor):
        return None
    try:
        return tensor.untyped_storage()
    except RuntimeError:  # A tensor inside vmap or grad has none.
        return None
