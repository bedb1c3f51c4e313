"""Puts the tracker and all that feeds it into a process that has imported torch, and takes them out again."""

import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch

from fxlens.capturing.steps.compiled import CompiledCalls
from fxlens.capturing.steps.cuda import Cuda
from fxlens.capturing.steps.events import Event
from fxlens.capturing.steps.intercepting import Replacements
from fxlens.capturing.steps.leaving import Departure
from fxlens.capturing.steps.ledger import instances
from fxlens.capturing.steps.optimizers import Steps
from fxlens.capturing.steps.tracker import Listener, Tracker
from fxlens.model.runs import WAIT_FOR_WORK


class Tracking:
    def __init__(
        self, events: list[Event], limit: int, listener: Listener, on_step: Callable[[int], None], is_fake: bool
    ) -> None:
        self.tracker = Tracker(events, limit, listener, is_fake)
        self._cuda = Cuda(self.tracker) if torch.backends.cuda.is_built() and not is_fake else None
        self.departure = Departure(self.tracker)
        self._replacements = Replacements()
        self.compiled = CompiledCalls(self.tracker, self._replacements)
        self.steps = Steps(self.tracker, on_step)
        self.tracker.follow_steps = self.steps.follow
        self._waiting: dict[str, Callable[[ModuleType], None]] = {
            "torch._inductor.output_code": self.compiled.watch_inductor,
            "torch._functorch._aot_autograd.runtime_wrappers": self.compiled.watch_aot,
            "torch.distributed.device_mesh": self._watch_meshes,
        }

    def start(self, has_run: bool) -> None:
        """`has_run` says that the program may have made tensors and meshes already."""
        tracker, around = self.tracker, self._replacements.around
        for name in list(self._waiting):
            if name in sys.modules:
                self.imported(sys.modules[name])
        if has_run:
            tracker.ledger.count_existing()
            if mesh := getattr(sys.modules.get("torch.distributed.device_mesh"), "DeviceMesh", None):
                for existing in instances(mesh):
                    tracker.groups.add_mesh(existing)
        around(torch.UntypedStorage, "resize_", tracker.resize_storage)
        for method in ("numpy", "tolist"):
            around(torch.Tensor, method, self._host_read)
        around(torch._tensor_str, "_str", self._printed)
        if torch.distributed.is_available():
            around(torch.distributed.Work, "wait", self._waited)
        if self._cuda is not None:
            tracker.watcher = self._cuda
            self._cuda.watch(self._replacements)
        # Not `with`: the record ends inside a step, where `departure` takes the mode out.
        torch._C._push_on_torch_dispatch_stack(tracker)

    def imported(self, module: ModuleType) -> None:
        if self.tracker.is_active and (watch := self._waiting.pop(module.__name__, None)):
            watch(module)

    def complete(self) -> None:
        """Adds what can be read only at the end of the record."""
        self.tracker.is_active = False
        if self._cuda is not None:
            self._cuda.read_allocator()
        self.steps.mark_unfinished()

    def stop(self) -> None:
        self.tracker.is_active = False
        self.tracker.ledger.close()
        self._replacements.undo()

    def _host_read(self, read: Callable[..., Any], tensor: Any, *args: Any, **kwargs: Any) -> Any:
        result = read(tensor, *args, **kwargs)
        tracker = self.tracker
        # From a device, the copy that it makes is the node.
        if type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.is_cpu and tracker.is_on_this_thread():
            tracker.guarded(tracker.note_call, f"torch.Tensor.{read.__name__}", (tensor,))
        return result

    def _printed(self, spell: Callable[..., str], tensor: Any, **options: Any) -> str:
        """Printing switches modes off, although it reads the tensor and waits for its stream."""
        if type(tensor) in (torch.Tensor, torch.nn.Parameter) and self.tracker.is_on_this_thread():
            self.tracker.guarded(self.tracker.note_call, "torch.Tensor.__repr__", (tensor,))
        return spell(tensor, **options)

    def _waited(self, wait: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if self.tracker.is_on_this_thread():
            self.tracker.guarded(self.tracker.note_sync, WAIT_FOR_WORK)
        return wait(*args, **kwargs)

    def _watch_meshes(self, device_mesh: ModuleType) -> None:
        def made(initialise: Callable[..., None], mesh: Any, *args: Any, **kwargs: Any) -> None:
            initialise(mesh, *args, **kwargs)
            self.tracker.guarded(self.tracker.groups.add_mesh, mesh)

        self._replacements.around(device_mesh.DeviceMesh, "__init__", made)
