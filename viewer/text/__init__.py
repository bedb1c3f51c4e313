"""Fits text to where it is shown. Users' text stays text in Markdown, in spreadsheets and in a terminal."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

_PUNCTUATION = re.compile(r"([!-/:-@\[-`{-~])")
# Streamlit turns addresses into links and `:name:` into icons even when their signs are escaped.
_ACTIVE_SIGNS = re.compile(r"(:(?=\S)|@|(?<=www)\.|-(?=[->])|[<>](?=[-=]))", re.IGNORECASE)
_WORD_JOINER = "\u2060"
# Control characters, the marks that reorder text, and lone surrogates.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(text: str) -> str:
    """Escapes text for any Streamlit call that reads Markdown: labels, captions, alerts and help."""
    inert = _ACTIVE_SIGNS.sub(rf"\1{_WORD_JOINER}", " ".join(text.split()))
    return _PUNCTUATION.sub(r"\\\1", inert)


def to_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Formats rows as CSV in which no cell is a formula."""
    out = io.StringIO()
    writer = csv.writer(out)
    for row in (header, *rows):
        writer.writerow(f"'{cell}" if _looks_like_formula(cell) else cell for cell in row)
    return out.getvalue()


def _looks_like_formula(cell: object) -> bool:
    return isinstance(cell, str) and (cell.startswith(("\t", "\r")) or cell.lstrip().startswith(("=", "+", "-", "@")))


def shorten(text: str, limit: int) -> str:
    """Cuts text to one line of at most `limit` characters. The middle goes, since names often differ at the ends."""
    if len(text) > limit:
        text = f"{text[: limit // 2]}…{text[-(limit // 2 - 1) :]}"
    return " ".join(text.split())


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """Lays out a table for a terminal, with each column as wide as its widest cell."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, cells, widths)).rstrip() for cells in rows]


def printable(text: str) -> str:
    """Returns text as one line in which nothing can move a terminal's cursor or change its state."""
    return _UNPRINTABLE.sub(lambda found: " " if found[0] in "\n\t" else ascii(found[0])[1:-1], text)
