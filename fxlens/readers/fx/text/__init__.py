"""FX graphs as text, whole or in part: `print_readable`, `gm.code`, `str(graph)`, `print_tabular`. Nothing is run."""

import re
from collections.abc import Iterator

from fxlens.errors import Unreadable
from fxlens.model import Graph
from fxlens.readers.fx.text.lines import FORWARD, LISTING, STATEMENT, TABLE_ROW
from fxlens.readers.protocol import reader
from fxlens.readers.source import Source

_GENERATED = re.compile(
    r";  \w++ = |: \"?(?:b?f\d\d|[iu]\d\d?|b8)\[|# (?:Annotation: |No stacktrace|File: )"
    r"| = (?:torch\.ops\.|fx_pytree\.)"
)
_ESCAPED = re.compile(r"\):\\n {4,}+[\w%#]")
_OPENING = re.compile(r"\s*+(?:class \S++\s*+)?def forward\(")
_NODE_LINE = rf"[ \t]*+(?:{STATEMENT.pattern}|{TABLE_ROW.pattern})"
_EXCERPT = re.compile(
    rf"^{_NODE_LINE}.*+\n(?:[ \t]*+(?:[#.…].*+|\w++ = .*+)?\n){{0,20}}?(?:{_NODE_LINE}|[ \t]*+return )", re.MULTILINE
)
"""Matches two nodes in a row. One alone may be a line of a traceback."""


def recognises(source: Source) -> bool:
    text = _unescaped(source.text)
    header = FORWARD.search(text) if "def forward(" in text else None
    if header and (_GENERATED.search(text, header.start()) or _OPENING.match(text)):
        return True
    if "users=" in text and LISTING.search(text):
        from fxlens.readers.fx.text.listing import NODE

        return NODE.search(text) is not None
    return any(mark in text for mark in ("users=", ";  ", '" = ', "call_")) and _EXCERPT.search(text) is not None


@reader(recognises, takes="text", order=50)
def read(source: Source) -> Iterator[Graph]:
    """Yields every graph in the text, whatever stands around them."""
    from fxlens.readers.fx.text.scanning import Scan

    scan = Scan(_unescaped(source.text), source.name)
    if scan.graphs:
        yield from scan.graphs
    elif scan.cut_off:
        raise Unreadable(source.name, "the graph that starts here is cut off before its return line.", scan.cut_off[0])
    else:
        raise Unreadable(source.name, "this is Python source, not code that FX generated. Use gm.print_readable().")


def _unescaped(text: str) -> str:
    """Restores the newlines of a graph in the repr of an exception, which has it on one line."""
    if text.count("\n") > 200 or not _ESCAPED.search(text):
        return text
    lines = text.split("\n")
    return "\n".join(_with_real_newlines(line) if _ESCAPED.search(line) else line for line in lines)


def _with_real_newlines(line: str) -> str:
    text = line.replace("\\n", "\n").replace('\\"', '"').replace("\\'", "'")
    return re.sub(r"""['"][,)}\]]{0,4}$""", "", text)
