"""Pauses Python's cycle collector, which would walk a large graph again and again while it is built."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    # With several threads, the one that paused it resumes it, so it never stays off.
    was_running = gc.isenabled()
    if was_running:
        gc.disable()
    try:
        yield
    finally:
        if was_running:
            gc.enable()


def collect_rarely() -> None:
    """For a process of our own, never a user's: graphs are many small objects and hold few cycles."""
    gc.set_threshold(200_000)
