"""Makes the choices that a GPU would make, where the CPU's would keep other tensors alive."""

import sys
from collections.abc import Callable
from typing import Any

import torch

from fxlens.capturing.fake.gpu import is_cuda
from fxlens.capturing.fake.mode import FakeMode
from fxlens.capturing.steps.intercepting import Replacements, never_compiled
from fxlens.model.swaps import SwapKind

aten = torch.ops.aten
_KEYS = torch._C.DispatchKey
_AUTOCAST = torch._C.DispatchKeySet(_KEYS.AutocastCPU)
_HALVES = (torch.float16, torch.bfloat16)
_FLOAT32_INPUTS = (
    "acos asin cosh erfinv exp expm1 log log10 log2 log1p reciprocal rsqrt sinh tan pow softplus layer_norm rms_norm"
    " native_layer_norm group_norm cosine_similarity nll_loss nll_loss2d pdist renorm logsumexp dist upsample_nearest1d"
    " upsample_nearest2d upsample_nearest3d upsample_linear1d upsample_bilinear2d upsample_trilinear3d"
    " upsample_bicubic2d"
)
_FLOAT32_RESULTS = "softmax log_softmax cumprod cumsum sum linalg_vector_norm"
"""CUDA's autocast runs both lists in float32, and the CPU's does not. The second it gives a `dtype`."""


class Kernels:
    def __init__(self, mode: FakeMode, replacements: Replacements) -> None:
        self._mode = mode
        self._library = torch.library.Library("aten", "IMPL")
        self._library.impl("scaled_dot_product_attention", self._attention, "AutogradCPU")
        self._library.impl("dropout", self._dropout, "AutogradCPU")
        self._has_cuda_autocast = False
        replacements.around(torch.autocast, "__init__", self._autocast)
        replacements.around(torch.amp.GradScaler, "__init__", self._scaler)
        replacements.around(torch.nn.SyncBatchNorm, "forward", self._batch_norm)
        optimizer = sys.modules["torch.optim.optimizer"]
        replacements.around(optimizer, "_get_foreach_kernels_supported_devices", self._foreach_devices)

    def _foreach_devices(self, original: Callable[[], list[str]]) -> list[str]:
        if not self._mode.uses_gpu:
            return original()
        if not torch.compiler.is_compiling():
            self._mode.swapped(SwapKind.FOREACH)
        return [*original(), "cpu"]

    def _scaler(self, original: Callable[..., None], scaler: Any, device: Any = "cuda", *args: Any, **kw: Any) -> None:
        original(scaler, "cpu" if is_cuda(device) else device, *args, **kw)

    def _batch_norm(self, _: Any, module: Any, batch: Any) -> Any:
        if not torch.compiler.is_compiling():
            self._mode.swapped(SwapKind.SYNC_BATCH_NORM)
        return torch.nn.modules.batchnorm._BatchNorm.forward(module, batch)

    def _autocast(
        self,
        original: Callable[..., None],
        context: Any,
        device_type: str,
        dtype: torch.dtype | None = None,
        enabled: bool = True,
        cache_enabled: bool | None = None,
    ) -> None:
        if is_cuda(device_type) or (device_type == "cpu" and self._mode.uses_gpu):  # As `x.device.type` gives.
            device_type, dtype = "cpu", dtype or torch.get_autocast_dtype("cuda")
            if enabled and not self._has_cuda_autocast:
                self._add_cuda_autocast()
        original(context, device_type, dtype, enabled, cache_enabled)

    def _add_cuda_autocast(self) -> None:
        self._has_cuda_autocast = True
        self._mode.swapped(SwapKind.AUTOCAST)
        has = torch._C._dispatch_has_kernel_for_dispatch_key
        for name in (*_FLOAT32_INPUTS.split(), *_FLOAT32_RESULTS.split()):
            packet = getattr(aten, name)
            for op in (getattr(packet, overload) for overload in packet.overloads()):
                is_dispatched = torch._C._dispatch_has_kernel(op.name())
                if is_dispatched and has(op.name(), _KEYS.AutocastCUDA) and not has(op.name(), _KEYS.AutocastCPU):
                    self._library.impl(op, _in_float32(op, name in _FLOAT32_RESULTS.split()), "AutocastCPU")

    @never_compiled
    def _dropout(self, batch: Any, p: float, train: bool) -> Any:
        if self._mode.uses_gpu and train and 0 < p < 1 and batch.numel():
            self._mode.swapped(SwapKind.DROPOUT)
            return aten.native_dropout.default(batch, p, train)[0]
        return aten.dropout.default._op_dk(_KEYS.CompositeImplicitAutograd, batch, p, train)

    @never_compiled
    def _attention(
        self,
        query: Any,
        key: Any,
        value: Any,
        mask: Any = None,
        dropout: float = 0.0,
        is_causal: bool = False,
        **options: Any,
    ) -> Any:
        cuda = torch.backends.cuda
        gpu_fuses = (
            query.dim() == 4
            and query.dtype is not torch.float64
            and (cuda.flash_sdp_enabled() or cuda.mem_efficient_sdp_enabled() or cuda.cudnn_sdp_enabled())
            and all(one.stride(-1) == 1 for one in (query, key, value))
        )
        cpu_fuses_without_dropout = (
            cuda.flash_sdp_enabled()
            and query.size(-1) == value.size(-1)
            and (mask is None or (not mask.requires_grad and mask.dim() in (2, 4)))
        )
        if gpu_fuses and (dropout or not cpu_fuses_without_dropout):
            self._mode.swapped(SwapKind.ATTENTION if self._mode.uses_gpu else SwapKind.MATH_ATTENTION)
            if self._mode.uses_gpu and not cpu_fuses_without_dropout:
                return _efficient_attention(query, key, value, mask, is_causal, options.get("scale"))
            dropout = 0.0 if self._mode.uses_gpu else dropout  # A GPU's kernel keeps a seed, and no mask.
        op = aten.scaled_dot_product_attention.default
        return op._op_dk(_KEYS.CompositeImplicitAutograd, query, key, value, mask, dropout, is_causal, **options)


def _efficient_attention(query: Any, key: Any, value: Any, mask: Any, is_causal: bool, scale: float | None) -> Any:
    """CUDA's memory-efficient kernel. The CPU has none, so the mode makes up its results."""
    if key.size(1) != query.size(1):
        key, value = (one.repeat_interleave(query.size(1) // one.size(1), 1) for one in (key, value))
    if mask is not None:
        if mask.dtype is torch.bool:
            mask = torch.zeros_like(mask, dtype=query.dtype).masked_fill_(mask.logical_not(), -torch.inf)
        mask = mask.expand(*query.shape[:3], key.size(2))
    op = aten._scaled_dot_product_efficient_attention.default
    return op(query, key, value, mask, torch.is_grad_enabled(), 0.0, is_causal, scale=scale)[0]


def _in_float32(op: Any, by_dtype: bool) -> Callable[..., Any]:
    place = next((at for at, one in enumerate(op._schema.arguments) if one.name == "dtype"), 0)

    @never_compiled
    def kernel(*args: Any, **kwargs: Any) -> Any:
        with torch._C._ExcludeDispatchKeyGuard(_AUTOCAST):
            if not by_dtype:
                args = tuple(one.float() if getattr(one, "dtype", None) in _HALVES else one for one in args)
            elif args[0].dtype in _HALVES and len(args) <= place and kwargs.get("dtype") is None:
                kwargs["dtype"] = torch.float32
            return op(*args, **kwargs)

    return kernel
