"""Loads a pickle of plain data quickly, and any other pickle inertly."""

import io
import pickle
import re
from functools import cache
from typing import Any, NoReturn

from fxlens import limits
from fxlens.errors import Unreadable
from fxlens.readers.fx.pickles.machine import Machine
from fxlens.readers.fx.pickles.records import Refused
from fxlens.readers.source import Source


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError


def load(source: Source) -> Any:
    """Nothing is imported or called. An object of any class becomes a `Record`.

    A snapshot has some 50 opcodes for each event, for which our own unpickler is ten times too slow. So the standard
    one reads a file that has been seen to hold only dicts, lists, strings and numbers.
    """
    limits.TEXT.check(source.name, source.size)
    with source.open() as stream:
        data = stream.read()
    try:
        return (_Unpickler if _is_plain(data) else Machine)(io.BytesIO(data)).load()
    except Refused as error:
        raise Unreadable(source.name, str(error)) from None
    except (pickle.UnpicklingError, EOFError, LookupError, ValueError, TypeError, AttributeError, OverflowError):
        raise Unreadable(source.name, "this pickle is damaged.") from None


def _is_plain(data: bytes) -> bool:
    at = 0
    while found := _plain_opcodes().match(data, at):
        at = found.end()
        if data[at : at + 1] != pickle.BINUNICODE:
            break
        at += 5 + int.from_bytes(data[at + 1 : at + 5], "little")
    return data[at : at + 1] == pickle.STOP


@cache
def _plain_opcodes() -> re.Pattern[bytes]:
    """Matches opcodes up to the next long string. The only tuples are pairs of integers, which hash in no time."""

    def with_length(most: int) -> str:
        return "(?:" + "|".join(rf"\x{length:02x}.{{{length}}}" for length in range(most + 1)) + ")"

    frame = r"\x95.{8}"
    integer = rf"(?:K.|M..|J....|\x8a{with_length(9)})"
    opcodes = (
        "(?:j....)++",  # These two fetch from the memo.
        "(?:h.)++",
        r"[\x94}\](uesaN)\x88\x89]",  # Memoizing, containers and constants.
        rf"{integer}(?:(?:{frame})?{integer}\x86)?",
        rf"\x8c{with_length(255)}",
        r"q.|r...[\x00-\x01]",  # A put with a large index makes the unpickler reserve that many slots.
        rf"G.{{8}}|\x80.|{frame}",
    )
    return re.compile(f"(?:{'|'.join(opcodes)})*+".encode(), re.DOTALL)
