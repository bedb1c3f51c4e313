"""Turns bytes into plain text, however an editor, a terminal or Windows saved it."""

import re
import unicodedata

_BINARY_STARTS = (b"\x80", b"PK\x03\x04", b"PK\x05\x06", b"\x1f\x8b", b"\x89PNG", b"%PDF")
_CONTROL_BYTES = bytes([*range(7), *range(14, 26), *range(28, 32)])
_ENCODINGS = ("ascii", "cp1252", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
_WIDE = ("utf-16", "utf-32")
_TERMINAL_CODE = re.compile(r"\x1b(?:\[[0-?]{0,64}[ -/]{0,4}[@-~]|[\]_][^\x07\x1b\n]{0,2000}(?:\x07|\x1b\\)|\(B)")
_LINE_END = re.compile(r"\r\r\n|\r\n?")  # The first is CRLF that was converted a second time.
# What a browser or a chat program puts into copied text.
_LOOKALIKES = {"\ufeff": "", "\u200b": "", "\xa0": " ", "\u202f": " ", "\u2028": "\n"}


def is_binary(head: bytes) -> bool:
    """Whether a file that starts with `head` is a pickle, an archive or anything else that is not text."""
    content = head.rstrip(b"\0") or head
    controls = len(content) - len(content.translate(None, _CONTROL_BYTES))
    # In the wider encodings, a part of a letter can be any byte.
    return head.startswith(_BINARY_STARTS) or (controls > len(content) * 0.02 and not _encoding(head).startswith(_WIDE))


def decode(data: bytes) -> str:
    """Returns the plain text of a file. A byte that its encoding does not have becomes U+FFFD."""
    return plain(data.decode(_encoding(data), errors="replace"))


def _encoding(data: bytes) -> str:
    data = data.rstrip(b"\0")  # A crash can leave zeros at the end of a log, which would pass for UTF-16.
    if data.isascii() and b"\0" not in data:  # Most files are, and loading the library takes longer than reading them.
        return "utf-8"
    import chardet  # Capture imports this module, in an environment that need not have the library.

    # It names no encoding for a log with many colour codes or zeros, and sees only the start of a long one.
    found = chardet.detect(data, include_encodings=_ENCODINGS, no_match_encoding="utf-8")["encoding"]
    return "utf-8" if found in (None, "ascii") else found.lower()


def plain(text: str) -> str:
    """Returns `text` with newlines of one kind, and without terminal codes or the odd spaces of copied text."""
    if "\r" in text:
        text = _LINE_END.sub("\n", text)
    if "\x1b" in text:
        text = _TERMINAL_CODE.sub("", text)
    text = text.replace("\0", "").removesuffix("\x1a")
    if not text.isascii():
        for odd, usual in _LOOKALIKES.items():
            text = text.replace(odd, usual)
        text = unicodedata.normalize("NFC", text)
    return text


def first_long_line(text: str, longest: int) -> int | None:
    """Returns the number of the first line with more than `longest` characters."""
    start = 0
    while len(text) - start > longest:
        end = text.rfind("\n", start, start + longest + 1)
        if end < 0:
            return text.count("\n", 0, start) + 1
        start = end + 1
    return None
