"""Takes the author's source code, and the paths that lead to it, out of a bundle."""

import re
from pathlib import PureWindowsPath
from typing import Any

from msgspec import Struct
from msgspec.structs import astuple, replace

from fxlens.model import Bundle, Graph, SourceLine

LEFT_OUT = "<source left out>"
# A frame of a traceback, or a comment in generated code. The code follows it, so the whole text goes.
_FRAME = re.compile(r'\.pyw?(?:", line |:)\d|File:? \S{1,500}(?:, line |:)\d')
_FOLDERS = re.compile(r"(?<![\w/\\])(?:[A-Za-z]:|~)?[/\\](?:[^\s/\\]+[/\\])+")
_SHORTEST_QUOTE = 8


def without_source(bundle: Bundle) -> Bundle:
    """A copy. Every field is searched, so that one added to the model later cannot leak."""
    removed: set[SourceLine] = set()
    bare: Bundle = _scrubbed(bundle, removed)
    quotes = {text for line in removed for text in (line.file, line.code) if text and len(text) >= _SHORTEST_QUOTE}
    graphs = [_without_paths(graph, quotes) for graph in bare.graphs]
    notes = [note.replace(bare.name, _file_name(bare.name)) for note in bare.notes]
    return replace(bare, graphs=graphs, name=_file_name(bare.name), notes=_notes(notes, quotes))


def _scrubbed(part: Any, removed: set[SourceLine]) -> Any:
    """It recurses only as deep as values nest."""
    if not part:
        return part
    if isinstance(part, str):
        return LEFT_OUT if _FRAME.search(part) else part
    if isinstance(part, SourceLine):
        removed.add(part)
        return None
    if isinstance(part, Struct):
        fields = zip(part.__struct_fields__, astuple(part), strict=True)
        return replace(part, **{name: _scrubbed(field, removed) for name, field in fields if field})
    if isinstance(part, list | tuple):
        removed.update(item for item in part if isinstance(item, SourceLine))
        return type(part)(_scrubbed(item, removed) for item in part if not isinstance(item, SourceLine))
    if isinstance(part, dict):
        return {key: _scrubbed(item, removed) for key, item in part.items()}
    return part


def _without_paths(graph: Graph, quotes: set[str]) -> Graph:
    return replace(
        graph,
        file=graph.file and _file_name(graph.file),
        notes=_notes(graph.notes, quotes),
        subgraphs={key: _without_paths(body, quotes) for key, body in graph.subgraphs.items()},
    )


def _notes(notes: list[str], quotes: set[str]) -> list[str]:
    """A note warns of something, so one that quotes the source leaves a trace."""
    private = (note == LEFT_OUT or any(quote in note for quote in quotes) for note in notes)
    stand_in = "A note was left out, because it quoted the source."
    return list(
        dict.fromkeys(
            stand_in if hidden else _FOLDERS.sub("", note) for note, hidden in zip(notes, private, strict=True)
        )
    )


def _file_name(path: str) -> str:
    return PureWindowsPath(path).name  # It knows both kinds of slash.
