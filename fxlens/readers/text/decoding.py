"""From bytes to plain text, however an editor, a terminal or Windows saved it.

A log often ends in the middle of a character. charset-normalizer then picks a code page, or gives up on UTF-16.
"""

import codecs
import re
import unicodedata

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),  # It starts like the UTF-16 mark, so it goes first.
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
_BINARY_STARTS = (b"\x80", b"PK\x03\x04", b"PK\x05\x06", b"\x1f\x8b", b"\x89PNG", b"%PDF")
_CONTROL_BYTES = bytes([*range(7), *range(14, 26), *range(28, 32)])
_TERMINAL_CODE = re.compile(r"\x1b(?:\[[0-?]{0,64}[ -/]{0,4}[@-~]|[\]_][^\x07\x1b\n]{0,2000}(?:\x07|\x1b\\)|\(B)")
_LINE_END = re.compile(r"\r\r?\n?")
# What a browser or a chat program puts into copied text.
_LOOKALIKES = {"\ufeff": "", "\u200b": "", "\xa0": " ", "\u202f": " ", "\u2028": "\n"}


def encoding_of(head: bytes) -> str | None:
    """Returns the encoding of a file that starts with `head`, or None if it is not text."""
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding
    if head.startswith(_BINARY_STARTS):
        return None
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) * 0.4 and min(even, odd) <= len(head) * 0.02:
        return "utf-16-le" if odd > even else "utf-16-be"
    content = head.rstrip(b"\0") or head  # A crash can leave zeros at the end of a log.
    controls = len(content) - len(content.translate(None, _CONTROL_BYTES))
    return None if controls > len(content) * 0.02 else "utf-8"


def decode(data: bytes, encoding: str) -> str:
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        text = data.decode(encoding, errors="replace")
        if encoding == "utf-8" and text.replace("\ufffd", "").isascii():
            text = data.decode("cp1252", errors="replace")
    return plain(text)


def plain(text: str) -> str:
    """Returns `text` with newlines of one kind and no terminal codes. A step with nothing to do costs one quick
    scan.
    """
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
