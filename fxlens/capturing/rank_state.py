"""Decides when a rank's flight recorders and stacks go into its capture, and which of them the file keeps."""

import os
import threading
from collections.abc import Callable
from pathlib import Path

from fxlens.capturing.collectives import Collectives
from fxlens.capturing.output import say
from fxlens.capturing.patching import Call, Hook, Steps
from fxlens.capturing.watcher import Watcher
from fxlens.model import Graph
from fxlens.model.recorders import Ending


class RankState:
    """No method raises."""

    def __init__(self, folder: Path, write: Callable[[bool], None], on_fault: Callable[[Exception], None]) -> None:
        """`write` is told whether the file is needed at once."""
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
        return [*self._collectives.hooks(), Hook(["multiprocessing.process:BaseProcess.run"], self._running_child)]

    @property
    def has_peers(self) -> bool:
        return self._collectives.has_peers

    def watch(self) -> None:
        """Starts the watcher, once in each process. A child process needs one only if it becomes a rank."""
        if self._pid != os.getpid():
            self._pid, self._lock, self.runs, self._ending = os.getpid(), threading.Lock(), [], None
            self._watcher = Watcher(self, self._folder)
            try:
                self._watcher.start()
            except OSError as fault:
                self._on_fault(fault)

    def raised(self, error: BaseException) -> None:
        self._take("raised", error)

    def close(self) -> None:
        if self._ending != "raised":
            self._take("exited")

    def stop_watching(self) -> None:
        if self._watcher:
            self._watcher.stop()

    def signalled(self, is_fatal: bool) -> None:
        if self._ending not in ("raised", "exited"):
            self._take("terminated")
        self.is_terminated |= is_fatal
        self._write(True)
        if is_fatal:
            say("wrote what was recorded up to SIGTERM.")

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
        with self._lock:
            try:
                runs = self._collectives.runs(ending, error)
            except Exception as fault:
                self._on_fault(fault)
                return
            # After a signal the ranks bring one another down, and what matters is where they were before that.
            is_aftermath = self._ending == "terminated" and _issued(runs) == _issued(self.runs)
            if not self.is_terminated and (not is_aftermath or isinstance(error, KeyboardInterrupt)):
                self.runs, self._ending = runs, ending

    def _running_child(self, call: Call) -> Steps:
        """A process of multiprocessing ends without running exit handlers."""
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
