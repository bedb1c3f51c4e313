"""Turns files into a bundle. The format is told from the content; nothing in a file is run."""

import importlib
import importlib.util
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from fxlens import fxl
from fxlens.errors import Unreadable
from fxlens.model import Bundle, Graph
from fxlens.readers.source import Source

READERS = ("pt2", "pickles", "simulator", "sharding_plan", "autoparallel", "scheduler_ir", "fx_text")
"""Modules of this package, each with `recognises(source) -> bool` and `read(source) -> Iterator[Graph]`."""


def read_paths(paths: Sequence[Path]) -> Bundle:
    return read_sources([Source(str(path), partial(path.open, "rb")) for path in paths])


def read_sources(sources: Sequence[Source]) -> Bundle:
    return Bundle([graph for source in sources for graph in _read(source)], name=sources[0].name)


def _read(source: Source) -> list[Graph]:
    if source.head.startswith(b"\x1f\x8b"):
        return fxl.loads(source.open().read(), source.name).graphs
    for name in READERS:
        if importlib.util.find_spec(f"{__name__}.{name}"):
            reader = importlib.import_module(f"{__name__}.{name}")
            if reader.recognises(source):
                return list(reader.read(source))
    raise Unreadable(source.name, "this is no graph format that fxlens reads.")
