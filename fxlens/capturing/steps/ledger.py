"""The storages that are alive, and which value each tensor on them is. It keeps no tensor or storage alive."""

import gc
import weakref
from collections.abc import Iterator
from functools import cache
from typing import Any

import torch

from fxlens.capturing.fake.storages import is_on_gpu
from fxlens.capturing.steps.events import GPU, Allocated, Event, Freed, Use, Used
from fxlens.capturing.steps.intercepting import never_compiled
from fxlens.capturing.values import dtype_name
from fxlens.model import Value, ValueKind

_PLAIN = (torch.Tensor, torch.nn.Parameter)
_STRIDED, _TENSOR = torch.strided, ValueKind.TENSOR
_FAKE = "FakeTensor"
_dtype = cache(dtype_name)
device_name = cache(str)


class Storage(weakref.ref[Any]):
    """A weak reference to a storage. One to a tensor would make `torch.utils.swap_tensors` fail."""

    __slots__ = ("bytes", "device", "key", "latest", "name", "use", "views", "writer")
    key: int
    name: str
    bytes: int
    device: str
    use: int
    views: dict[int, Value]
    """The values that live in it, by the address of each tensor's implementation."""
    latest: Value | None
    writer: str | None
    """The node that last wrote to it in place."""


def plain_tensors(tensor: Any) -> Iterator[torch.Tensor]:
    """Yields the dense tensors that hold a tensor's memory: itself, or a DTensor's shard, or a sparse one's parts."""
    if hasattr(tensor, "__tensor_flatten__"):
        for name in tensor.__tensor_flatten__()[0]:
            if isinstance(inner := getattr(tensor, name), torch.Tensor):
                yield from plain_tensors(inner)
    elif tensor.layout is torch.sparse_coo:
        with torch._C._DisableTorchDispatch():
            parts = tensor._values(), tensor._indices()
        yield from parts
    elif tensor.layout is _STRIDED and torch._C._has_storage(tensor) and not torch.nn.parameter.is_lazy(tensor):
        yield tensor


def tensors_in(result: Any) -> Iterator[torch.Tensor]:
    if isinstance(result, torch.Tensor):
        yield result
    elif isinstance(result, (tuple, list, dict)):
        for item in result.values() if isinstance(result, dict) else result:
            yield from tensors_in(item)


def instances(kind: type) -> list[Any]:
    """Finds every live object of a class. `isinstance` would wake lazy modules and proxies."""
    return [one for one in gc.get_objects() if issubclass(type(one), kind)]


class Ledger:
    def __init__(self, events: list[Event]) -> None:
        self._add = events.append
        self._live: dict[int, Storage] = {}
        self._unnamed = 0
        self.live_bytes: dict[str, int] = {}
        self._highest: dict[str, int] = {}
        self._has_new_high = False

    def close(self) -> None:
        self._live.clear()  # The callback of a reference that is gone is never called.

    def find(self, tensor: Any) -> Storage | None:
        """Returns the record of the storage under a tensor, if there is one yet."""
        if type(tensor) not in _PLAIN or tensor.layout is not _STRIDED:
            tensor = next(plain_tensors(tensor), None)
            if tensor is None:
                return None
        try:
            return self._live.get(tensor.untyped_storage()._cdata)
        except NotImplementedError:  # Under torch.func, a module is given wrappers that have no storage.
            return None

    def of_storage(self, storage: Any) -> Storage | None:
        return self._live.get(storage._cdata)

    def count(self, tensor: Any, node: str | None, name: str | None = None, inner: str | None = None) -> Storage | None:
        """Counts a tensor's storage as made by `node`, unless it is counted already at its present size."""
        if type(tensor) in _PLAIN and tensor.layout is _STRIDED:
            try:
                return self._count(tensor, node, name, inner)
            except NotImplementedError:  # A wrapper of torch.func, which a list or a traceback has kept.
                return None
        parts = enumerate(plain_tensors(tensor))
        found = [self._count(part, node, None if at else name, inner) for at, part in parts]
        return found[0] if found else None

    def _count(self, tensor: Any, node: str | None, name: str | None, inner: str | None) -> Storage:
        storage = tensor.untyped_storage()
        held = self._live.get(storage._cdata)
        if held is None:
            held = self._live[storage._cdata] = Storage(storage, self._freed)
            if name is None:
                self._unnamed += 1
                name = f"storage {self._unnamed}"
            held.key, held.name, held.device = storage._cdata, name, device_name(tensor.device)
            held.bytes, held.use, held.views, held.latest, held.writer = 0, 0, {}, None, None
            if held.device != "meta" and type(tensor).__name__ == _FAKE:
                held.device = "meta"
            elif held.device == "cpu" and is_on_gpu(storage):
                held.device = GPU
        if storage.nbytes() != held.bytes:
            self.resized(held, storage.nbytes(), node, inner)
        return held

    def resized(self, held: Storage, size: int, node: str | None, inner: str | None = None) -> None:
        growth, held.bytes = size - held.bytes, size
        if held.device != "meta":
            self._add(Allocated(held.name, size, held.device, node, inner))
            self.live_bytes[held.device] = total = self.live_bytes.get(held.device, 0) + growth
            if total > self._highest.get(held.device, 0):
                self._highest[held.device], self._has_new_high = total, True

    def take_new_high(self) -> bool:
        """Returns whether a device has been fuller than ever since this was last asked."""
        has_new_high, self._has_new_high = self._has_new_high, False
        return has_new_high

    @never_compiled
    def _freed(self, held: Storage) -> None:
        if self._live.pop(held.key, None) is not None and held.bytes and held.device != "meta":
            self._add(Freed(held.name))
            self.live_bytes[held.device] -= held.bytes

    def count_existing(self) -> None:
        """Counts the tensors that were made before the record began."""
        with torch._C.DisableTorchFunction():
            for tensor in instances(torch.Tensor):
                if type(tensor).__name__ not in (_FAKE, "FunctionalTensor"):
                    self.count(tensor, None)
                    if isinstance(tensor, torch.nn.Parameter):
                        self.mark(tensor, Use.PARAMETER)
                        if tensor.is_leaf and tensor.grad is not None:
                            self.count(tensor.grad, None)
                            self.mark(tensor.grad, Use.GRADIENT)

    def mark(self, tensor: Any, use: Use, owner: int | None = None) -> None:
        for part in plain_tensors(tensor):
            if held := self._live.get(part.untyped_storage()._cdata):
                self.mark_storage(held, use, owner)

    def mark_storage(self, held: Storage, use: Use, owner: int | None = None) -> None:
        if use > held.use or owner is not None:
            held.use = max(use, held.use)
            self._add(Used(held.name, use, owner))

    def value_of(self, tensor: Any, held: Storage) -> Value | None:
        """Returns the value that a tensor is, or None if no node has given a tensor on its storage."""
        if type(tensor) not in _PLAIN:
            tensor = next(plain_tensors(tensor))
        value = held.views.get(tensor._cdata)
        if tensor.is_nested or (value is not None and value.shape == tensor.shape):
            return value or held.latest
        # Autograd and generated code make tensors without an op, on storages that are known.
        shape, stride = tensor.shape, tensor.stride()
        alike = (one for one in reversed(held.views.values()) if one.shape == shape and one.stride == stride)
        return next(alike, held.latest)

    def describe(self, tensor: Any, name: str, node: str) -> Value:
        """Returns the value for a tensor that `node` gave, which later nodes will read under that name."""
        held = self.count(tensor, node, name)
        if held is not None and type(tensor) not in _PLAIN:
            tensor = next(plain_tensors(tensor))
        value = Value(name, _TENSOR, _dtype(tensor.dtype), None, None, device_name(tensor.device))
        if not tensor.is_nested:
            value.shape = tuple(tensor.shape)
            value.stride = tensor.stride() if tensor.layout is _STRIDED else None
        if held is not None:
            value.storage = held.name
            held.views[tensor._cdata] = held.latest = value
        return value
