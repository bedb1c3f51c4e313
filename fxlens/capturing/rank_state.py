"""Decides when a rank's flight recorders and stacks go into its capture, and which of them the file keeps."""

import os
import threading
import time
from collections.abc import Callable
from pathlib import Path

from fxlens.capturing.collectives import Collectives
from fxlens.capturing.patching import Call, Hook, Steps
from fxlens.capturing.watcher import Watcher
from fxlens.model import Graph
from fxlens.model.recorders import Ending


class RankState:
    """Saves a rank's flight recorders and stacks when it exits, raises, is signalled or hangs. No method raises.

    Signals belong to whoever owns the process, so `fxlens.capture` around a block handles none. Nor does it save at the
    block's end, when the other ranks may be at any other point of the job.
    """

    def __init__(
        self, folder: Path, write: Callable[[bool], None], on_fault: Callable[[Exception], None], owns_process: bool
    ) -> None:
        """`write` writes the file, and is told whether to do so at once."""
        self._owns_process = owns_process
        self._signalled_at: float | None = None
        self.runs: list[Graph] = []
        self.is_terminated = False
        self._folder, self._write, self._on_fault = folder, write, on_fault
        self._collectives = Collectives(self.watch)
        self._watcher: Watcher | None = None
        self._pid: int | None = None
        self._ending: Ending | None = None
        self._is_requested = False
        self._lock = threading.Lock()

    def hooks(self) -> list[Hook]:
        child = Hook(["multiprocessing.process:BaseProcess.run"], self._running_child)
        return self._collectives.hooks() + [child] * self._owns_process

    @property
    def has_peers(self) -> bool:
        return self._collectives.has_peers if self._owns_process else self._collectives.has_groups

    def start(self) -> None:
        try:
            self._collectives.adopt_groups()
        except Exception as fault:
            self._on_fault(fault)
        if self._owns_process or self.has_peers:
            self.watch()

    def watch(self) -> None:
        """Starts the watcher, once in each process. A child process needs one only if it becomes a rank."""
        if self._pid != os.getpid():
            self._pid, self._lock, self.runs, self._ending = os.getpid(), threading.Lock(), [], None
            self._watcher, self._signalled_at = Watcher(self, self._folder), None
            try:
                self._watcher.start(self._owns_process)
            except OSError as fault:
                self._on_fault(fault)

    def raised(self, error: BaseException) -> None:
        if not isinstance(error, SystemExit):
            self._take("raised", error)

    def close(self) -> None:
        if self._ending != "raised":
            self._take("exited")

    def stop_watching(self) -> None:
        if self._watcher:
            self._watcher.stop()

    def signalled(self, is_fatal: bool) -> None:
        self._signalled_at = self._signalled_at or time.time()
        self._take("terminated")
        self.is_terminated |= is_fatal
        self._write(True)

    def save_running(self, is_requested: bool) -> None:
        if self._ending not in ("raised", "exited"):
            self._take("running")
            self._is_requested = is_requested
        self._write(is_requested)

    def forget_running(self) -> None:
        if self._ending == "running" and not self._is_requested:
            self.runs, self._ending = [], None
            self._write(False)

    def _take(self, ending: Ending, error: BaseException | None = None) -> None:
        if self._pid != os.getpid():  # A fork has a copy of its parent's recorder.
            return
        if isinstance(error, KeyboardInterrupt):
            self._signalled_at = self._signalled_at or time.time()
        elif ending == "exited" and self._watcher and self.has_peers:
            self._watcher.catch_up()
        with self._lock:
            if ending in ("running", "terminated") and self._ending in ("raised", "exited"):
                return
            is_saved = self._owns_process or (ending != "exited" and self.has_peers)
            try:
                runs = self._collectives.runs(ending, error, self._signalled_at) if is_saved else []
            except Exception as fault:
                self._on_fault(fault)
                return
            # After a signal the ranks bring one another down, and what matters is where they were before that.
            is_aftermath = self._ending == "terminated" and _issued(runs) == _issued(self.runs)
            if not self.is_terminated and (not is_aftermath or isinstance(error, KeyboardInterrupt)):
                self.runs, self._ending = runs, ending

    def _running_child(self, call: Call) -> Steps:
        """Saves as a process of multiprocessing ends, since that runs no exit handlers."""
        yield
        if self._pid == os.getpid() and self.has_peers:
            error = call.error
            if isinstance(error, SystemExit):  # `torch.multiprocessing.spawn` turns an exception into an exit.
                error = error.__context__
            self._take("exited" if error is None else "raised", error)
            self._write(True)


def _issued(runs: list[Graph]) -> int:
    recorders = (graph.run.recorder for graph in runs if graph.run)
    return sum((each.dropped or 0) + len(each.entries) for each in recorders if each)
