"""Takes the author's source code, and the paths and hosts that lead to it, out of what is shared."""

import re
from functools import cache
from pathlib import PureWindowsPath
from typing import Any

from msgspec import NODEFAULT, Struct, toml
from msgspec.structs import FieldInfo, astuple, fields, replace

from fxlens.model import Bundle, Graph, SourceLine
from fxlens.model.arguments import Call, Seq
from fxlens.model.notes import Note, NoteKind, typed
from fxlens.settings import Settings
from viewer.service.sharing.text_fields import Holds, text_fields
from viewer.service.view_state import ViewState

LEFT_OUT = "<source left out>"
_WORD = r"(?!.*\.pyw?\b)[\w.:+-]{0,120}"
_EQUATION = r"[a-zA-Z.,]+|[a-zA-Z.,() ]+->[a-zA-Z.() ]*"
_SIZE = r"(?:[su]\d+\b|\d+\b|[ ()*+%-]|//)+"
_PLACEMENTS = r"(?:R|_?[SP]\([\w, ]*\))+"
_GROUP = r"the default group|group \w+"
_HARMLESS_CONSTANT = re.compile("|".join([_WORD, _EQUATION, _SIZE, _PLACEMENTS, _GROUP]), re.ASCII)
_MODES = frozenset(["activation", "approximate", "mode", "nonlinearity", "padding", "padding_mode", "reduction"])
_SEARCH_FOR_NAMES = re.compile(r"(?!.*(?:source:|\.py))[\w .:|*]*")
_CHOICE = re.compile(r"(?!.*\.py\b)[^/\\]*")


def without_source(bundle: Bundle) -> Bundle:
    """Returns a copy that holds only the text that `text_fields` declares harmless."""
    bare: Bundle = _Scrubber(bundle).struct(bundle)
    return replace(bare, name="run" if bundle.runs else bare.name, without_source=True)


def settings_without_source(settings: Settings) -> Settings:
    """Drops the comments of the declarations, which tend to cite the code, and keeps their facts."""
    if not settings.declare:
        return settings
    from fxlens.settings.declare import parse_declarations

    facts = toml.encode(parse_declarations(settings.declare, settings.declare_name)).decode()
    return replace(settings, declare=facts or None, declare_name=Settings().declare_name)


def view_without_source(view: ViewState) -> ViewState:
    """Drops the view's search, and any choice in a panel, if it may be a path or a line of code."""
    options = {name: text for name, text in view.options.items() if _CHOICE.fullmatch(text)}
    return replace(view, search=view.search if _SEARCH_FOR_NAMES.fullmatch(view.search) else "", options=options)


class _Scrubber:
    """Walks a bundle by the types of its parts. It recurses only as deep as values nest."""

    def __init__(self, bundle: Bundle) -> None:
        self._places: dict[str, str] = {}
        files = dict.fromkeys(_file_name(run.file) for run in bundle.runs if run.file)
        self._run_files = {name: f"run {number}" for number, name in enumerate(files, 1)}

    def struct(self, part: Any) -> Any:
        changed = {}
        kind: Any = type(part)
        for (name, holds), value in zip(_plan(kind), astuple(part), strict=True):
            if value:
                changed[name] = _emptied(kind, name, value) if holds is Holds.SOURCE else self._value(value, holds)
        if isinstance(part, Graph | Bundle):
            changed["notes"] = list(dict.fromkeys(map(self._note, typed(part.notes))))
        return replace(part, **changed)

    def _note(self, note: Note) -> Note:
        if note.kind is NoteKind.FOREIGN_FILES:  # Its sentence lists their paths.
            return Note.of(note.kind, "Files that hold no graph were skipped.")
        facts = self.struct(note.without_source().facts)
        return Note(replace(facts, wording=facts.wording.replace("{detail}", ".")))

    def _value(self, value: Any, holds: Holds | None) -> Any:
        if isinstance(value, str):
            return value if holds in (None, Holds.NAME) or not value else self._text(value, holds)
        if isinstance(value, SourceLine):
            return None
        if isinstance(value, Call) and value.function.endswith("Path"):  # Its folders are separate words.
            return LEFT_OUT
        if holds is Holds.ATTRIBUTE and isinstance(value, Call):
            inner = Holds.CONSTANT if value.function in ("device", "torch.device") else holds
            return Call(value.function, self._value(value.args, inner), self._value(value.kwargs, inner))
        if holds is Holds.ATTRIBUTE and isinstance(value, Seq):
            return Seq(self._value(value.items, holds), value.is_tuple)
        if isinstance(value, Struct):
            return self.struct(value)
        if isinstance(value, list | tuple | set | frozenset):
            items = [self._value(item, holds) for item in value if not isinstance(item, SourceLine)]
            return getattr(value, "_make", type(value))(items)
        if isinstance(value, dict):
            return dict(self._entry(key, item, holds) for key, item in value.items() if type(item) is not SourceLine)
        return value

    def _entry(self, key: Any, item: Any, holds: Holds | None) -> tuple[Any, Any]:
        if holds is Holds.ATTRIBUTE:
            return self._value(key, Holds.CONSTANT), self._value(item, Holds.CONSTANT if key in _MODES else holds)
        return self._value(key, holds), self._value(item, holds)

    def _text(self, text: str, holds: Holds | None) -> str:
        match holds:
            case Holds.CONSTANT if len(text) <= 200 and _HARMLESS_CONSTANT.fullmatch(text):
                return text
            case Holds.TITLE if not re.search(r"(?<!\d)[/\\]|[/\\](?!\d)", text):  # A compile id has a slash too.
                return self._run_files.get(text, text)
            case Holds.PATH | Holds.TITLE:
                return self._run_files.get(name := _file_name(text), name)
            case Holds.PLACE:
                return self._places.setdefault(text, f"source {len(self._places) + 1}")
        return LEFT_OUT


@cache
def _plan(kind: type[Struct]) -> list[tuple[str, Holds | None]]:
    """Says for each field what its own text holds: None if it has none, and source if nobody declared it."""
    texts = text_fields(kind)
    return [(name, (texts[name] or Holds.SOURCE) if name in texts else None) for name in kind.__struct_fields__]


def _emptied(kind: Any, name: str, value: object) -> Any:
    field = _fields_of(kind)[name]
    if field.default_factory is not NODEFAULT:
        return field.default_factory()
    if field.default is not NODEFAULT:
        return field.default
    return LEFT_OUT if isinstance(value, str) else type(value)()


@cache
def _fields_of(kind: type[Struct]) -> dict[str, FieldInfo]:
    return {field.name: field for field in fields(kind)}


def _file_name(path: str) -> str:
    return PureWindowsPath(path).name  # It knows both kinds of slash.
