"""What the functions take as input, and how they choose graphs in it."""

import os
from collections.abc import Sequence
from typing import cast

from fxlens.errors import Unreadable
from fxlens.model import Bundle, Graph
from fxlens.readers import load
from fxlens.settings import Settings
from fxlens.wording import listed
from viewer.service.document import Document
from viewer.text import printable

AnyPath = str | os.PathLike[str]
Input = AnyPath | Bundle | Graph | Sequence[AnyPath] | Sequence[Graph]
"""Several paths, or several graphs, are one upload."""


def bundle_of(given: Input) -> Bundle:
    if isinstance(given, Bundle):
        return given
    items = _items(given)
    if all(isinstance(item, str | os.PathLike) for item in items):
        return load(*cast(list[AnyPath], items))
    if all(isinstance(item, Graph) for item in items):
        return Bundle(cast(list[Graph], items))
    kinds = " and ".join(dict.fromkeys(f"{type(item).__module__}.{type(item).__name__}" for item in items))
    raise TypeError(
        f"Expected paths, fxlens Graphs or one Bundle, but got {kinds}. "
        "For a live PyTorch graph, call fxlens.save(graph, path) and pass the path."
    )


def document_of(given: Input | Document, settings: Settings | None) -> Document:
    """A document is analysed again only if it is given other settings."""
    if not isinstance(given, Document):
        return Document.analysed(bundle_of(given), settings)
    return given if settings in (None, given.settings) else Document.analysed(given.original, settings)


def name_of(given: Input) -> str:
    """Returns what an error calls the input."""
    first = _items(given)[0]
    return str(first) if isinstance(first, str | os.PathLike) else getattr(first, "name", "") or "the input"


def _items(given: Input) -> list[object]:
    return list(given) if isinstance(given, list | tuple) else [given]


def chosen_graphs(bundle: Bundle, flag: str, choice: str | int | None) -> list[int]:
    """Returns the graphs that `choice` names by stage, pass or number from 1. Without it, every graph is chosen."""
    graphs, choice = list(enumerate(bundle.graphs)), None if choice is None else str(choice)
    found = [at for at, graph in graphs if choice in (None, str(at + 1), graph.after_pass or graph.stage)]
    if not found:
        options = [f"{at + 1}: {graph.after_pass or graph.stage or graph.name}" for at, graph in graphs]
        cause = f"no graph has the stage or number {choice!r}. There are {listed(options, 20)}."
        raise Unreadable(flag, printable(cause)) if graphs else Unreadable(bundle.name or flag, "it holds no graph.")
    return found
