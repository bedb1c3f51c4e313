"""Loads a pickle of plain data quickly, and any other pickle inertly."""

import contextlib
import io
import pickle
import re
from functools import cache
from typing import Any

from fxlens import limits
from fxlens.errors import Unreadable
from fxlens.readers.fx.pickles.records import Refused
from fxlens.readers.fx.pickles.unpickler import InertUnpickler
from fxlens.readers.source import Source


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> tuple[str, str]:
        """Builds a pair of strings. It is reached only through the opcodes that `_as_plain` has put in."""
        return module, name


def load(source: Source) -> Any:
    """Unpickles a file without importing or calling anything. An object of any class becomes a `Record`.

    A snapshot has some 50 opcodes for each event, for which our own unpickler is ten times too slow. So the standard
    one reads a file that has been seen to hold only dicts, lists, strings and numbers.
    """
    limits.TEXT.check(source.name, source.size)
    with source.open() as stream:
        data = stream.read()
    try:
        if (plain := _as_plain(data)) is not None:
            with contextlib.suppress(pickle.UnpicklingError):  # A pair may hold something other than strings.
                return _Unpickler(io.BufferedReader(io.BytesIO(plain), 1 << 15)).load()  # It reads ahead only there.
        return InertUnpickler(io.BytesIO(data)).load()
    except Refused as error:
        raise Unreadable(source.name, str(error)) from None
    except (pickle.UnpicklingError, EOFError, LookupError, ValueError, TypeError, AttributeError, OverflowError):
        raise Unreadable(source.name, "this pickle is damaged.") from None


def _as_plain(data: bytes) -> bytearray | None:
    """Returns the pickle to hand to the standard unpickler, or None if it holds more than plain data.

    Nested tuples can take for ever to hash, but a flight recorder names each group by a pair of strings. So TUPLE2
    becomes STACK_GLOBAL, which takes two strings and nothing else.
    """
    plain, at, match = bytearray(data), 0, _plain_opcodes().match
    while found := match(data, at):
        at = found.end()
        opcode = data[at : at + 1]
        if opcode == pickle.TUPLE2:
            plain[at] = pickle.STACK_GLOBAL[0]
            at += 1
        elif opcode == pickle.BINUNICODE:
            at += 5 + int.from_bytes(data[at + 1 : at + 5], "little")
        else:
            break
    return plain if data[at : at + 1] == pickle.STOP else None


@cache
def _plain_opcodes() -> re.Pattern[bytes]:
    """Matches opcodes up to the next long string. The only tuples are pairs of integers, which hash in no time."""

    def with_length(most: int) -> str:
        return "(?:" + "|".join(rf"\x{length:02x}.{{{length}}}" for length in range(most + 1)) + ")"

    frame = r"\x95.{8}"
    integer = rf"(?:K.|M..|J....|\x8a{with_length(9)})"
    put = r"r...[\x00-\x01]"  # A put with a large index makes the unpickler reserve that many slots.
    opcodes = (
        # These two fetch from the memo. The usual sequels are spelled out, as each turn of the outer loop is slow.
        rf"h.(?:{'h.' * 7}|h.h.|h.|(?:K.|M..|J....|\x8a\x08{'.' * 8})h.|\]{put}|)",
        "(?:j....)++",
        rf"\((?:M..M..e|)|[]}}](?:{put}|)",
        r"[\x94uesaN)\x88\x89]",  # Memoizing, containers and constants.
        rf"{integer}(?:(?:{frame})?{integer}\x86)?",
        rf"\x8c{with_length(255)}",
        rf"q.|{put}",
        rf"G.{{8}}|\x80.|{frame}",
    )
    return re.compile(f"(?:{'|'.join(opcodes)})*+".encode(), re.DOTALL)
