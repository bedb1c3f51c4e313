"""Says in one plain sentence why a file gives no graph."""

import re

from fxlens.errors import Unreadable
from fxlens.model.notes import Note, NoteKind
from fxlens.plugins import described
from fxlens.readers.source import Source
from fxlens.readers.text import decoding
from fxlens.wording import counted, listed

_RUN = "Run the program again as `fxlens run -o crash.fxl train.py`, which writes its graphs although it crashes"
_ADVICE = (
    (
        re.compile(r"CUDA out of memory|OutOfMemoryError"),
        "Record the run with `fxlens run --steps 1 -o run.fxl train.py`; with --fake it needs no GPU memory",
    ),
    (
        re.compile(r"Watchdog caught collective|ProcessGroupNCCL|DistBackendError|gloo/transport|Timed out waiting"),
        "Record every rank with `torchrun --nproc-per-node N --no-python fxlens run -o ranks train.py`",
    ),
    (
        re.compile(r"was used before it has been defined|does not belong to this Graph|Tried to erase Node"),
        f"{_RUN}; or call gm.print_readable() at the end of your pass and save what it prints",
    ),
    (re.compile(r"Traceback \(most recent call last\)|^[\w.]*(?:Error|Exception|Failed): ", re.MULTILINE), _RUN),
)
"""How to get the graph behind an error message. The first that fits applies."""
_ADVICE_REACH = 200_000


class HoldsNoGraph(Unreadable):
    """The file holds no graph, which is usual in a folder."""


def as_refusal(error: Exception, name: str) -> Unreadable:
    """Turns whatever a reader raised into an `Unreadable`. Running out of memory ends the whole upload."""
    if isinstance(error, Unreadable):
        return error
    if isinstance(error, MemoryError):
        raise error
    if isinstance(error, OSError) and error.strerror:
        refusal = Unreadable(name, f"it cannot be read: {error.strerror}.")
    elif isinstance(error, RecursionError):
        refusal = Unreadable(name, "it is nested too deeply to be read.")
    else:
        refusal = Unreadable(name, f"it is damaged, or in a form that fxlens does not expect ({described(error)}).")
    refusal.__cause__ = error
    return refusal


def left_out(fault: Unreadable, lead: str = "", end: str = "") -> Note:
    """Returns the note on a file or a graph that was refused while the rest of the upload was read."""
    place = "{file}" if fault.line is None else "{file}, line {line}"
    return Note.of(
        NoteKind.LEFT_OUT, f"{lead}{place}{{detail}}{end}", file=fault.source, line=fault.line, detail=fault.cause
    )


def why_no_graph(source: Source) -> str:
    if not decoding.is_binary(source.head) and not source.decoded.strip():
        return "the file is empty."
    if re.match(r"\s*(?://|/\*)[^\n]*\s*\{", source.decoded[:4096]):
        return "it starts with a comment, which JSON does not allow."
    if source.is_json_object:
        return (
            "this JSON is not a sharding plan, AutoParallel solution, flight recorder dump, profiler trace or graph of "
            "Inductor's memory simulator."
        )
    other = "it holds no graph in a known format, such as a pickled GraphModule, print_readable() text or a log."
    return advice_on_error(source) or other


def advice_on_error(source: Source) -> str | None:
    """Says how to get the graph, if the file is an error message without one."""
    text = source.text[-_ADVICE_REACH:]
    advice = next((advice for error, advice in _ADVICE if error.search(text)), None)
    return advice and f"this is an error message, and holds no graph. {advice}."


def nothing_inside(names: list[str]) -> str:
    return f"it holds no graph, only {files_in_words(names)}." if names else "it holds no files."


def files_in_words(names: list[str]) -> str:
    return f"{counted(len(names), 'file')} ({listed([name[:60] for name in names[:4]], 4, len(names))})"
