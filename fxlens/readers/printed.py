"""Sizes, devices and lists as PyTorch prints them, in FX text and in scheduler dumps alike."""

import re

from fxlens.model import Dim

_INTEGER = re.compile(r"-?[0-9]{1,18}")
_DEVICE = re.compile(r"type='(\w++)'(?:, index=(\d++))?")
_PUNCTUATION = re.compile(r"""[(\[{]|[)\]}]|,|"[^"]*+"|'[^']*+'""")


def size(text: str) -> Dim:
    text = text.strip()
    return int(text) if _INTEGER.fullmatch(text) else text


def sizes(text: str) -> tuple[Dim, ...]:
    """Of a list without its brackets. `Max(1, s0), 8` holds two."""
    return tuple(map(size, split_top_level(text)))


def device_in(text: str) -> str | None:
    """`cuda:1` for a text that holds `device(type='cuda', index=1)`."""
    return ":".join(filter(None, found.groups())) if (found := _DEVICE.search(text)) else None


def split_top_level(text: str, separator: str = ",") -> list[str]:
    """Splits at the commas that stand outside brackets and quotes. An empty last piece is left off."""
    pieces = []
    depth = start = 0
    for mark in _PUNCTUATION.finditer(text):
        sign = mark[0]
        if sign == ",":
            if depth == 0 and text.startswith(separator, mark.start()):
                pieces.append(text[start : mark.start()].strip())
                start = mark.end()
        elif len(sign) == 1:
            depth += 1 if sign in "([{" else -1
    last = text[start:].strip()
    return [*pieces, last] if last else pieces
