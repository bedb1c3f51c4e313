"""Gives kinds to the notes of version 1 .fxl files, which hold only sentences. Nothing else reads a note's wording.

The patterns are the sentences that were written into those files. They stay as they are when today's sentences change.
"""

import re

from fxlens.model.graph import Bundle, Graph
from fxlens.model.notes import Note, NoteKind

_FILE = r"(?P<file>.{1,1000}?)"
_PLACE = _FILE + r"(?:, line (?P<line>\d{1,12}))?"
_DETAIL = r"(?P<detail>: .*)"
_RAISED = rf"with (?P<exception>\w++)(?:{_DETAIL}|\.)?"
_NOT_UNDERSTOOD = r"[\d,]++ \w++ \w++ not understood; the first is line (?P<line>\d{1,12})\."
_SENTENCES = (
    (NoteKind.STOPPED, rf"The program stopped {_RAISED}"),
    (NoteKind.CRASH, rf"(?:The program failed on this graph|Exporting \S++ failed) {_RAISED}"),
    (NoteKind.CAPTURE_FAILED, rf"[\w ]++, because capture failed (?:at \S++ )?{_RAISED}"),
    (NoteKind.NOT_RECORDED, rf"Its allocations are not recorded{_DETAIL}"),
    (NoteKind.NOT_RECORDED, r"(?:The generated wrapper is not|PyTorch \S++ has no hook|A compile has no scheduler) .*"),
    (NoteKind.LEFT_OUT, rf"Skipped {_PLACE}{_DETAIL}"),
    (NoteKind.CRASH, rf"{_FILE}: PyTorch seldom logs [^.]++\. A compile failed (?:with an exception|{_RAISED})"),
    (NoteKind.LEFT_OUT, rf"{_FILE}: the generated code is left out(?:{_DETAIL}|, as it fits .*)"),
    (NoteKind.LEFT_OUT, rf"{_FILE}: generated code gives allocations only .*"),
    (NoteKind.LEFT_OUT, rf"(?=.* It is left out\.\Z){_PLACE}{_DETAIL}"),
    (NoteKind.LEFT_OUT, r"(?:The graph that starts at line|\d++ graphs are cut off,|Several FX graphs beside it) .*"),
    (NoteKind.LEFT_OUT, r"[\d,]++ more notes are left out\."),
    (NoteKind.FOREIGN_FILES, rf"{_FILE}: skipped [\d,]++ files? .*"),
    (NoteKind.CUT_OFF, rf"{_FILE}: the log is cut off in the record at line (?P<line>\d{{1,12}})\."),
    (NoteKind.CUT_OFF, rf"{_FILE}: this compressed file is cut off\. .*"),
    (NoteKind.CUT_OFF, r"The dump is cut off after .*"),
    (NoteKind.START_MISSING, r"The start of the dump is cut off\. .*"),
    (NoteKind.LINES_SKIPPED, rf"(?:{_FILE}: )?{_NOT_UNDERSTOOD}"),
    (NoteKind.LINES_SKIPPED, rf"{_FILE}: Ray left out repeated lines, .*"),
    (NoteKind.LOSSY_FORMAT, r"This is the order before Inductor reorders .*"),
    (NoteKind.UNUSED_DECLARATION, rf"{_FILE} (?:declares \S++ which no node calls|says that \S++ writes argument).*"),
    (NoteKind.SHAPES_UNKNOWN, r"(?:The shapes? of [^:]{1,300} could not be inferred|Nodes with no shape because).*"),
    (NoteKind.ASSUMPTION, r"(?:Neither the dump nor|Inside autocast,|Some names are defined|The nodes have no) .*"),
    (NoteKind.REMARK, r"(?:The input shapes that were typed|A [\w-]++ appeared after) .*"),
    (NoteKind.UNKNOWN, r"A note was left out, .*"),
)


def classify_notes(holder: Bundle | Graph) -> None:
    holder.notes = [classified(note) for note in holder.notes]
    for graph in holder.graphs if isinstance(holder, Bundle) else holder.subgraphs.values():
        classify_notes(graph)


def classified(text: str) -> Note:
    """Returns the same sentence, with the kind and the facts that its words tell of."""
    for kind, pattern in _SENTENCES:
        if found := re.fullmatch(pattern, text, re.DOTALL):
            facts = {name: part for name, part in found.groupdict().items() if part is not None}
            for name in sorted(facts, key=found.start, reverse=True):
                text = f"{text[: found.start(name)]}{{{name}}}{text[found.end(name) :]}"
            line, detail = facts.pop("line", None), facts.pop("detail", None)
            return Note.of(kind, text, line=line and int(line), detail=detail and detail[2:], **facts)
    return Note.of(NoteKind.FREE_TEXT, str(text))
