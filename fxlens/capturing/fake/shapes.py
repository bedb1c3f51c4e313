"""What an op would return, worked out once for each set of argument shapes by PyTorch's FakeTensorMode."""

from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._pytree import tree_map_only

from fxlens.capturing.fake.storages import is_small

_Tensor = torch.Tensor


class Layout(NamedTuple):
    shape: tuple[int, ...]
    stride: tuple[int, ...]
    dtype: torch.dtype
    offset: int
    bytes: int
    """The size of its storage."""
    base: int | None
    """The place among the op's tensors of the one whose storage it shares, as `_unsafe_view` does unannounced."""


class Inferred(NamedTuple):
    result: Any
    """What the op returns, with a `Layout` for each tensor."""
    is_small: bool


def _key(arg: Any) -> Any:
    if isinstance(arg, _Tensor):
        return arg.shape, arg.stride(), arg.dtype, arg.is_meta
    if isinstance(arg, (list, tuple)):
        return tuple(map(_key, arg))
    return None if isinstance(arg, torch.Generator) else (type(arg), arg)


class Shapes:
    def __init__(self) -> None:
        self._known: dict[Any, Inferred] = {}

    @cached_property
    def _mode(self) -> FakeTensorMode:
        # A fallback would run the real kernel at full size.
        mode = FakeTensorMode(allow_fallback_kernels=False, allow_non_fake_inputs=True)
        mode.cache_enabled = False
        return mode

    def infer(self, op: Any, args: Any, kwargs: dict[str, Any], tensors: list[torch.Tensor]) -> Inferred:
        key = op, _key(args), tuple(kwargs), _key(tuple(kwargs.values()))
        if (known := self._known.get(key)) is None:
            known = self._known[key] = self._infer(op, args, kwargs, tensors)
        return known

    def _infer(self, op: Any, args: Any, kwargs: dict[str, Any], tensors: list[torch.Tensor]) -> Inferred:
        with self._mode:
            fakes = {
                id(one): torch.empty_strided(one.shape, one.stride(), dtype=one.dtype, device=one.device)
                for one in tensors
            }
            args, kwargs = tree_map_only(_Tensor, lambda one: fakes[id(one)], (args, kwargs))
            result = op(*args, **kwargs)
        bases = {fakes[id(one)].untyped_storage()._cdata: at for at, one in enumerate(tensors)}
        layouts: list[Layout] = []

        def describe(fake: Any) -> Any:
            if isinstance(fake, (list, tuple)):
                return (list if isinstance(fake, list) else tuple)(map(describe, fake))
            if not isinstance(fake, _Tensor):
                return fake
            storage = fake.untyped_storage()
            facts = (fake.dtype, int(fake.storage_offset()), storage.nbytes(), bases.get(storage._cdata))
            layouts.append(Layout(tuple(fake.shape), fake.stride(), *facts))
            return layouts[-1]

        described = describe(result)
        return Inferred(described, all(is_small(one.bytes // one.dtype.itemsize, one.dtype) for one in layouts))
