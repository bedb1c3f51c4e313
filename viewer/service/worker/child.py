"""The child's side: takes one job after another until the server closes the pipe."""

import contextlib
import gc
import importlib
import os
import select
import sys
import tempfile
import threading
import time
import traceback
from typing import IO

from fxlens.errors import Unreadable
from fxlens.limits import MIB, collect_rarely
from viewer.service.worker.messages import OUT_OF_MEMORY, Job, Reply, limit_variables, packed, receive, send, unpacked

_PRELOADED = (
    "fxlens.readers.upload",
    "fxlens.readers.fx.text",
    "fxlens.readers.fx.pt2",
    "viewer.service.opening_jobs",
    *(f"planners.{name}" for name in ("dependency", "memory", "sharding", "streams", "devices", "workspace")),
)
_KEPT_BYTES = 140 * MIB
_KEPT_BYTES_WITH_TORCH = 420 * MIB
"""A child that holds more after a job is replaced, which gives its memory back."""


def main() -> None:
    scratch, lifeline = sys.argv[1], int(sys.argv[2])
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    # A stray print or read must not touch the pipes.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    _end_with_server(lifeline)
    collect_rarely()
    for name in _PRELOADED:
        if os.name != "posix" or select.select([requests], [], [], 0)[0]:
            break  # A job that already waits imports only what it needs.
        importlib.import_module(name)
    with contextlib.suppress(EOFError, BrokenPipeError):
        while True:
            try:
                _serve(unpacked(receive(requests)), requests, replies, scratch)
            except MemoryError:
                os._exit(OUT_OF_MEMORY)
            gc.collect()


def _serve(job: Job, requests: IO[bytes], replies: IO[bytes], scratch: str) -> None:
    _enter(job)
    finished = threading.Event()
    if sys.platform != "linux":
        threading.Thread(target=_watch_memory, args=(job.memory_bytes, finished), daemon=True).start()
    folder, prefix = os.path.split(scratch)
    os.makedirs(folder, mode=0o700, exist_ok=True)  # Systems clean their temporary folder.
    with tempfile.TemporaryDirectory(prefix=prefix, dir=folder, ignore_cleanup_errors=True) as tempfile.tempdir:
        healthy = _run(job, requests, replies)
    tempfile.tempdir = None
    finished.set()
    kept = _KEPT_BYTES_WITH_TORCH if "torch" in sys.modules else _KEPT_BYTES
    send(replies, packed((Reply.DONE, healthy and _resident_bytes() < kept)))


def _run(job: Job, requests: IO[bytes], replies: IO[bytes]) -> bool:
    """Runs a job, and returns whether the child is still sound. After an unexpected error its state is unknown."""
    request = receive(requests)
    try:
        function, arguments = unpacked(request)
        del request
        for item in function(*arguments) if job.streams else [function(*arguments)]:
            send(replies, packed((Reply.ITEM, item)))
    except MemoryError:
        raise
    except Exception as error:
        if isinstance(error.__cause__, MemoryError):
            raise error.__cause__ from None
        send(replies, _packed_error(error))
        return isinstance(error, Unreadable)
    return True


def _packed_error(error: Exception) -> bytes:
    details = "".join(traceback.format_exception(error))
    if not isinstance(error, Unreadable):
        error.add_note(f"In the child process:\n{details}")
    # Loading one of torch's own errors would import torch into the server.
    if not type(error).__module__.startswith("torch"):
        with contextlib.suppress(Exception):  # One that does not survive pickling goes as text.
            data = packed((Reply.RAISED, error))
            unpacked(data)
            return data
    return packed((Reply.RAISED, RuntimeError(details)))


def _enter(job: Job) -> None:
    for name in limit_variables():
        del os.environ[name]
    os.environ.update(job.limits)
    if job.folder:
        os.chdir(job.folder)
    if sys.platform == "linux":
        import resource

        # Unlike address space, this leaves out mapped libraries, of which a CUDA build of torch has gigabytes.
        hard = resource.getrlimit(resource.RLIMIT_DATA)[1]
        soft = job.memory_bytes if hard == resource.RLIM_INFINITY else min(job.memory_bytes, hard)
        resource.setrlimit(resource.RLIMIT_DATA, (soft, hard))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A core file would hold the upload.


def _end_with_server(lifeline: int) -> None:
    """Makes the child end when the server does.

    The server holds the other end of the lifeline, which closes however the server ends.
    """
    if sys.platform == "linux":
        import fcntl
        import signal

        # The kernel's signal ends the whole group, even in the middle of a long call that holds the GIL.
        signal.signal(signal.SIGIO, signal.SIG_DFL)
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    if lifeline >= 0:
        threading.Thread(target=_exit_when_closed, args=(lifeline,), daemon=True).start()


def _exit_when_closed(lifeline: int) -> None:
    os.read(lifeline, 1)
    os._exit(0)


def _watch_memory(cap: int, finished: threading.Event) -> None:
    while not finished.is_set():
        if _resident_bytes() > cap:
            os._exit(OUT_OF_MEMORY)
        time.sleep(0.05)


def _resident_bytes() -> int:
    """Returns the resident memory: current and without mapped libraries on Linux, the peak on macOS, 0 elsewhere."""
    if sys.platform == "linux":
        with open("/proc/self/statm") as details:
            _, resident, shared, *_ = map(int, details.read().split())
        return (resident - shared) * os.sysconf("SC_PAGE_SIZE")
    if sys.platform == "darwin":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return 0
