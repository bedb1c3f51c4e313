"""What a reader is: a function that says whether a source is in its format, and one that yields what it holds."""

from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple, TypeVar, get_args

from fxlens.model import Bundle, Graph
from fxlens.readers.pieces import GeneratedCode, Hints, LoggedEvent, Piece, Provenance
from fxlens.readers.source import Source

Output = Graph | Bundle | Piece | GeneratedCode | Provenance | Hints | LoggedEvent | str
"""What a reader yields.

- A graph, or a run, which is a graph whose `run` is set.
- A bundle that was saved whole, to which nothing more is joined.
- A piece of a log, which goes on to the readers of text.
- A companion, which tells more about the graphs of the same compile.
- A recompile or a graph break that a log reports.
- A note for the user about the file as a whole.
"""

Takes = Literal["file", "binary", "text"]
"""What a reader is asked about: every whole file, only the binary ones, or text files and each dump in a log."""


class Reader(NamedTuple):
    module: str
    recognises: Callable[[Source], object]
    read: Callable[[Source], Iterable[Output]]
    takes: Takes = "file"
    order: int = 0
    """Readers with a lower number are asked first. Readers of text are asked only after all the others."""
    exclusive: bool = True
    """No later reader is asked about a source that this one recognises."""
    partial: bool = False
    """The format is of use without its end, so it is also read from a compressed file that is cut off."""
    without_graph: str = ""
    """Why a file of this format may hold no graph, and what to do about it."""

    @property
    def is_built_in(self) -> bool:
        return self.module.startswith("fxlens.")


READERS: dict[tuple[str, str], Reader] = {}
"""The registered readers, by the module and the name of the function that reads."""
_Read = TypeVar("_Read", bound=Callable[[Source], Iterable[Output]])


def reader(
    recognises: Callable[[Source], object],
    *,
    takes: Takes = "file",
    order: int = 0,
    exclusive: bool = True,
    partial: bool = False,
    without_graph: str = "",
) -> Callable[[_Read], _Read]:
    """Registers a function as the reader of the sources that `recognises` accepts. `Reader` describes the options.

    Every reader's module is imported for every upload, so it should import what only reading needs inside the function.
    """
    if takes not in get_args(Takes):
        raise ValueError(f"`takes` must be one of {', '.join(get_args(Takes))}, not {takes!r}.")
    if not isinstance(order, int):
        raise TypeError(f"`order` must be a whole number, not {order!r}.")

    def register(read: _Read) -> _Read:
        module = read.__module__ or ""
        new = Reader(module, recognises, read, takes, order, exclusive, partial, without_graph)
        READERS[module, read.__qualname__] = new
        return read

    return register
