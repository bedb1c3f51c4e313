"""Finds in a log that a compile crashed, so that its healthy graphs are not taken for the whole story."""

import re

from fxlens.model.notes import Note, NoteKind
from fxlens.readers.source import Source
from fxlens.readers.text.prefixes import rank_in

_WRAPPERS = ("exc.InductorError: ", "exc.BackendCompilerFailed: ")
_UNCAUGHT = re.compile(r"\n(?:\[\w+\]: ?)*+torch\._dynamo\.exc\.(?=(?:TorchRuntime|InternalTorchDynamo)Error: )")
"""Dynamo failed while tracing. Where it has caught such an error and gone on, the line has a log prefix or a tab."""
_CAUSE = re.compile(r"(?:^|(?<=[ :\]]))(_?[A-Z]{1,20}[a-z]\w{0,80})(?:: *(.{0,300})|\s*$)")
"""Matches the name of an exception's class, which need not end in Error, and its message."""
_REACH = 1000


def crash_notes(source: Source) -> list[Note]:
    """Returns a note on the log's last crash, or none."""
    text = source.decoded
    ends = [at + len(wrapper) for wrapper in _WRAPPERS if (at := text.rfind(wrapper)) >= 0]
    ends += [found.end() for found in _UNCAUGHT.finditer(text)] if "torch._dynamo.exc." in text else []
    if not ends:
        return []
    found = _CAUSE.search(_line_of_cause(text, max(ends)))
    lead = "{file}: PyTorch seldom logs the graph that it crashes on; use `fxlens run` to record it."
    lead += " A compile failed with "
    if not found:
        return [Note.of(NoteKind.CRASH, lead + "an exception", file=source.name)]
    detail = (found[2] or "").strip() or None
    return [Note.of(NoteKind.CRASH, lead + "{exception}{detail}", file=source.name, exception=found[1], detail=detail)]


def _line_of_cause(text: str, start: int) -> str:
    """Returns the line with the cause. Inductor puts it on the same line, and Dynamo on that rank's next one."""
    # In a trace the message is inside a JSON string.
    first, *later = text[start : start + _REACH].replace("\\n", "\n").replace('\\"', '"').split("\n")
    if not first.rstrip().endswith("raised:"):
        return first
    rank = rank_in(text[max(start - _REACH, 0) : start].rpartition("\n")[2])
    return next((line for line in later if line.strip() and rank_in(line) in (rank, None)), "")
