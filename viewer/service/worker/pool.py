"""Gives each job a child to itself, and keeps one child warm between jobs."""

import atexit
import contextlib
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any

from fxlens import limits
from fxlens.errors import Unavailable, Unreadable
from viewer.service.worker.messages import OUT_OF_MEMORY, Job, Reply, limit_variables, packed
from viewer.service.worker.process import Child


class Pool:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._idle: Child | None = None
        self._busy: set[Child] = set()
        self._closed = False
        atexit.register(self.close)

    def warm(self) -> None:
        with self._changed, contextlib.suppress(OSError):  # A job will report what keeps a child from starting.
            if self._idle is None and not self._closed:
                self._idle = Child()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            idle, self._idle = self._idle, None
            busy = list(self._busy)
        if idle:
            idle.close()
        for child in busy:
            child.stop()

    def run(
        self, function: Callable[..., Any], arguments: tuple[Any, ...], subject: str, streams: bool
    ) -> Iterator[Any]:
        job = Job(streams, _working_folder(), limits.WORKER_MEMORY.value, limit_variables())
        seconds = limits.WORKER_SECONDS.value
        request = packed((function, arguments))
        child = self._take(subject, seconds)
        expired = threading.Event()
        # The timer also frees the place of a stream that its caller neither finishes nor closes.
        timer = threading.Timer(seconds, self._expire, (child, expired))
        timer.daemon = True
        raised: Exception | None = None
        reusable = False
        try:
            timer.start()
            child.send(packed(job))
            child.send(request)
            del request
            while (reply := child.receive())[0] is not Reply.DONE:
                if reply[0] is Reply.RAISED:
                    raised = reply[1]
                else:
                    yield reply[1]
            reusable = reply[1]
        except (EOFError, OSError) as error:
            child.stop()
            raise _failure(child, subject, expired.is_set()) from error
        finally:
            timer.cancel()
            self._give_back(child, reusable)
        if raised:
            raise raised

    def _take(self, subject: str, seconds: float) -> Child:
        with self._changed:
            if not self._changed.wait_for(lambda: len(self._busy) < limits.WORKERS.value, seconds):
                raise limits.WORKERS.refusal(subject)
            child, self._idle = self._idle, None
            if child and child.status is not None:
                child.close()
                child = None
            try:
                child = child or Child()
            except OSError as error:
                raise Unavailable(subject, f"no process could be started to work on it: {error.strerror}.") from error
            self._busy.add(child)
            return child

    def _expire(self, child: Child, expired: threading.Event) -> None:
        with self._changed:
            if child not in self._busy:
                return
            expired.set()
            self._busy.remove(child)
            self._changed.notify()
        child.stop()

    def _give_back(self, child: Child, reusable: bool) -> None:
        with self._changed:
            keep = reusable and child in self._busy and not self._closed
            self._busy.discard(child)
            self._changed.notify()
            # The child that has just worked has imported more than one that has only waited.
            spare, self._idle = (self._idle, child) if keep else (child, self._idle)
        if spare:
            spare.close()
        self.warm()


def _failure(child: Child, subject: str, expired: bool) -> Unreadable:
    if expired:
        return limits.WORKER_SECONDS.refusal(subject)
    status = child.status or 0
    if status == OUT_OF_MEMORY:
        return limits.WORKER_MEMORY.refusal(subject)
    how = f"was ended by signal {-status}" if status < 0 else f"exited with status {status}"
    hint = " The machine may have run out of memory." if status == -9 else ""  # The kernel kills with SIGKILL.
    return Unreadable(subject, f"the process that worked on it {how}.{hint}")


def _working_folder() -> str | None:
    try:
        return os.getcwd()
    except FileNotFoundError:
        return None
