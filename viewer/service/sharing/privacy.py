"""Takes the author's source code, and the paths that lead to it, out of what is shared."""

import re
from pathlib import PureWindowsPath
from typing import Any

from msgspec import Struct, toml
from msgspec.structs import astuple, replace

from fxlens.model import Bundle, Graph, SourceLine
from fxlens.model.notes import Note, typed
from fxlens.settings import Settings
from viewer.service.view_state import ViewState

LEFT_OUT = "<source left out>"
# A frame of a traceback, or a comment in generated code. The code follows it, so the whole text goes.
_FRAME = re.compile(r'\.pyw?(?:", line |:)\d|File:? \S{1,500}(?:, line |:)\d')
_SEARCH_FOR_NAMES = re.compile(r"(?!.*(?:source:|\.py))[\w .:|*]*")


def without_source(bundle: Bundle) -> Bundle:
    """Returns a copy without source lines. Every field is searched, so that one added later cannot leak."""
    bare: Bundle = _scrubbed(bundle)
    origins = _origins_without_folders(bundle)
    graphs = [
        replace(_without_paths(graph), origin=origins[whole.origin])
        for graph, whole in zip(bare.graphs, bundle.graphs, strict=True)
    ]
    return replace(bare, graphs=graphs, name=_file_name(bare.name), notes=_notes(bare.notes))


def settings_without_source(settings: Settings) -> Settings:
    """Drops the comments of the declarations, which tend to cite the code, and keeps their facts."""
    if not settings.declare:
        return settings
    from fxlens.settings.declare import parse_declarations

    facts = toml.encode(parse_declarations(settings.declare, settings.declare_name)).decode()
    return replace(settings, declare=facts or None, declare_name=Settings().declare_name)


def view_without_source(view: ViewState) -> ViewState:
    """Drops the view's search if it may be for a path or a line of code."""
    return view if _SEARCH_FOR_NAMES.fullmatch(view.search) else replace(view, search="")


def _scrubbed(part: Any) -> Any:
    """Returns `part` without source lines and stack frames. It recurses only as deep as values nest."""
    if not part or isinstance(part, Note):  # A note knows which of its parts must go.
        return part
    if isinstance(part, str):
        return LEFT_OUT if _FRAME.search(part) else part
    if isinstance(part, SourceLine):
        return None
    if isinstance(part, Struct):
        fields = zip(part.__struct_fields__, astuple(part), strict=True)
        return replace(part, **{name: _scrubbed(field) for name, field in fields if field})
    if isinstance(part, list | tuple):
        return type(part)(_scrubbed(item) for item in part if not isinstance(item, SourceLine))
    if isinstance(part, dict):
        return {key: _scrubbed(item) for key, item in part.items()}
    return part


def _origins_without_folders(bundle: Bundle) -> dict[str, str]:
    """An origin may be nothing but a folder. Numbers keep the compiles apart."""
    origins = dict.fromkeys(graph.origin for graph in bundle.graphs if graph.origin)
    return {"": ""} | {origin: f"source {number}" for number, origin in enumerate(origins, 1)}


def _without_paths(graph: Graph) -> Graph:
    return replace(
        graph,
        file=graph.file and _file_name(graph.file),
        function=None,
        notes=_notes(graph.notes),
        subgraphs={key: _without_paths(body) for key, body in graph.subgraphs.items()},
    )


def _notes(notes: list[Note]) -> list[Note]:
    return list(dict.fromkeys(note.without_source() for note in typed(notes)))


def _file_name(path: str) -> str:
    return PureWindowsPath(path).name  # It knows both kinds of slash.
