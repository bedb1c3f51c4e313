"""Finds the readers that recognise a source: our own, and those of plug-ins, whose output is checked."""

import importlib
import pkgutil
import re
import sys
from collections.abc import Iterable, Iterator
from functools import cache
from types import ModuleType

import msgspec

from fxlens import fxl, limits
from fxlens.errors import Unreadable
from fxlens.model import Bundle, Graph
from fxlens.model.notes import Note, NoteKind, decode_note, encode_note
from fxlens.model.validation import validate
from fxlens.plugins import PLUGIN_ERRORS, described, import_modules_of, installed_plugins
from fxlens.readers.protocol import READERS, Output, Reader, reader
from fxlens.readers.source import Source
from fxlens.readers.text import decoding

_WITHOUT_READERS = ("containers", "text", "upload")
_OLD_PICKLE = re.compile(rb"c[\w.]+\n")
_FX_STATEMENT = re.compile(r"\n[ \t]*+(?:%\w++ :|\w++(?:: [^\n=]++| )= )")


@reader(lambda source: fxl.is_unpacked_fxl(source.head), order=-100)
def read_fxl(source: Source) -> Iterator[Bundle]:
    limits.TEXT.check(source.name, source.size)
    with source.open() as stream:
        saved = fxl.loads(stream.read(), source.name)
    if not saved.graphs:
        causes = [*map(str, saved.notes[:3])] or [
            "If the program compiles nothing, record it with `fxlens run --steps 1`. If you did, it ran no PyTorch op."
        ]
        raise Unreadable(source.name, " ".join(["this .fxl file holds no graph.", *causes]))
    yield saved


def file_readers(source: Source, notes: list[Note], cut_off: bool = False) -> Iterator[Reader]:
    """Yields the readers of whole files that recognise `source`. Adds to `notes` those that failed to say."""
    # The oldest pickle protocols look like text, and start with the name of a global.
    may_be_binary = decoding.is_binary(source.head) or _OLD_PICKLE.match(source.head)
    takes = ("file", "binary") if may_be_binary else ("file",)
    asked = (each for each in _readers() if each.takes in takes and (each.partial or not cut_off))
    return _recognising(asked, source, notes)


def text_readers(source: Source, notes: list[Note], additions_only: bool = False) -> Iterator[Reader]:
    """Yields the readers of text that recognise `source`. Those that are not exclusive only add to the others."""
    asked = (each for each in _readers() if each.takes == "text" and not (additions_only and each.exclusive))
    return _recognising(asked, source, notes)


def outputs_of(which: Reader, source: Source) -> Iterator[Output]:
    """Runs a reader. Whatever goes wrong in a plug-in's is a refusal that names it."""
    if which.is_built_in:
        yield from which.read(source)
        return
    try:
        for output in which.read(source) or ():
            if not isinstance(output, Output):
                raise TypeError(f"it must yield graphs, not {type(output).__name__}.")
            if isinstance(output, Graph | Bundle):  # Checks each field's type, which building one does not.
                encoded = msgspec.json.encode(output, enc_hook=encode_note)
                output = msgspec.json.decode(encoded, type=type(output), dec_hook=decode_note)
            for graph in output.graphs if isinstance(output, Bundle) else ():
                validate(graph, source.name)
            yield output
    except (limits.OverLimit, MemoryError):
        raise
    except Unreadable as error:  # A class of the plug-in's own could not leave a worker.
        raise Unreadable(error.source, error.cause, error.line) from error
    except PLUGIN_ERRORS as error:
        raise Unreadable(source.name, f"the reader of {which.module} failed: {described(error)}") from error


def _recognising(readers: Iterable[Reader], source: Source, notes: list[Note]) -> Iterator[Reader]:
    for each in readers:
        try:
            recognised = each.recognises(source)
        except PLUGIN_ERRORS as error:
            if each.is_built_in or isinstance(error, limits.OverLimit | MemoryError):
                raise
            # Every file is shown to every reader, so a faulty one must not keep the others from theirs.
            wording = f"The reader of {each.module} could not tell whether a file is its own{{detail}}"
            notes.append(Note.of(NoteKind.LEFT_OUT, wording, detail=described(error)))
            continue
        if recognised:
            yield each
            if each.exclusive:
                return


def _readers() -> list[Reader]:
    _import_readers()
    return sorted(READERS.values(), key=lambda each: (each.order, each.is_built_in, each.module))


@cache
def _import_readers() -> None:
    for found in pkgutil.iter_modules(sys.modules[__package__].__path__):
        name = f"{__package__}.{found.name}"
        if not found.ispkg:
            _register_plain(importlib.import_module(name))
        elif found.name not in _WITHOUT_READERS:
            import_modules_of(name)
    for module in installed_plugins().modules.values():
        _register_plain(module)


def _register_plain(module: ModuleType) -> None:
    """Registers a module that has `recognises` and `read` as a reader, although it does not use the decorator."""
    recognises, read = getattr(module, "recognises", None), getattr(module, "read", None)
    if callable(recognises) and callable(read) and all(each.read is not read for each in READERS.values()):
        READERS[module.__name__, "read"] = Reader(module.__name__, recognises, read)


def check_text(source: Source) -> None:
    """Refuses a text that is past a limit before any time goes into parsing it."""
    text = source.text
    if source.is_json_object:  # JSON is often one line.
        limits.NODES.check(source.name, text.count('"buffer_names"') + text.count('"op"'))
        return
    if line := decoding.first_long_line(text, limits.LINE.value):
        raise limits.LINE.refusal(source.name, line)
    most = limits.NODES.value
    if len(text) > 4 * most and text.count("\n") > most:
        if schedulers := text.count(".unmet_dependencies ="):
            limits.NODES.check(source.name, schedulers / 2)  # A fused node repeats its members.
        elif "def forward(" in text or "graph():" in text:
            for count, _ in enumerate(_FX_STATEMENT.finditer(text), 1):
                if count > most:
                    raise limits.NODES.refusal(source.name)
