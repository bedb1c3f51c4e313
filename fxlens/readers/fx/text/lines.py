"""A cursor over the lines of a text, and the lines that start a graph."""

import re

CLASS = re.compile(r"\bclass ([^\s(]{1,300}+)\((?:torch\.)?nn\.Module\):\s*+$")
FORWARD = re.compile(r"\bdef forward\((?:self\b|[ \t]*+$)", re.MULTILINE)
LISTING = re.compile(r"\bgraph\([^()\n]{0,100000}+\)(?: -> [^\n:]{1,300}+)?:[ \t]*+$", re.MULTILINE)


def starts_graph(line: str) -> bool:
    if "def forward(" not in line and "Module):" not in line and "graph(" not in line:
        return False
    return not line.lstrip().startswith("#") and any(start.search(line) for start in (CLASS, FORWARD, LISTING))


class Lines:
    def __init__(self, text: str) -> None:
        self._lines = text.split("\n")
        self.number = 0
        """Of the line that was last taken, from 1."""

    def peek(self) -> str | None:
        return self._lines[self.number] if self.number < len(self._lines) else None

    def take(self) -> str:
        self.number += 1
        return self._lines[self.number - 1]

    def skip_past(self, text: str) -> None:
        while self.peek() is not None and self.take().strip() != text:
            pass
