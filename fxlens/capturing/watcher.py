"""A thread that saves the capture on SIGTERM, on request, and when the program stands still.

Python runs a signal's handler only between bytecodes, and so never while a rank is blocked in a collective. It does
write to the wake-up descriptor at once, which this thread reads.
"""

import contextlib
import ctypes
import os
import select
import signal
import subprocess
import sys
import threading
import time
import traceback
from pathlib import Path
from types import FrameType
from typing import Any, Protocol

from fxlens.capturing import guard
from fxlens.capturing.guard import ECHO, FATAL, GRACE_SECONDS, HANDLED
from fxlens.capturing.output import Writer
from fxlens.capturing.patching import Call, Hook, Patcher, Steps

POLL_SECONDS = 1.0
_LINGER_SECONDS = 1.0
"""How long a rank waits before it exits. Otherwise its peers raise "Connection closed by peer" before they save."""
_STILL_SECONDS = 10.0

_set_handler, _get_handler, _set_wakeup_fd = signal.signal, signal.getsignal, signal.set_wakeup_fd


class Saver(Protocol):
    """What the watcher calls to save the capture. No method may raise."""

    @property
    def has_peers(self) -> bool: ...

    def signalled(self, is_fatal: bool) -> None: ...

    def save_running(self, is_requested: bool) -> None: ...

    def forget_running(self) -> None: ...


def dump_request(folder: Path) -> Path:
    """Returns the file whose change asks every rank that writes to `folder` to save. It reaches other hosts too."""
    return folder / ".fxlens-dump-request"


class Watcher:
    """Handles signals without the program noticing: it sees no handler or wake-up descriptor, and may set its own."""

    def __init__(self, saver: Saver, folder: Path) -> None:
        self._saver = saver
        self._request = dump_request(folder)
        self._handler = self._hold_still  # One object, so that `is` recognises it.
        self._reading = self._writing = -1
        self._pid = os.getpid()
        self._is_active = self._has_descriptor = False
        self._masks = threading.local()
        self._echoed = threading.Event()
        self._still: tuple[object, float, float] = (None, 0.0, _STILL_SECONDS)
        """Where the main thread is, since when it has been there, and after how many seconds the next save is due."""
        names = ("signal", "getsignal", "set_wakeup_fd")
        observers = (self._setting_handler, self._getting_handler, self._setting_descriptor)
        hooks = [Hook([f"signal:{name}"], observer) for name, observer in zip(names, observers, strict=True)]
        self._patcher = Patcher(hooks, lambda fault: None)

    def start(self, hears_signals: bool) -> None:
        if os.name != "posix" or threading.current_thread() is not threading.main_thread():
            return
        if hears_signals:
            self._take_signals()
        self._is_active = True
        threading.Thread(target=self._watch, args=[self._asked()], name="fxlens", daemon=True).start()

    def _take_signals(self) -> None:
        self._reading, self._writing = _guarded_pipe()
        os.set_blocking(self._writing, False)
        earlier = _set_wakeup_fd(self._writing, warn_on_full_buffer=False)
        self._has_descriptor = earlier == -1
        if not self._has_descriptor:
            _set_wakeup_fd(earlier)
        self._settle_handler()
        self._patcher.install()
        os.register_at_fork(before=self._block, after_in_parent=self._unblock, after_in_child=self._leave_child)

    def stop(self) -> None:
        if self._reading < 0:
            self._is_active = False
        elif self._is_active and threading.current_thread() is threading.main_thread():
            self._patcher.remove()
            if self._has_descriptor:
                _set_wakeup_fd(-1)
            self._is_active = self._has_descriptor = False
            self._settle_handler()

    def catch_up(self) -> None:
        """Waits until the thread has dealt with all signals so far. A handler for one may be why the program ends."""
        if self._is_active and self._has_descriptor:
            self._echoed.clear()
            with contextlib.suppress(OSError):
                os.write(self._writing, ECHO)
                self._echoed.wait(_LINGER_SECONDS * 2)

    def _settle_handler(self) -> None:
        """Replaces SIGTERM's default with our handler, but only while the thread is sure to hear of the signal."""
        current = _get_handler(signal.SIGTERM)
        if current is signal.SIG_DFL and self._has_descriptor:
            _set_handler(signal.SIGTERM, self._handler)
        elif current is self._handler and not self._has_descriptor:
            _set_handler(signal.SIGTERM, signal.SIG_DFL)
        if os.getpid() == self._pid:
            with contextlib.suppress(OSError):
                os.write(self._writing, FATAL if _get_handler(signal.SIGTERM) is self._handler else HANDLED)

    def _getting_handler(self, call: Call) -> Steps:
        yield
        call.result = signal.SIG_DFL if call.result is self._handler else call.result

    def _setting_handler(self, call: Call) -> Steps:
        yield from self._getting_handler(call)
        if call.error is None:
            self._settle_handler()

    def _setting_descriptor(self, call: Call) -> Steps:
        yield
        if call.error is None:
            call.result = -1 if call.result == self._writing else call.result
            self._has_descriptor = call.args[0] == -1
            if self._has_descriptor:
                _set_wakeup_fd(self._writing, warn_on_full_buffer=False)
            self._settle_handler()

    def _block(self) -> None:
        """Blocks SIGTERM during a fork. A child that got it before closing the descriptor would end its parent."""
        self._masks.earlier = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])

    def _unblock(self) -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, self._masks.earlier)

    def _leave_child(self) -> None:
        if self._is_active:
            self.stop()
            os.close(self._reading)
            os.close(self._writing)
        self._unblock()

    def _hold_still(self, number: int, frame: FrameType | None) -> None:
        """Keeps the program from running on after SIGTERM, unless it may hold a lock that saving needs."""
        saving = (Writer.write.__code__.co_filename, sys.modules[type(self._saver).__module__].__file__)
        if all(each.f_code.co_filename not in saving for each, _ in traceback.walk_stack(frame or sys._getframe())):
            time.sleep(GRACE_SECONDS - 1)
            _die()

    def _watch(self, answered: object) -> None:
        poller = select.poll()
        if self._reading >= 0:
            poller.register(self._reading, select.POLLIN)
        while self._is_active:
            try:
                signals = os.read(self._reading, 512) if poller.poll(POLL_SECONDS * 1000) else None
            except OSError:  # The program has closed every descriptor.
                return
            if not self._is_active:
                return
            if signals == b"":  # The guard is gone, so no signal would be heard any more.
                if _get_handler(signal.SIGTERM) is self._handler:
                    _restore_default()
                return
            if signals and signal.SIGTERM in signals and _get_handler(signal.SIGTERM) is self._handler:
                self._terminate()
            elif signals and (signal.SIGTERM in signals or (signal.SIGINT in signals and self._saver.has_peers)):
                self._saver.signalled(is_fatal=False)
            elif (asked := self._asked()) not in (answered, None):
                answered = asked
                self._saver.save_running(is_requested=True)
            elif self._saver.has_peers:
                self._save_if_still()
            if signals and ECHO in signals:
                self._echoed.set()

    def _terminate(self) -> None:
        try:
            self._saver.signalled(is_fatal=True)
            time.sleep(_LINGER_SECONDS if self._saver.has_peers else 0)
        finally:
            _die()

    def _asked(self) -> object:
        with contextlib.suppress(OSError):
            return self._request.stat().st_mtime_ns
        return None

    def _save_if_still(self) -> None:
        """Saves a rank that seems to hang. NCCL's watchdog or a scheduler may kill it with no chance to save."""
        frame: Any = sys._current_frames().get(threading.main_thread().ident or 0)
        place, now = frame and (frame.f_code, frame.f_lasti), time.monotonic()
        earlier, since, due = self._still
        if place != earlier:
            self._still = place, now, _STILL_SECONDS
            if due > _STILL_SECONDS:
                self._saver.forget_running()
        elif now - since > due:
            self._still = place, since, due + min(due, 300)
            self._saver.save_running(is_requested=False)


def _guarded_pipe() -> tuple[int, int]:
    """Returns the two ends of a pipe that leads through the guard."""
    (to_guard, writing), (reading, from_guard) = os.pipe(), os.pipe()
    command = [sys.executable, "-I", "-S", guard.__file__, str(os.getpid())]
    try:
        subprocess.run(command, stdin=to_guard, stdout=from_guard, stderr=subprocess.DEVNULL, start_new_session=True)
    finally:
        os.close(to_guard)
        os.close(from_guard)
    return reading, writing


def _restore_default() -> None:
    """Restores SIGTERM's default through libc, since `signal.signal` works only on the main thread."""
    ctypes.CDLL(None).signal(int(signal.SIGTERM), None)


def _die() -> None:
    """Ends the process by SIGTERM, as if it had no handler."""
    _restore_default()
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(1)
    os._exit(128 + signal.SIGTERM)  # The first process of a container ignores a signal that it does not handle.
