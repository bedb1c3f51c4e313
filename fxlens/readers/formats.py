"""Hands a piece to the reader of its format."""

import importlib
import re
from collections.abc import Sequence
from types import ModuleType

from fxlens import limits
from fxlens.readers.source import Source
from fxlens.readers.text import decoding

BINARY_READERS = ("fx.pt2", "fx.pickles")
TEXT_READERS = ("inductor.simulator", "plans.sharding_plan", "plans.autoparallel", "inductor.scheduler_ir", "fx.text")
"""Modules of this package, each with `recognises(source) -> bool` and `read(source) -> Iterator[Graph]`."""

_OLD_PICKLE = re.compile(rb"c[\w.]+\n")
_FX_STATEMENT = re.compile(r"\n[ \t]*+(?:%\w++ :|\w++(?:: [^\n=]++| )= )")


def binary_reader(source: Source) -> ModuleType | None:
    # The oldest pickle protocols look like text, and start with the name of a global.
    could_be = decoding.is_binary(source.head) or _OLD_PICKLE.match(source.head)
    return _first_reader(source, BINARY_READERS) if could_be else None


def text_reader(source: Source) -> ModuleType | None:
    return _first_reader(source, TEXT_READERS)


def _first_reader(source: Source, names: Sequence[str]) -> ModuleType | None:
    for name in names:
        reader = importlib.import_module(f"{__package__}.{name}")
        if reader.recognises(source):
            return reader
    return None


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
