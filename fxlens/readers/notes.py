"""The wording of notes that more than one module writes or looks for."""

import re
from collections.abc import Callable

DUMP_CUT_OFF = "The dump is cut off after"
CRASH = re.compile(r"\b(?:failed|stopped) (?:[^:]{0,100} )?with \w+")
"""In a note of capture or of a log. The exception's message follows, after a colon."""
_LINE_MENTION = re.compile(r"(?<=\b[Ll]ine )\d{1,12}\b")


def not_understood(noun: str, lines: list[int]) -> str:
    count = f"1 {noun} was" if len(lines) == 1 else f"{len(lines):,} {noun}s were"
    return f"{count} not understood; the first is line {lines[0]}."


def renumbered(note: str, line_in_file: Callable[[int], int]) -> str:
    """Turns each `line 7` in a note, which counts from the start of a piece of a log, into a line of the file."""
    return _LINE_MENTION.sub(lambda found: str(line_in_file(int(found[0]))), note)
