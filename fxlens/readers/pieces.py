"""What a file is cut into before it is read, and what reading gives."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from fxlens.model import Graph
from fxlens.model.graph import Phase
from fxlens.model.recompiles import CompileEvent
from fxlens.readers.source import Source


class Label(NamedTuple):
    """What a log or a file's name says about a graph."""

    stage: str | None = None
    phase: Phase | None = None
    name: str | None = None


class Compile(NamedTuple):
    """Identifies a compile. Only parts of the same compile are joined."""

    place: str
    """The folder, or the log and the process in it."""
    rank: int | None = None
    id: str | None = None
    in_order: bool = False
    """Its parts are known to come in the order in which PyTorch wrote them."""
    origin: str = ""
    """The log or the tlparse report within which `id` is unique."""
    shares_file: bool = False
    """Other processes write to its log, so `origin` tells it from theirs even without an id."""


@dataclass
class Piece:
    """A whole file, or one message of a log."""

    source: Source
    compile: Compile
    label: Label = field(default_factory=Label)
    line_numbers: Sequence[int] = ()
    """The number in the log of each of its lines. This is empty for a whole file."""
    promises_graph: bool = False
    """The log announces a graph here, so finding none is worth a note."""
    is_whole_file: bool = False
    """It is the file's only dump, less its prefixes, and so belongs with the files beside it."""
    hints_only: bool = False
    """It repeats a graph that is read elsewhere, and adds only the values of sizes."""
    function: str | None = None
    """The function whose compile it is part of, where the log says."""

    def line_in_file(self, line: int) -> int:
        return self.line_numbers[min(max(line, 1), len(self.line_numbers)) - 1] if self.line_numbers else line


class LoggedEvent(NamedTuple):
    compile: Compile
    event: CompileEvent


class GeneratedCode(NamedTuple):
    text: str
    file: str


class Provenance(NamedTuple):
    nodes_by_kernel: dict[str, list[str]]


class Hints(NamedTuple):
    """The values that symbolic sizes had, by symbol or by the name of the input that carries one."""

    values: dict[str, int]
    release: tuple[int, int] | None = None
    """The release of PyTorch, which fx_graph_runnable.py states too."""


@dataclass
class Part:
    compile: Compile
    content: Graph | GeneratedCode | Provenance | Hints
