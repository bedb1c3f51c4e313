"""Finds repeated layers in a sequence of ops that has no module paths."""

from collections.abc import Sequence
from typing import NamedTuple

_SHORTEST_LAYER = 10
_PROBE_LENGTHS = (8, 32, 128, 512)
_CODE_POINTS = 0x110000


class Repeat(NamedTuple):
    start: int
    period: int
    times: int


def longest_repeat(ops: Sequence[str]) -> Repeat | None:
    """The stretch that covers most ops by saying one thing at least twice.

    A few probes are looked up again further on, and each distance found is grown both ways.
    """
    codes: dict[str, str] = {}
    text = "".join([codes.get(op) or codes.setdefault(op, chr(len(codes) % _CODE_POINTS)) for op in ops])
    found = []
    for at in {len(text) * eighth // 8 for eighth in range(1, 7)}:
        for again in {text.find(text[at : at + length], at + _SHORTEST_LAYER) for length in _PROBE_LENGTHS} - {-1}:
            before = _common_prefix(text[:at][::-1], text[:again][::-1])
            after = _common_prefix(text[at:], text[again:])
            period = again - at
            if (times := (before + after) // period + 1) > 1:
                found.append(Repeat(at - before, period, times))
    return max(found, key=lambda repeat: (repeat.period * (repeat.times - 1), -repeat.start), default=None)


def _common_prefix(left: str, right: str) -> int:
    low, high = 0, min(len(left), len(right))
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if left[low:middle] == right[low:middle] else (low, middle - 1)
    return low
