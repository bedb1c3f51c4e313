"""Where a capture goes, and when it is written."""

import contextlib
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path

from fxlens import fxl
from fxlens.capturing.environment import launched_ranks, rank_among_peers
from fxlens.model import Bundle

_SHARE_OF_TIME = 0.02


def say(message: str) -> None:
    with contextlib.suppress(OSError, ValueError, AttributeError):  # The program may have closed stderr.
        sys.stderr.write(f"fxlens: {message}\n")


def destination(out: Path) -> Path:
    """Returns the file that this process writes: `out`, or one inside it if it is a folder or there are other ranks."""
    out = out.absolute()  # The program may change its working folder.
    if (rank := rank_among_peers()) is not None:
        return out / f"rank{rank}.fxl"
    return out / "capture.fxl" if out.is_dir() else out


def left_by_a_larger_run(path: Path) -> list[str]:
    """Lists the files beside rank 0's that this run will not replace, and that would be opened as ranks of it."""
    if path.name != "rank0.fxl" or not (ranks := launched_ranks()):
        return []
    with contextlib.suppress(OSError):
        numbers = (file.stem.removeprefix("rank") for file in path.parent.glob("rank*.fxl"))
        return [f"rank{rank}.fxl" for rank in sorted(map(int, filter(str.isdecimal, numbers))) if rank >= ranks]
    return []


class Writer:
    """Rewrites the file as graphs come in, so that a job that hangs or is killed leaves them behind.

    It spends a fixed share of the time on that: a program may compile thousands of graphs.
    """

    def __init__(self, path: Path, bundle: Callable[[], Bundle]) -> None:
        self.path = path
        self.failure: str | None = None
        self._bundle = bundle
        self._lock = threading.Lock()
        self._timer: threading.Timer | None = None
        self._not_before = 0.0

    def replace_earlier_run(self) -> None:
        """Writes at once, so that what an earlier run left is never read as this one's, however early it is killed."""
        with contextlib.suppress(OSError):
            for folder in fxl.parts_folders(self.path):
                for part in folder.glob("*.fxl"):
                    part.unlink()
                folder.rmdir()
        if self.path.is_file() or not self.path.exists():  # A pipe keeps nothing from an earlier run.
            self.write()
            self._not_before = 0.0

    def write_soon(self) -> None:
        wait = self._not_before - time.monotonic()
        if wait <= 0:
            self.write()
        elif self._timer is None:
            self._timer = threading.Timer(wait, self.write)
            self._timer.daemon = True
            self._timer.start()

    def write(self) -> None:
        with self._lock:
            timer, self._timer = self._timer, None
            if timer is not None:
                timer.cancel()
            started = time.monotonic()
            try:
                self.path.parent.mkdir(parents=True, exist_ok=True)
                fxl.write(self._bundle(), self.path)
                self.failure = None
            except Exception as error:
                self.failure = getattr(error, "strerror", None) or f"{type(error).__name__}: {error}"
            self._not_before = started + (time.monotonic() - started) / _SHARE_OF_TIME
