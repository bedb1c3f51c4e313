"""Parses and checks what users type, on the command line, on the page and in the Python API alike."""

import math
from collections.abc import Iterable

from fxlens.errors import Unreadable
from fxlens.model.sizes import parse_size


def parse_pairs(words: Iterable[str], source: str, example: str) -> dict[str, str]:
    """Parses words of the form `name=value`. `source` is the flag or the field that an error names."""
    pairs = {}
    for word in words:
        name, equals, text = word.partition("=")
        if not equals or not name.strip():
            raise Unreadable(source, f"{word.strip()[:80]!r} is not of the form {example}.")
        pairs[name.strip()] = text.strip()
    return pairs


def parse_dims(words: Iterable[str], source: str) -> dict[str, int]:
    """Parses the values of symbolic sizes.

    >>> parse_dims(["s0=128", " s1 = 4"], "--dim")
    {'s0': 128, 's1': 4}
    """
    dims = parse_pairs(words, source, "s0=128")
    for name, size in dims.items():
        if not (size.isascii() and size.isdigit() and len(size) < 19):
            raise Unreadable(source, f"the size of {name[:80]} must be a whole number, not {size[:80]!r}.")
    return {name: int(size) for name, size in dims.items()}


def parse_budget(max_peak: int | str | None) -> int | None:
    """Returns the bytes of `--max-peak`, which is a number of bytes or a size such as 20GiB."""
    budget = parse_size(max_peak, "--max-peak") if isinstance(max_peak, str) else max_peak
    if budget is not None and budget < 0:
        raise Unreadable("--max-peak", f"{budget:,} is not a number of bytes.")
    return budget


def check_time_limit(seconds: float) -> None:
    if not 0 <= seconds < math.inf:
        raise Unreadable("--time-limit", f"{seconds!r} is not a number of seconds.")


def whole_number(text: str) -> int | None:
    """Parses a number from a link, or returns None unless the text is at most twelve digits."""
    return int(text) if text.isascii() and text.isdigit() and len(text) <= 12 else None
