"""How much one upload may hold. Each limit has an environment variable that changes it."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from fxlens.errors import Unreadable

MIB = 1 << 20
_UNCHECKED_EXPANSION = 128 * MIB
_RARELY = 200_000


class OverLimit(Unreadable):
    """A limit was passed. This refuses the whole upload, even when it concerns one file of a folder."""


class Limit(NamedTuple):
    variable: str
    default: int
    excess: str
    """What is wrong with an input that is past it; `{}` stands for the limit."""
    scale: int = 1
    error: type[Unreadable] = OverLimit

    @property
    def value(self) -> int:
        text = os.environ.get(self.variable, "").strip()
        if not text:
            return self.default * self.scale
        if not (text.isascii() and text.isdigit() and len(text) < 13 and int(text) > 0):
            raise OverLimit(self.variable, f"this must be a whole number above 0, not {text!r}.")
        return int(text) * self.scale

    def check(self, source: str, amount: float) -> None:
        if amount > self.value:
            raise self.refusal(source)

    def refusal(self, source: str, line: int | None = None) -> Unreadable:
        excess = self.excess.format(f"{self.value // self.scale:,}")
        return self.error(source, f"{excess}, which is the limit ({self.variable}).", line)


UPLOAD = Limit("FXLENS_MAX_UPLOAD_MB", 2048, "it is larger than {} MiB", MIB)
UNPACKED = Limit("FXLENS_MAX_UNPACKED_MB", 4096, "it unpacks to more than {} MiB", MIB)
EXPANSION = Limit("FXLENS_MAX_EXPANSION", 500, "it unpacks to more than {} times its size")
FILES = Limit("FXLENS_MAX_FILES", 50_000, "it holds more than {} files and folders")
ARCHIVE_DEPTH = Limit("FXLENS_MAX_ARCHIVE_DEPTH", 5, "its archives nest more than {} deep")
TEXT = Limit("FXLENS_MAX_TEXT_MB", 1024, "it holds more than {} MiB of text", MIB, Unreadable)
LINE = Limit("FXLENS_MAX_LINE_MB", 16, "this line is longer than {} MiB", MIB, Unreadable)
LINES = Limit("FXLENS_MAX_LINES", 20_000_000, "it has more than {} lines", error=Unreadable)
NODES = Limit("FXLENS_MAX_NODES", 2_000_000, "the upload has more than {} nodes")
GRAPHS = Limit("FXLENS_MAX_GRAPHS", 20_000, "the upload has more than {} graphs")
NESTING = Limit("FXLENS_MAX_NESTING", 50, "its subgraphs, fused nodes or arguments nest more than {} deep")
PICKLE_STEPS = Limit("FXLENS_MAX_PICKLE_STEPS", 60_000_000, "this pickle has more than {} opcodes", error=Unreadable)
RECORDED_NODES = Limit("FXLENS_MAX_RECORDED_NODES", 1_000_000, "the run has more than {} nodes")

WORKER_SECONDS = Limit("FXLENS_WORKER_SECONDS", 300, "the work on it took more than {} seconds")
WORKER_MEMORY = Limit("FXLENS_WORKER_MEMORY_MB", 4096, "the work on it needs more than {} MiB of memory", MIB)
WORKERS = Limit("FXLENS_WORKERS", 4, "it waited too long while the server worked on {} other uploads")
IDLE_SECONDS = Limit("FXLENS_IDLE_SECONDS", 30, "no tab has shown it for {} seconds")
HELD = Limit("FXLENS_HELD_MB", 2048, "the uploads on disk take more than {} MiB", MIB)


def check_unpacked(source: str, packed_bytes: int, unpacked_bytes: int) -> None:
    UNPACKED.check(source, unpacked_bytes)
    if unpacked_bytes > _UNCHECKED_EXPANSION:
        EXPANSION.check(source, unpacked_bytes / max(packed_bytes, 1))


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
            if gc.get_threshold()[0] == _RARELY <= gc.get_count()[0]:
                # This makes all that was built old at once, which spares the collector two walks over it.
                gc.freeze()
                gc.unfreeze()
            gc.enable()


def collect_rarely() -> None:
    """Makes garbage collection rare, since graphs are many small objects with few cycles.

    Call it only in a process of our own, never in a user's.
    """
    gc.set_threshold(_RARELY)
