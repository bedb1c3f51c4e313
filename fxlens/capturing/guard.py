"""A small process that passes a captured program's signals on to its watcher, and kills it if SIGTERM does not.

Standing in for SIGTERM's default takes Python code, and none runs while a native call holds the GIL. This file runs as
a script, so it imports nothing of fxlens.
"""

import os
import select
import signal
import sys
import time

GRACE_SECONDS = 20.0
"""How long a program may take to save. torchrun sends SIGKILL after 30."""
FATAL, HANDLED = b"\xfe", b"\xff"
"""The program writes these among its signals' numbers, to say whether SIGTERM would end it without capture."""
ECHO = b"\xfd"
"""The guard sends this back like a signal's number, so it arrives after every signal that came before it."""


def guard(program: int) -> None:
    """Passes signals on until the program ends or calls exec, either of which closes the pipe."""
    is_fatal, deadline = False, None
    while select.select([0], [], [], None if deadline is None else max(deadline - time.monotonic(), 0))[0]:
        if not (number := os.read(0, 1)):
            return
        if number in (FATAL, HANDLED):
            is_fatal = number == FATAL
        elif number[0] in (signal.SIGTERM, signal.SIGINT, ECHO[0]):
            if is_fatal and number[0] == signal.SIGTERM and deadline is None:
                deadline = time.monotonic() + GRACE_SECONDS
            os.write(1, number)
    os.kill(program, signal.SIGKILL)


if __name__ == "__main__":
    # A scheduler signals every process of a job, and this one must outlast the program.
    for ignored in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(ignored, signal.SIG_IGN)
    if os.fork() == 0:  # It is then no child of the program, whose `os.wait()` would wait for it.
        guard(int(sys.argv[1]))
