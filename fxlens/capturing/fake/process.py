"""Turns a process into a fake run. Nothing here imports torch: the program may have to set variables first."""

import multiprocessing
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterable
from types import FrameType, ModuleType
from typing import Any, NoReturn

from fxlens.capturing.crashes import note_on
from fxlens.capturing.fake.files import Overlay
from fxlens.capturing.frames import is_generated, is_installed, is_ours, is_standard_library, source_line
from fxlens.capturing.output import say
from fxlens.model import Note, NoteKind, SourceLine
from fxlens.model.swaps import Swap, SwapKind

_GPUS_IN_A_HOST = 8
_MOST_LINES = 20
_LIBRARIES = ("torch", "transformers", "accelerate", "safetensors")
_WATCHED = (
    "torch._inductor.async_compile",
    "torch.distributed.checkpoint",
    "torch.distributed.pipelining.stage",
    "safetensors.torch",
    "transformers.modeling_utils",
)


def _script_line(frames: Iterable[tuple[FrameType, int]]) -> SourceLine | None:
    """Returns the first of these lines that is the user's own."""
    for frame, line in frames:
        file, package = frame.f_code.co_filename, frame.f_globals.get("__name__", "").partition(".")[0]
        is_library = package in _LIBRARIES or is_installed(file) or is_generated(frame)
        is_plumbing = file.startswith("<") or is_ours(file) or is_standard_library(file)
        if not is_plumbing and (package == "__main__" or not is_library):
            return source_line(frame, line)
    return None


class FakeProcess:
    def __init__(self, world_size: int | None) -> None:
        self.on_swap: Callable[[Swap], None] = lambda swap: None
        self.on_stop: Callable[[], None] = lambda: None
        self._world_size = world_size
        self._lines: dict[SwapKind, set[SourceLine | None]] = {}
        self._watchers: dict[str, Callable[[ModuleType], None]] = {}
        self._pid = os.getpid()
        self._overlay = Overlay(lambda: self.swapped(SwapKind.FILE))

    def start(self) -> None:
        """Sets the environment variables that torchrun would, and redirects the script's writes."""
        if size := self._world_size:
            os.environ.update(RANK="0", LOCAL_RANK="0", GROUP_RANK="0", WORLD_SIZE=str(size))
            os.environ.update(LOCAL_WORLD_SIZE=str(min(size, _GPUS_IN_A_HOST)))
            os.environ.update(MASTER_ADDR="localhost", MASTER_PORT="29500")
        self._overlay.install()

    def imports(self) -> dict[str, Callable[[ModuleType], None]]:
        return dict.fromkeys(_WATCHED, lambda module: self._watchers[module.__name__](module))

    def begin(self) -> None:
        """Installs the stand-ins. Call it once torch is imported, and before the tracker's mode goes on top."""
        import torch

        from fxlens.capturing.fake import gpu
        from fxlens.capturing.fake.kernels import Kernels
        from fxlens.capturing.fake.libraries import Libraries
        from fxlens.capturing.fake.mode import FakeMode
        from fxlens.capturing.fake.ranks import Ranks
        from fxlens.capturing.steps.intercepting import Replacements

        if not hasattr(torch.UntypedStorage, "_swap_data_ptr_"):
            raise RuntimeError(f"PyTorch {torch.__version__} is too old for it; it is tested with 2.13")
        mode, replacements = FakeMode(self.swapped), Replacements()
        is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
        gpu.pretend(mode, replacements, 0 if is_hidden else min(self._world_size or 1, _GPUS_IN_A_HOST))
        self._kernels = Kernels(mode, replacements)  # Its kernels are registered for as long as it lives.
        libraries = Libraries(mode, replacements, self._overlay)
        ranks = Ranks(mode, replacements, self._world_size)
        watchers = (
            libraries.watch_inductor,
            ranks.watch_checkpoints,
            ranks.watch_pipelines,
            libraries.watch_safetensors,
            libraries.watch_transformers,
        )
        self._watchers = dict(zip(_WATCHED, watchers, strict=True))

        def read(original: Callable[..., Any], tensor: Any, *args: Any, **kwargs: Any) -> Any:
            is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout is torch.strided
            if is_plain and torch._C._has_storage(tensor) and mode.lacks_values(tensor):
                self.swapped(SwapKind.VALUE)
            return original(tensor, *args, **kwargs)

        def run_thread(original: Callable[..., None], thread: threading.Thread) -> None:
            torch._C._push_on_torch_dispatch_stack(mode)
            try:
                original(thread)
            finally:
                torch._C._pop_torch_dispatch_stack(None)

        replacements.around(torch.Tensor, "tolist", read)
        replacements.around(torch.Tensor, "numpy", read)
        replacements.around(torch._tensor_str, "_str", read)
        replacements.around(torch.UntypedStorage, "resize_", mode.space.resize)
        replacements.around(threading.Thread, "_bootstrap_inner", run_thread)
        os.register_at_fork(after_in_child=lambda: setattr(mode, "is_active", False))  # A DataLoader's worker.
        torch._C._push_on_torch_dispatch_stack(mode)

    def swapped(self, kind: SwapKind) -> None:
        lines = self._lines.setdefault(kind, set())
        if len(lines) < _MOST_LINES and (source := _script_line(traceback.walk_stack(sys._getframe()))) not in lines:
            lines.add(source)
            self.on_swap(Swap(kind, source))

    def note_on_stop(self, error: BaseException) -> Note:
        source = _script_line(reversed(list(traceback.walk_tb(error.__traceback__))))
        lead = "The fake run could not go on" + (" at {file}:{line}, where it stopped" if source else ", and stopped")
        note = note_on(error, lead, NoteKind.STOPPED)
        return note.with_facts(file=source.file, line=source.line) if source else note

    def close(self) -> None:
        if os.getpid() == self._pid:
            self._overlay.close()

    def stop(self, status: int) -> NoReturn:
        """Ends the process at once. The program could catch an exception, or be inside a call that ignores them."""
        self.on_stop()
        if hasattr(signal, "SIGCHLD") and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # A DataLoader would raise at the death of its workers.
        for child in multiprocessing.active_children():
            child.kill()
        for stream in (sys.stdout, sys.stderr):
            try:
                stream.flush()
            except (OSError, ValueError, AttributeError):
                continue
        self.close()
        os._exit(status)

    def refuse(self, error: Exception) -> NoReturn:
        """Says why and exits, since the script must not go on with real tensors, for which it may have no room."""
        say(f"cannot run on fake tensors: {error}.")
        self.stop(2)
