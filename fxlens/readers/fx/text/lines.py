"""The lines by which FX text is recognised, and a cursor over a text's lines."""

import re

CLASS = re.compile(r"\bclass ([^\s(]{1,300}+)\((?:torch\.)?nn\.Module\):\s*+$")
FORWARD = re.compile(r"\bdef forward\((?:self\b|[ \t]*+$)", re.MULTILINE)
LISTING = re.compile(r"\bgraph\([^()\n]{0,100000}+\)(?: -> [^\n:]{1,300}+)?:[ \t]*+$", re.MULTILINE)
TABLE_HEADER = re.compile(r"opcode\s++name\s++target\s++args\s++kwargs")
TABLE_ROW = re.compile(
    r"(placeholder|get_attr|call_function|call_method|call_module|output)[ \t]++(\w++)[ \t]++"
    r"(<(?:[^<>\n]|<\w++>){1,300}+>|\S++)[ \t]++([(\[].*+)"
)
STATEMENT = re.compile(
    r"""(?:([^\W\d]\w*+)(?:: "\w++[\[(][^"\n]*+" = | = [^;\n]++;  \w++ = )|%(\w++) : .{0,2000}?users=)"""
)
"""The start of a line that only FX writes, with the name of its node."""


def starts_graph(line: str) -> bool:
    found = (
        ("def forward(" in line and FORWARD.search(line))
        or ("Module):" in line and CLASS.search(line))
        or ("graph(" in line and LISTING.search(line))
    )
    return bool(found) and not line.lstrip().startswith("#")


class Lines:
    def __init__(self, text: str) -> None:
        self.texts = text.split("\n")
        self.number = 0
        """The number of the line that was last taken, counted from 1."""

    def peek(self) -> str | None:
        return self.texts[self.number] if self.number < len(self.texts) else None

    def take(self) -> str:
        self.number += 1
        return self.texts[self.number - 1]

    @property
    def latest(self) -> str:
        return self.texts[self.number - 1]

    def is_last(self, number: int) -> bool:
        """Whether the text ends in this line, with no newline after it."""
        return number == len(self.texts)

    def skip_past(self, text: str) -> None:
        while self.peek() is not None and self.take().strip() != text:
            pass
