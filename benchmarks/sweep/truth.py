"""What PyTorch's live objects said about a run, and the files that were written of them."""

from pathlib import Path

import msgspec
from msgspec import Struct

CAPTURE_FILE = "capture.fxl"
FILE = "truth.json"
CRASH_FILE = "crash.txt"
"""Stands in its place if the compile crashed, and says why."""


class LiveGraph(Struct):
    stage: str
    phase: str | None
    nodes: dict[str, list[str]]
    """In order, each with the nodes that it waits for."""
    tensors: dict[str, tuple[str, tuple[int, ...]]] = {}
    """The dtype and the shape of each value."""
    subgraphs: dict[str, int] = {}
    """How many nodes each has."""
    dims: dict[str, int] = {}
    inputs: str = ""
    """What a user would type as `--inputs`."""
    inductor_peak_bytes: int | None = None
    files: dict[str, str] = {}
    """By format."""
    refused: dict[str, str] = {}
    """Why PyTorch could not write a format."""

    @property
    def title(self) -> str:
        return f"{self.stage}-{self.phase}" if self.phase else self.stage


class Fault(Struct):
    rule: str
    nodes: list[str]
    graph: str
    """The title of the graph that it was planted in."""
    files: dict[str, str]


class Truth(Struct):
    graphs: list[LiveGraph] = []
    faults: list[Fault] = []
    export_refused: str | None = None
    allocator_peak: int | None = None
    """Of whole steps, by the profiler."""

    def save(self, folder: Path) -> None:
        (folder / FILE).write_bytes(msgspec.json.encode(self))

    @classmethod
    def load(cls, folder: Path) -> "Truth":
        return msgspec.json.decode((folder / FILE).read_bytes(), type=cls)
