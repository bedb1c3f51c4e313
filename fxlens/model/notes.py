"""Notes: what a reader or capture must tell the user about a graph or an upload, besides its findings."""

import re
from collections.abc import Iterable
from enum import StrEnum
from pathlib import PureWindowsPath
from typing import Any, Self

from msgspec import Struct, convert
from msgspec.structs import replace


class NoteKind(StrEnum):
    CRASH = "crash"
    """A compile or an export raised. With a `line`, `file` is the program's source that was being traced."""
    STOPPED = "stopped"
    """The program raised outside any compile."""
    CAPTURE_FAILED = "capture_failed"
    NOT_RECORDED = "not_recorded"
    """Capture could not see a stage, or a part of one."""
    CUT_OFF = "cut_off"
    """The end of the file or of the graph is missing."""
    START_MISSING = "start_missing"
    LINES_SKIPPED = "lines_skipped"
    LEFT_OUT = "left_out"
    """A whole file, graph or piece of generated code could not be used."""
    LOSSY_FORMAT = "lossy_format"
    """The format does not record all that the checks need."""
    UNUSED_DECLARATION = "unused_declaration"
    """A declared fact fits no node, so the check that it was meant for did not happen."""
    UNKNOWN = "unknown"
    """A kind that only a later fxlens knows."""
    FOREIGN_FILES = "foreign_files"
    SHAPES_UNKNOWN = "shapes_unknown"
    """The passes that need those shapes say for themselves what they could not check."""
    ASSUMPTION = "assumption"
    REMARK = "remark"
    FREE_TEXT = "free_text"
    """A plain string that a program put among the notes."""

    @property
    def can_hide_fault(self) -> bool:
        """Whether a result with no findings may be wrong because of what such a note reports."""
        return self not in _HARMLESS

    @property
    def can_quote_source(self) -> bool:
        """Whether such a note may hold the user's code, or paths other than its `file`."""
        return self in _QUOTING

    @classmethod
    def _missing_(cls, value: object) -> "NoteKind":
        return cls.UNKNOWN


_HARMLESS = {NoteKind.FOREIGN_FILES, NoteKind.SHAPES_UNKNOWN, NoteKind.ASSUMPTION, NoteKind.REMARK, NoteKind.FREE_TEXT}
_FOREIGN_WORDING = {NoteKind.UNKNOWN, NoteKind.FREE_TEXT}
_QUOTING = {
    NoteKind.CRASH,
    NoteKind.STOPPED,
    NoteKind.CAPTURE_FAILED,
    NoteKind.NOT_RECORDED,
    NoteKind.LEFT_OUT,
    *_FOREIGN_WORDING,
}
_PLACEHOLDER = re.compile(r"\{(file|line|count|exception|detail)\}")


class NoteFacts(Struct, omit_defaults=True, frozen=True):
    kind: NoteKind
    wording: str
    """The sentence, in which `{file}`, `{line}` and so on stand for the other fields. It holds no path and no code."""
    file: str | None = None
    line: int | None = None
    count: int | None = None
    exception: str | None = None
    """The name of the exception's type."""
    detail: str | None = None
    """An exception's message or the cause of a refusal. It ends the sentence, after a colon."""

    def sentence(self) -> str:
        fields = {
            "file": self.file,
            "line": None if self.line is None else str(self.line),
            "count": None if self.count is None else f"{self.count:,}",
            "exception": self.exception,
            "detail": f": {self.detail}" if self.detail else "",
        }
        known = {name: text for name, text in fields.items() if text is not None}
        # Not `str.format`, and each field only once: the wording may come from an upload.
        return _PLACEHOLDER.sub(lambda found: known.pop(found[1], found[0]), self.wording)


class Note(str):
    """A sentence for the user that also carries its facts. Code decides by `kind` and `facts`, never by the text.

    It is a `str` because `Graph.notes` and `Bundle.notes` are lists of strings to their users.

    >>> note = Note.of(NoteKind.CUT_OFF, "{file} is cut off at line {line}.", file="a.log", line=7)
    >>> note.with_facts(line=107)
    'a.log is cut off at line 107.'
    """

    facts: NoteFacts

    def __new__(cls, facts: NoteFacts) -> Self:
        note = super().__new__(cls, facts.sentence())
        note.facts = facts
        return note

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.facts,)

    @classmethod
    def of(cls, kind: NoteKind, wording: str, **facts: Any) -> Self:
        return cls(NoteFacts(kind, wording, **facts))

    @property
    def kind(self) -> NoteKind:
        return self.facts.kind

    def with_facts(self, **changes: Any) -> Self:
        return type(self)(replace(self.facts, **changes))

    def without_source(self) -> Self:
        """Returns the note without anything that may quote the user's code, and without the folders of its file."""
        if self.kind in _FOREIGN_WORDING:
            return self.of(self.kind, "A note was left out, because it may quote the source.")
        facts = self.facts
        if self.kind.can_quote_source:
            facts = replace(facts, wording=facts.wording.replace("{detail}", "."), detail=None)
        if self.kind is NoteKind.CRASH and facts.line is not None:  # Its file is the program's, not the upload's.
            facts = replace(facts, wording=facts.wording.replace(" at {file}:{line}", ""), file=None)
        # A Windows path knows both kinds of slash.
        return type(self)(replace(facts, file=facts.file and (PureWindowsPath(facts.file).name or ".")))


def typed(notes: Iterable[str]) -> list[Note]:
    """Converts any plain strings that a program has put among the notes to `Note`s."""
    return [note if isinstance(note, Note) else Note.of(NoteKind.FREE_TEXT, note) for note in notes]


def encode_note(note: object) -> NoteFacts | str:
    """The `enc_hook` that msgspec needs for a graph or a bundle."""
    if not isinstance(note, Note):
        raise TypeError(f"Encoding objects of type {type(note).__name__} is unsupported")
    return str(note) if note.kind is NoteKind.FREE_TEXT else note.facts


def decode_note(_: type, stored: object) -> Note:
    """The `dec_hook` that msgspec needs for a graph or a bundle."""
    return typed([stored])[0] if isinstance(stored, str) else Note(convert(stored, NoteFacts))


def not_understood(noun: str, lines: list[int], file: str | None = None) -> Note:
    subject = f"{noun} was" if len(lines) == 1 else f"{noun}s were"
    wording = f"{'{file}: ' if file else ''}{{count}} {subject} not understood; the first is line {{line}}."
    return Note.of(NoteKind.LINES_SKIPPED, wording, file=file, line=lines[0], count=len(lines))
