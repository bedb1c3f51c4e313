"""Lets a script believe that it has a GPU. Its tensors stay on the CPU, and only their storages are marked."""

import contextlib
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from types import ModuleType, SimpleNamespace
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.jit._builtins import _register_builtin
from torch.utils._device import DeviceContext, _device_constructors

from fxlens.capturing.fake.mode import FakeMode
from fxlens.capturing.steps.events import GPU
from fxlens.capturing.steps.intercepting import Replacements, never_compiled
from fxlens.model.swaps import SwapKind

_MEMORY = 80 << 30
_CARD = SimpleNamespace(
    name="fxlens fake GPU", major=9, minor=0, total_memory=_MEMORY, multi_processor_count=132, warp_size=32
)
_FROM_DATA = ("tensor", "as_tensor", "asarray")
_LIKE = ("empty_like", "zeros_like", "ones_like", "full_like", "rand_like", "randn_like", "randint_like")
_WITHOUT_EFFECT = (
    "init set_device synchronize empty_cache ipc_collect set_stream manual_seed manual_seed_all seed seed_all"
    " set_rng_state set_rng_state_all reset_peak_memory_stats reset_max_memory_allocated reset_max_memory_cached"
    " reset_accumulated_memory_stats set_per_process_memory_fraction set_sync_debug_mode set_device_index"
    " set_device_idx _record_memory_history _dump_snapshot _set_allocator_settings range_push range_pop mark"
)
_COUNTERS = "memory_allocated max_memory_allocated memory_reserved max_memory_reserved utilization"


def _nothing(*args: Any, **kwargs: Any) -> None:
    return None


class _Scope(contextlib.ContextDecorator, contextlib.nullcontext[None]):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()


class _Event(_Scope):
    wait = synchronize = _nothing
    _time = 0.0

    def record(self, stream: Any = None) -> None:
        self._time = time.perf_counter()

    def query(self) -> bool:
        return True

    def elapsed_time(self, end: "_Event") -> float:
        return (end._time - self._time) * 1000


class _Stream(_Event):
    wait_stream = wait_event = _nothing

    def record_event(self, event: Any = None) -> Any:
        return event or _Event()


def is_cuda(device: Any) -> bool:
    if isinstance(device, str):
        return device.startswith("cuda")
    return type(device) is int or (isinstance(device, torch.device) and device.type == "cuda")


def _default_device() -> torch.device | None:
    """Returns the default device, without the tensor that `torch.get_default_device` makes to find its index."""
    modes = reversed(torch.overrides._get_current_function_mode_stack())
    return next((mode.device for mode in modes if isinstance(mode, DeviceContext)), None)


def _gpu() -> str:
    """Returns the fake GPU, or the CPU during tracing, since a graph must name its tensors' real device."""
    return GPU if torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is None else "cpu"


@never_compiled
def _lazy_init() -> None:
    """Lets C++ dispatch an op for CUDA, but stops torch.cuda's own functions, which would go on to use the driver."""
    if sys._getframe(1).f_globals.get("__name__", "").startswith("torch.cuda"):
        raise AssertionError("A fake run has no CUDA device for this call.")


def _show_to_program(module: ModuleType, stand_ins: dict[str, Any], mode: FakeMode) -> None:
    """Shows the stand-ins to the program only. PyTorch's own code would go on to call CUDA from C++."""

    class Pretending(ModuleType):
        @never_compiled
        def __getattribute__(self, name: str) -> Any:
            if name in stand_ins and sys._getframe(1).f_globals.get("__name__", "").partition(".")[0] != "torch":
                if name in _COUNTERS or name in ("get_device_properties", "mem_get_info", "memory_stats"):
                    mode.swapped(SwapKind.VALUE)
                return stand_ins[name]
            return super().__getattribute__(name)

    module.__class__ = Pretending


def pretend(mode: FakeMode, replacements: Replacements, count: int) -> None:
    """Makes the script see `count` GPUs."""
    answers: dict[str, Any] = {
        "is_available": count > 0,
        "is_initialized": count > 0,
        "device_count": count,
        "current_device": 0,
        "current_device_index": 0,
        "current_accelerator": torch.device("cuda") if count else None,
        "is_bf16_supported": True,
        "is_tf32_supported": True,
        "is_current_stream_capturing": False,
        "get_device_name": _CARD.name,
        "get_device_capability": (_CARD.major, _CARD.minor),
        "get_device_properties": _CARD,
        "mem_get_info": (_MEMORY, _MEMORY),
        "memory_stats": defaultdict(int),
        "memory_summary": "",
        "get_rng_state": torch.zeros(16, dtype=torch.uint8, device="cpu"),
        "get_rng_state_all": [],
        "current_stream": _Stream(),
        "default_stream": _Stream(),
    }
    answers |= dict.fromkeys(_COUNTERS.split(), 0) | dict.fromkeys(_WITHOUT_EFFECT.split())
    stand_ins = {name: lambda *_, _answer=answer, **__: _answer for name, answer in answers.items()}
    classes = {"Stream": _Stream, "Event": _Event} | dict.fromkeys(
        ("stream", "device", "device_index", "range"), _Scope
    )
    for module in (torch.cuda, torch.cuda.memory, torch.cuda.random, torch.cuda.nvtx, torch.accelerator):
        own = {name: one for name, one in (stand_ins | classes).items() if hasattr(module, name)}
        _show_to_program(module, own, mode)
    for module in (torch.cuda, torch.accelerator):  # A GPU that the machine does have is left alone.
        replacements.around(module, "is_available", lambda _: False)
    replacements.set(torch.cuda, "_lazy_init", _lazy_init)
    _move_tensors(mode, replacements)


def _move_tensors(mode: FakeMode, replacements: Replacements) -> None:
    """Catches the requests for a GPU that would fail before they reach the dispatch mode."""

    def to(original: Callable[..., Any], tensor: Any, *args: Any, **kwargs: Any) -> Any:
        if args and is_cuda(args[0]):
            args = (_gpu(), *args[1:])  # For a device without an index, C++ would ask CUDA which is current.
        if is_cuda(kwargs.get("device")):
            kwargs["device"] = _gpu()
        return original(tensor, *args, **kwargs)

    def cuda(_: Any, tensor: Any, device: Any = None, non_blocking: bool = False, **options: Any) -> Any:
        return tensor.to("cuda", **options)

    def from_data(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        kwargs.pop("pin_memory", None)
        device = kwargs.get("device")
        if not is_cuda(_default_device() if device is None else device):
            return original(*args, **kwargs)
        needs_gradient = kwargs.pop("requires_grad", False)
        tensor = original(*args, **kwargs | {"device": "cpu"}).to("cuda")
        return tensor.requires_grad_() if needs_gradient else tensor

    def factory(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if is_cuda(kwargs.get("device")):
            kwargs["device"] = _gpu()
        return original(*args, **kwargs)

    def parse_to(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return factory(original, *(("cuda", *args[1:]) if args and type(args[0]) is int else args), **kwargs)

    def unpinned(_: Any, tensor: Any, *args: Any, **kwargs: Any) -> Any:
        mode.swapped(SwapKind.PINNED_MEMORY)
        return tensor

    def iterate(original: Callable[..., Any], loader: Any) -> Any:
        if loader.pin_memory:
            mode.swapped(SwapKind.PINNED_MEMORY)
            loader.pin_memory = False
        return original(loader)

    def on_cpu(device: torch.device) -> torch.device:
        """What a compiler traces must be where the tensors really are."""
        return torch.device("cpu") if device.type == "cuda" else device

    around = replacements.around
    names = {function.__name__ for function in _device_constructors()}
    for name in {name for name in names if hasattr(torch, name)} | set(_LIKE):
        around(torch, name, from_data if name in _FROM_DATA else factory)
        _register_builtin(getattr(torch, name), f"aten::{name}")  # Or TorchScript would look for its source.
    around(torch.Tensor, "new_tensor", from_data)
    around(torch.Tensor, "to", to)
    around(torch.Tensor, "cuda", cuda)
    around(torch.Tensor, "pin_memory", unpinned)
    around(torch.Tensor, "record_stream", _nothing)
    around(torch._C._nn, "_parse_to", parse_to)
    around(torch.utils.data.DataLoader, "_get_iterator", iterate)
    replacements.set(FakeTensor, "_normalize_fake_device", staticmethod(on_cpu))
