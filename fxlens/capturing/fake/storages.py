"""Storages that take no memory, and what is known of any storage's contents."""

import mmap
import sys
from collections.abc import Callable
from typing import Any

import torch

_MOST_DATA = 16 << 10
_MOST_INDICES = 32 << 20
_INDEX_TYPES = (torch.int64, torch.int32, torch.bool)
_NO_RESERVE = 0x4000 if sys.platform == "linux" else 0
_CPU = torch.device("cpu")


def is_small(elements: int, dtype: torch.dtype) -> bool:
    """Whether such a tensor gets real memory. Token ids, masks and indices decide shapes and branches, so more do."""
    return elements * dtype.itemsize <= (_MOST_INDICES if dtype in _INDEX_TYPES else _MOST_DATA)


def is_made_up(storage: Any) -> bool:
    return "fxlens_made_up" in storage.__dict__


def is_on_gpu(storage: Any) -> bool:
    return "fxlens_on_gpu" in storage.__dict__


def mark(storage: Any, made_up: bool = False, on_gpu: bool = False) -> None:
    """Flags a storage.

    PyTorch keeps a storage's Python object, with its attributes, for as long as the storage lives.
    """
    if made_up:
        storage.fxlens_made_up = True
    if on_gpu:
        storage.fxlens_on_gpu = True


def map_file(filename: str, shared: bool = False, nbytes: int = 0) -> Any:
    """Stands in for `UntypedStorage.from_file`, which refuses a file larger than memory, and may write to it."""
    with open(filename, "rb") as file:
        mapping = mmap.mmap(file.fileno(), nbytes, flags=mmap.MAP_PRIVATE | _NO_RESERVE)
    with torch._C._DisableTorchDispatch():
        return torch.frombuffer(mapping, dtype=torch.uint8).untyped_storage()


class AddressSpace:
    """One mapping that is never written, so the system gives it no pages. Code that reads it finds zeros."""

    def __init__(self) -> None:
        self._size = 1 << 42
        while True:
            try:
                self._mapping = mmap.mmap(-1, self._size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _NO_RESERVE)
                break
            except OSError:  # `ulimit -v`, or a kernel that does not overcommit.
                self._size //= 2
                if self._size < 1 << 28:
                    raise
        self._start = torch.frombuffer(self._mapping, dtype=torch.uint8, count=1).data_ptr()
        self._next = 0

    def holds(self, storage: Any) -> bool:
        return bool(0 <= storage.data_ptr() - self._start < self._size)

    def empty(self, shape: Any, stride: Any, dtype: torch.dtype, size: int) -> torch.Tensor:
        tensor = torch.empty(0, dtype=dtype, device=_CPU)
        storage = tensor.untyped_storage()
        self._point(storage, size)
        return tensor.set_(storage, 0, shape, stride)

    def resize(self, resize: Callable[..., Any], storage: Any, size: int) -> Any:
        """Stands in for `UntypedStorage.resize_`, which would allocate and copy."""
        if storage.device.type != "cpu" or (size <= _MOST_DATA and not self.holds(storage)):
            return resize(storage, size)
        storage._swap_data_ptr_(torch.UntypedStorage(0))
        if size:
            self._point(storage, size)
        return storage

    def _point(self, storage: Any, size: int) -> None:
        """Gives a storage an address of its own, since libraries find tied weights by address.

        Reusing one is harmless.
        """
        if size > self._size:
            raise MemoryError(f"A fake tensor of {size:,} bytes is larger than the address space that is to be had.")
        if self._next + size > self._size:
            self._next = 0
        address, self._next = self._start + self._next, self._next + -(-size // 64) * 64
        storage._swap_data_ptr_(torch._C._construct_storage_from_data_pointer(address, _CPU, size))
