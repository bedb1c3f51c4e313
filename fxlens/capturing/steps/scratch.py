"""The memory that a CPU kernel takes and gives back before it returns, such as a convolution's reordered operands.

Only PyTorch's profiler sees it. The kernel runs once more under the profiler for each new set of shapes, and that
result is dropped there: a block that outlived the profiler would stay in the totals of the program's own profiles.
"""

import itertools
from typing import Any

import torch
from torch._C._profiler import ProfilerConfig, ProfilerState, _ExperimentalConfig

KERNELS = frozenset(
    f"aten.{name}.default"
    for name in (
        *("convolution", "convolution_backward", "mm", "addmm", "bmm", "baddbmm"),
        *("_scaled_dot_product_flash_attention_for_cpu", "_scaled_dot_product_flash_attention_for_cpu_backward"),
        *("_safe_softmax", "_softmax", "_softmax_backward_data", "_log_softmax", "_log_softmax_backward_data"),
        *("native_layer_norm", "native_layer_norm_backward", "native_group_norm", "native_group_norm_backward"),
        *("native_batch_norm_backward", "mkldnn_rnn_layer", "mkldnn_rnn_layer_backward"),
    )
)
"""They write to no argument and draw no random number, so the program cannot tell that they ran twice."""
_PLAIN = (torch.Tensor, torch.nn.Parameter)


class Scratch:
    def __init__(self) -> None:
        self._known: dict[Any, int] = {}

    def of(self, op: Any, args: Any, kwargs: dict[str, Any]) -> int | None:
        """Returns how far the op's peak lies above its results, or None if that cannot be measured now."""
        if not args[0].is_cpu:
            return 0  # A device's allocator keeps a peak of its own.
        given = (*args, *kwargs.values())
        if not all(type(one) in _PLAIN and _is_dense(one) for one in given if isinstance(one, torch.Tensor)):
            return None
        key = id(op), torch.get_num_threads(), *kwargs, *map(_layout, given)
        if key not in self._known:
            if torch.autograd._profiler_enabled() or torch.autograd.profiler._is_profiler_enabled:
                return None  # The program is profiling itself, and two profilers cannot run at once.
            try:
                self._known[key] = _measured(op, args, kwargs)
            except Exception:  # The program's own call comes next, and raises the same.
                return None
        return self._known[key]


def _is_dense(tensor: torch.Tensor) -> bool:
    return tensor.layout is torch.strided and not tensor.is_nested


def _layout(arg: Any) -> Any:
    if isinstance(arg, torch.Tensor):
        return arg.dtype, arg.shape, arg.stride()
    return tuple(arg) if isinstance(arg, list) else arg


def _measured(op: Any, args: Any, kwargs: dict[str, Any]) -> int:
    # The legacy profiler belongs to one thread, and starts neither Kineto nor CUPTI.
    memory_only = ProfilerConfig(ProfilerState.CPU, False, True, False, False, False, _ExperimentalConfig())
    with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
        torch.autograd._enable_profiler_legacy(memory_only)
        try:
            result = op(*args, **kwargs)
            parts = result if isinstance(result, tuple) else (result,)
            kept = sum(part.untyped_storage().nbytes() for part in parts if part is not None)
            del result, parts
        finally:
            threads = torch.autograd._disable_profiler_legacy()
    sizes = (event.cpu_memory_usage() for events in threads for event in events)
    return max(max(itertools.accumulate(sizes, initial=0)) - kept, 0)
