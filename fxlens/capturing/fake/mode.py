"""The dispatch mode that computes an op if it is small, and otherwise only gives it results of the right shapes."""

import contextlib
import math
from collections.abc import Callable
from typing import Any

import torch
from torch._subclasses.fake_tensor import (
    DataDependentOutputException,
    DynamicOutputShapeException,
    FakeTensor,
    UnsupportedOperatorException,
)
from torch.utils._python_dispatch import TorchDispatchMode

from fxlens.capturing.fake.shapes import Layout, Shapes
from fxlens.capturing.fake.storages import AddressSpace, is_made_up, is_on_gpu, is_small, mark
from fxlens.capturing.steps.intercepting import never_compiled
from fxlens.capturing.steps.ledger import tensors_in
from fxlens.capturing.steps.operators import is_composite
from fxlens.model.swaps import SwapKind

aten = torch.ops.aten
_FAKE = torch._C._TorchDispatchModeKey.FAKE
_CPU = torch.device("cpu")
_CPU_KERNEL = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
_PLUMBING = ("c10d", "_c10d_functional", "_c10d_functional_autograd", "_dtensor", "fsdp")
"""The namespaces whose kernels only call other ops and the process group. They run, and the mode sees those ops."""
_CHOOSERS = ("topk", "sort", "argmax", "argmin", "max", "min", "multinomial")
_TRUE_OF_HEALTHY_NUMBERS = ("all", "_is_all_true", "equal", "allclose")


class _Op:
    """What is worked out once about an operator."""

    def __init__(self, op: Any) -> None:
        self.name = op._opname
        tags, parameters = op.tags, op._schema.arguments
        self.writes = [
            (at, one.name) for at, one in enumerate(parameters) if one.alias_info and one.alias_info.is_write
        ]
        self.has_out = any(one.is_out for one in parameters)
        self.is_plumbing = op.namespace in _PLUMBING or is_composite(op.name())
        is_view = op.is_view or torch.Tag.inplace_view in tags or self.name in ("set_", "is_same_size", "is_set_to")
        is_view = is_view or self.name.startswith("_sparse_coo_tensor")  # It holds the tensors that it is given.
        self.reads_no_data = is_view or op.namespace in ("prim", "profiler") or self.name.startswith("sym_")
        self.returns_written = bool(self.writes) and all(one.alias_info for one in op._schema.returns)
        self.returns = len(op._schema.returns)
        self.reads_shape_only = self.name.endswith("_like") or self.name.startswith("new_")
        self.gives_number = self.name in ("_local_scalar_dense", "equal", "allclose")


class FakeMode(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, swapped: Callable[[SwapKind], None]) -> None:
        super().__init__()
        self.is_active = True
        self.uses_gpu = False
        self.swapped = swapped
        self.space = AddressSpace()
        self._shapes = Shapes()
        self._ops: dict[Any, _Op] = {}
        self._special: dict[Any, Callable[..., Any]] = {
            aten._amp_foreach_non_finite_check_and_unscale_.default: lambda *_: swapped(SwapKind.LOSS_SCALE),
            aten.record_stream.default: lambda *_: None,
            aten.resize_.default: self._resize,
            torch.ops.c10d.allreduce_.default: self._all_reduce,
        }

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def use_gpu(self) -> None:
        if not self.uses_gpu:
            self.uses_gpu = True
            self.swapped(SwapKind.DEVICE)

    def lacks_values(self, tensor: Any) -> bool:
        storage = tensor.untyped_storage()
        return is_made_up(storage) or self.space.holds(storage)

    def made_up(self, shape: Any, stride: Any, dtype: torch.dtype) -> Any:
        """Returns a tensor for a compiled kernel, which never runs, to write its result to."""
        elements = 1 + sum((size - 1) * step for size, step in zip(shape, stride, strict=True)) if all(shape) else 0
        tensor = self._make(Layout(shape, stride, dtype, 0, elements * dtype.itemsize, None), [])
        mark(tensor.untyped_storage(), on_gpu=self.uses_gpu)
        return tensor

    @never_compiled
    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not self.is_active or FakeTensor in types or torch._C._get_dispatch_mode(_FAKE) is not None:
            return op(*args, **kwargs)
        if not isinstance(op, torch._ops.OpOverload):  # What a higher-order op calls must run under the mode.
            if op.name() == "cond":  # Its own kernel refuses to run under one.
                predicate, if_true, if_false, operands = args
                return self._with_mode(lambda: (if_true if predicate else if_false)(*operands))
            return self._with_mode(op.dispatch, torch._C.DispatchKey.CPU, *args, **kwargs)
        if any(kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__ for kind in types):
            return NotImplemented
        if special := self._special.get(op):
            return special(*args, **kwargs)
        facts = self._ops.get(op) or self._ops.setdefault(op, _Op(op))
        if facts.reads_no_data and not facts.is_plumbing:
            return op(*args, **kwargs)
        tensors = list(tensors_in((args, kwargs)))
        if facts.is_plumbing and not any(one.is_meta for one in tensors):
            return self._with_mode(op.redispatch, _CPU_KERNEL, *args, **kwargs)
        device, on_gpu = kwargs.get("device"), False
        if device is not None and device.type == "cuda":
            self.use_gpu()
            device, on_gpu, kwargs = _CPU, True, kwargs | {"device": _CPU}
            if op is aten._to_copy.default and self._is_there(args[0], kwargs):
                return aten.alias.default(args[0])
        if kwargs.get("pin_memory"):
            self.swapped(SwapKind.PINNED_MEMORY)
            kwargs = kwargs | {"pin_memory": False}
        is_meta = any(one.is_meta for one in tensors) if device is None else device.type == "meta"
        if is_meta or any(one.layout is not torch.strided or one.is_nested for one in tensors):
            return op(*args, **kwargs)
        if op is aten._to_copy.default and args[0].is_meta:
            return op(*args, **kwargs)  # It raises, as it would in the job.
        result = self._run(op, facts, args, kwargs, tensors)
        on_gpu = on_gpu or (self.uses_gpu and any(is_on_gpu(one.untyped_storage()) for one in tensors))
        for one in tensors_in(result) if on_gpu and not facts.returns_written else ():
            mark(one.untyped_storage(), on_gpu=True)
        return result

    def _with_mode(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        torch._C._push_on_torch_dispatch_stack(self)
        try:
            return function(*args, **kwargs)
        finally:
            torch._C._pop_torch_dispatch_stack(None)

    @staticmethod
    def _is_there(tensor: Any, kwargs: dict[str, Any]) -> bool:
        """Whether `.to("cuda")` would have returned the tensor itself."""
        wanted = kwargs.get("memory_format") or torch.preserve_format
        is_alike = wanted is torch.preserve_format or tensor.is_contiguous(memory_format=wanted)
        return is_alike and kwargs.get("dtype") in (None, tensor.dtype) and is_on_gpu(tensor.untyped_storage())

    def _run(self, op: Any, facts: _Op, args: Any, kwargs: Any, tensors: list[Any]) -> Any:
        read = () if facts.reads_shape_only else tensors
        can_compute, made_up = True, False
        for one in read:
            storage = one.untyped_storage()
            made_up = made_up or is_made_up(storage)
            if not is_small(one.numel(), one.dtype) or self.space.holds(storage):
                can_compute, made_up = False, True
                break
        if facts.gives_number:
            if made_up:
                self.swapped(SwapKind.VALUE)
            if can_compute:
                return op(*args, **kwargs)
            return args[0].new_ones(()).item() if facts.name == "_local_scalar_dense" else True
        written = list(tensors_in([args[at] if at < len(args) else kwargs.get(key) for at, key in facts.writes]))
        if facts.has_out:
            self._size_outputs(op, args, kwargs, tensors, written)
            can_compute = can_compute and not any(self.space.holds(one.untyped_storage()) for one in written)
        if op is aten.index.Tensor and any(map(_is_mask, args[1])):
            return self._by_masks(*args)
        inferred = None
        if not facts.returns_written:
            try:
                inferred = self._shapes.infer(op, args, kwargs, tensors)
            except (DynamicOutputShapeException, DataDependentOutputException):
                return self._by_values(op, args, kwargs, can_compute, made_up)
            except RuntimeError as error:
                if not can_compute:
                    raise _explained(op, error) from None
        if can_compute and (inferred is None or inferred.is_small):
            try:
                result = op(*args, **kwargs)
            except (RuntimeError, IndexError) as error:
                # A made-up index may be out of range, and a kernel may exist only for CUDA.
                is_excused = made_up or isinstance(error, NotImplementedError)
                if not is_excused or (inferred is None and not facts.returns_written):
                    raise
            else:
                for one in (*written, *tensors_in(result)) if made_up else ():
                    mark(one.untyped_storage(), made_up=True)
                return result
        for one in written:
            mark(one.untyped_storage(), made_up=True)
        if inferred is None:
            return None if not facts.returns else written[0] if facts.returns == 1 else tuple(written)
        result = self._make(inferred.result, tensors, facts.name in _TRUE_OF_HEALTHY_NUMBERS)
        if facts.name in _CHOOSERS:
            self._spread(op, args, kwargs, result)
        return result

    def _make(self, layout: Any, tensors: list[Any], truth: bool = False) -> Any:
        if type(layout) is not Layout:
            is_sequence = isinstance(layout, (list, tuple))
            return type(layout)(self._make(one, tensors, truth) for one in layout) if is_sequence else layout
        shape, stride, dtype, offset, size, base = layout
        if base is not None:
            return aten.as_strided.default(tensors[base], shape, stride, tensors[base].storage_offset() + offset)
        if not is_small(size // dtype.itemsize, dtype):
            return self.space.empty(shape, stride, dtype, size)
        # 0 is a valid index, and a count of 1 can be divided by.
        value = truth if dtype is torch.bool else int(dtype.is_floating_point or not shape)
        storage = aten.full.default([size // dtype.itemsize], value, dtype=dtype, device=_CPU).untyped_storage()
        mark(storage, made_up=True)
        return aten.empty.memory_format([0], dtype=dtype, device=_CPU).set_(storage, offset, shape, stride)

    def _spread(self, op: Any, args: Any, kwargs: Any, result: Any) -> None:
        """Makes up indices that choose each entry equally often, as a balanced router of experts does."""
        indices = result[-1] if isinstance(result, tuple) else result
        if indices.dtype is not torch.int64 or not args[0].is_floating_point() or not indices.dim():
            return
        given = dict(zip((one.name for one in op._schema.arguments), args, strict=False)) | kwargs
        if not self.space.holds(indices.untyped_storage()) and (choices := args[0].shape[given.get("dim", -1) or 0]):
            indices.copy_(aten.arange.default(indices.numel(), device=_CPU).remainder_(choices).view(indices.shape))
            self.swapped(SwapKind.ROUTING)

    def _all_reduce(self, tensors: list[Any], *args: Any, **kwargs: Any) -> Any:
        """Returns work whose future holds the tensors.

        DDP reads them there, and the fake process group leaves it empty.
        """
        future: Any = torch.futures.Future()
        future.set_result(tensors)
        return tensors, torch._C._distributed_c10d._create_work_from_future(future).boxed()

    def _resize(self, tensor: Any, shape: Any, **options: Any) -> Any:
        size = (tensor.storage_offset() + math.prod(shape)) * tensor.element_size()
        storage = tensor.untyped_storage()
        if size > storage.nbytes() and (self.space.holds(storage) or not is_small(math.prod(shape), tensor.dtype)):
            self.space.resize(torch._C.StorageBase.resize_, storage, size)
        return aten.resize_.default(tensor, shape, **options)

    def _size_outputs(self, op: Any, args: Any, kwargs: Any, tensors: list[Any], written: list[Any]) -> None:
        """An `out=` tensor without elements takes the shape of the result."""
        if op._schema.returns and any(not one.numel() for one in written):
            with contextlib.suppress(DynamicOutputShapeException):
                result = self._shapes.infer(op, args, kwargs, tensors).result
                for one, layout in zip(written, [result] if type(result) is Layout else result, strict=False):
                    self._resize(one, layout.shape)

    def _by_masks(self, tensor: Any, indices: Any) -> Any:
        parts = (self._positions(index).unbind(1) if _is_mask(index) else (index,) for index in indices)
        return self._with_mode(aten.index.Tensor, tensor, [one for part in parts for one in part])

    def _by_values(self, op: Any, args: Any, kwargs: Any, can_compute: bool, made_up: bool) -> Any:
        """Runs an op whose result's size depends on values."""
        if op is aten.nonzero.default:
            return self._positions(args[0])
        if op is aten.masked_select.default:
            values, mask = torch.broadcast_tensors(*args)
            return self._by_masks(values, [mask])
        if made_up:
            self.swapped(SwapKind.SHAPE)
        if not can_compute:
            raise RuntimeError(f"The size of the result of {op} depends on values that a fake run does not compute.")
        result = op(*args, **kwargs)
        for one in tensors_in(result) if made_up else ():
            mark(one.untyped_storage(), made_up=True)
        return result

    def _positions(self, mask: Any) -> Any:
        """Stands in for `nonzero`. A mask whose values are unknown selects everything."""
        if not self.lacks_values(mask):
            return aten.nonzero.default(mask)
        self.swapped(SwapKind.SHAPE)
        if self.space.holds(mask.untyped_storage()) or not mask.any():
            return self._make(_dense((mask.numel(), mask.dim()), torch.int64), [])
        positions = aten.nonzero.default(mask)
        mark(positions.untyped_storage(), made_up=True)
        return positions


def _dense(shape: tuple[int, int], dtype: torch.dtype) -> Layout:
    return Layout(shape, (shape[1], 1), dtype, 0, math.prod(shape) * dtype.itemsize, None)


def _is_mask(index: Any) -> bool:
    return index is not None and index.dtype in (torch.bool, torch.uint8)


def _explained(op: Any, error: Exception) -> Exception:
    if isinstance(error, UnsupportedOperatorException):
        return RuntimeError(f"{op} cannot say what it returns without running; give it a torch.library.register_fake.")
    return error
