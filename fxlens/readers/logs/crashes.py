"""Finds in a log that a compile crashed, so that its healthy graphs are not taken for the whole story."""

import re

from fxlens.model.notes import Note, NoteKind
from fxlens.readers.source import Source

_WRAPPERS = ("exc.InductorError: ", "exc.BackendCompilerFailed: ")
_CAUSE = re.compile(r"(\w{0,80}(?:Error|Exception))\b(?:: *([^\n]{0,300}))?")
_REACH = 1000


def crash_notes(source: Source) -> list[Note]:
    """Returns a note on the log's last crash, or none."""
    text = source.decoded
    ends = [at + len(wrapper) for wrapper in _WRAPPERS if (at := text.rfind(wrapper)) >= 0]
    if not ends:
        return []
    # In a trace the message is inside a JSON string.
    found = _CAUSE.search(text[max(ends) : max(ends) + _REACH].replace("\\n", "\n").replace('\\"', '"'))
    lead = "{file}: PyTorch seldom logs the graph that it crashes on, and `fxlens run` records it."
    lead += " A compile failed with "
    if not found:
        return [Note.of(NoteKind.CRASH, lead + "an exception", file=source.name)]
    detail = (found[2] or "").strip() or None
    return [Note.of(NoteKind.CRASH, lead + "{exception}{detail}", file=source.name, exception=found[1], detail=detail)]
