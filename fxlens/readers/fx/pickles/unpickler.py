"""An unpickler that calls nothing and imports nothing. Every object becomes an inert `Record`.

The standard unpickler cannot do this job: it holds every byte string in memory, weights included, and it hashes
whatever the file offers as a key. From `pickle` this takes only the names of the opcodes.
"""

import codecs
import io
import pickle
import re
import struct
from collections.abc import Callable
from functools import partial
from typing import IO, Any

from fxlens import limits
from fxlens.readers.fx.pickles.records import Blob, Global, Record, Refused

_MOST_COPIED = 6_000_000
_TALLEST_STACK = 2_000_000
_DEEPEST = 20_000
_LONGEST_TEXT = 256 << 20
_PEEK = 1 << 16
_STORAGE_HEADER = re.compile(rb"ctorch[\w.]*\n(\w+Storage)\n.{0,60}?X.\0\0\0([a-z]+(?::\d+)?)[qr]", re.DOTALL)
_SAVED_STORAGE_AS_TEXT = b"\xc2\x80\x02\xc2\x8a"
_MAPPINGS = ("collections.OrderedDict", "collections.defaultdict", "torch.fx.immutable_collections.immutable_dict")
_SEQUENCES = ("builtins.set", "builtins.frozenset", "builtins.list", "torch.fx.immutable_collections.immutable_list")
_OLD_MODULES = {"__builtin__": "builtins", "copy_reg": "copyreg"}
_PLAIN_KEYS = (str, float, bool, type(None), Record, Global)
_TOO_MANY_OBJECTS = "this pickle builds more objects than any graph needs."
_CUT_OFF = "this pickle is cut off."


class InertUnpickler:
    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self._stack: list[Any] = []
        self._marks: list[int] = []
        self._memo: dict[int, Any] = {}
        self._copied = 0

    @property
    def object_count(self) -> int:
        return len(self._memo)

    def load(self) -> Any:
        """Reads the next pickle of the stream."""
        read, stack, memo = self._stream.read, self._stack, self._memo
        pushes, actions = self._pushes(), self._actions()
        memo.clear()
        try:
            for _ in range(limits.PICKLE_STEPS.value):
                code = read(1)
                if code == pickle.MEMOIZE:
                    memo[len(memo)] = stack[-1]
                elif code in pushes:
                    stack.append(pushes[code]())
                    if len(stack) > _TALLEST_STACK:
                        raise Refused(_TOO_MANY_OBJECTS)
                elif code == pickle.STOP:
                    return stack.pop()
                elif not code:
                    raise Refused(_CUT_OFF)
                else:
                    actions[code]()
        except (LookupError, ValueError, TypeError, AttributeError, OverflowError):
            raise Refused("this pickle is damaged.") from None
        raise Refused(limits.PICKLE_STEPS.refusal("").cause)

    def _pushes(self) -> dict[bytes, Callable[[], Any]]:
        """Returns the handlers of the opcodes that leave one new value on the stack."""
        memo, number, line, pop = self._memo, self._number, self._line, self._stack.pop
        return {
            pickle.BINGET: lambda: memo[number(1)],
            pickle.LONG_BINGET: lambda: memo[number(4)],
            pickle.GET: lambda: memo[int(line())],
            pickle.DUP: lambda: self._stack[-1],
            pickle.NONE: lambda: None,
            pickle.NEWTRUE: lambda: True,
            pickle.NEWFALSE: lambda: False,
            pickle.BININT1: partial(number, 1),
            pickle.BININT2: partial(number, 2),
            pickle.BININT: partial(self._signed, 4),
            pickle.LONG1: lambda: self._signed(number(1)),
            pickle.LONG4: lambda: self._signed(number(4)),
            pickle.INT: lambda: {b"00": False, b"01": True}[text] if (text := line()) in (b"00", b"01") else int(text),
            pickle.LONG: lambda: int(line().rstrip(b"L")),
            pickle.FLOAT: lambda: float(line()),
            pickle.BINFLOAT: lambda: struct.unpack(">d", self._exactly(8))[0],
            pickle.UNICODE: self._escaped_text,
            pickle.SHORT_BINUNICODE: lambda: self._exactly(number(1)).decode(errors="replace"),
            pickle.BINUNICODE: lambda: self._text(number(4)),
            pickle.BINUNICODE8: lambda: self._text(number(8)),
            **dict.fromkeys((pickle.SHORT_BINBYTES, pickle.SHORT_BINSTRING), lambda: self._blob(number(1))),
            **dict.fromkeys((pickle.BINBYTES, pickle.BINSTRING), lambda: self._blob(number(4))),
            **dict.fromkeys((pickle.BINBYTES8, pickle.BYTEARRAY8), lambda: self._blob(number(8))),
            pickle.NEXT_BUFFER: Blob,
            pickle.EMPTY_TUPLE: tuple,
            pickle.TUPLE1: lambda: (pop(),),
            pickle.TUPLE2: lambda: (pop(-2), pop()),
            pickle.TUPLE3: lambda: (pop(-3), pop(-2), pop()),
            pickle.TUPLE: lambda: tuple(self._since_mark()),
            **dict.fromkeys((pickle.EMPTY_LIST, pickle.EMPTY_SET), list),
            **dict.fromkeys((pickle.LIST, pickle.FROZENSET), self._since_mark),
            pickle.EMPTY_DICT: dict,
            pickle.DICT: lambda: _with_entries({}, self._since_mark()),
            pickle.GLOBAL: lambda: _global(line().decode(), line().decode()),
            pickle.STACK_GLOBAL: lambda: _global(pop(-2), pop()),
            pickle.REDUCE: lambda: self._call(pop(-2), pop()),
            pickle.NEWOBJ: lambda: self._call(pop(-2), pop()),
            pickle.NEWOBJ_EX: lambda: self._call(pop(-3), (pop(-2), pop())[0]),
            pickle.BINPERSID: lambda: Record("persistent id", (pop(),)),
            pickle.PERSID: lambda: Record("persistent id", (line().decode(),)),
        }

    def _actions(self) -> dict[bytes, Callable[[], Any]]:
        stack, pop = self._stack, self._stack.pop
        return {
            pickle.MARK: self._mark,
            pickle.BINPUT: lambda: self._remember(self._number(1)),
            pickle.LONG_BINPUT: lambda: self._remember(self._number(4)),
            pickle.PUT: lambda: self._remember(int(self._line()) & 0xFFFFFFFF),
            pickle.APPEND: lambda: self._extend([pop()]),
            **dict.fromkeys((pickle.APPENDS, pickle.ADDITEMS), lambda: self._extend(self._since_mark())),
            pickle.SETITEM: lambda: self._update([pop(-2), pop()]),
            pickle.SETITEMS: lambda: self._update(self._since_mark()),
            pickle.BUILD: self._build,
            pickle.POP: lambda: self._marks.pop() if self._marks[-1:] == [len(stack)] else pop(),
            pickle.POP_MARK: self._since_mark,
            pickle.PROTO: partial(self._exactly, 1),
            pickle.FRAME: partial(self._exactly, 8),
            pickle.READONLY_BUFFER: lambda: None,
        }

    def _exactly(self, count: int) -> bytes:
        data = self._stream.read(count)
        if len(data) < count:
            raise Refused(_CUT_OFF)
        return data

    def _number(self, width: int) -> int:
        return int.from_bytes(self._exactly(width), "little")

    def _signed(self, width: int) -> int:
        if width > 4096:
            raise ValueError
        return int.from_bytes(self._exactly(width), "little", signed=True)

    def _line(self) -> bytes:
        line = self._stream.readline(_LONGEST_TEXT // 4)
        if not line.endswith(b"\n"):
            raise Refused("this pickle is cut off, or holds large weights as text. Save it with torch.save.")
        return line[:-1]

    def _text(self, length: int) -> str | Blob:
        """Reads a string, or skips it if it holds weights.

        Protocol 2 writes weights as text. The only long text that a graph needs is its code.
        """
        head = self._exactly(min(length, _PEEK))
        if head.startswith(_SAVED_STORAGE_AS_TEXT) or (length > _PEEK and b"def forward(" not in head):
            return self._skip(head, length)
        if length > _LONGEST_TEXT:
            raise Refused(f"the code in this pickle is longer than {_LONGEST_TEXT >> 20} MiB.")
        return (head + self._exactly(length - len(head))).decode(errors="replace")

    def _escaped_text(self) -> str | Blob:
        data = codecs.decode(self._line(), "raw-unicode-escape").encode(errors="replace")
        return self._skip(data, len(data)) if data.startswith(_SAVED_STORAGE_AS_TEXT) else data.decode()

    def _blob(self, length: int) -> Blob:
        return self._skip(self._exactly(min(length, 512)), length)

    def _skip(self, head: bytes, length: int) -> Blob:
        if length > 1 << 42:
            raise ValueError
        if length > len(head):
            self._stream.seek(length - len(head), io.SEEK_CUR)
        header = _STORAGE_HEADER.search(head, 0, 600)
        return Blob(header[1].decode(), header[2].decode()) if header else Blob()

    def _mark(self) -> None:
        self._marks.append(len(self._stack))
        if len(self._marks) > _DEEPEST:
            raise Refused("this pickle is nested too deeply.")

    def _since_mark(self) -> list[Any]:
        start = self._marks.pop()
        items = self._stack[start:]
        del self._stack[start:]
        return items

    def _remember(self, key: int) -> None:
        self._memo[key] = self._stack[-1]

    def _extend(self, items: list[Any]) -> None:
        owner = self._stack[-1]
        (owner.items if isinstance(owner, Record) else owner).extend(items)

    def _update(self, flat: list[Any]) -> None:
        owner = self._stack[-1]
        if isinstance(owner, dict):
            _with_entries(owner, flat)
        else:
            owner.items.extend(flat)

    def _build(self) -> None:
        state = self._stack.pop()
        if isinstance(self._stack[-1], Record):
            self._stack[-1].state = state

    def _call(self, function: Any, args: Any) -> Any:
        """Records a call without making it. Only the standard containers are rebuilt."""
        if not isinstance(args, tuple):
            raise TypeError
        name = function.name if isinstance(function, Global) else ""
        first = args[0] if args else ()
        if name in _MAPPINGS or name in _SEQUENCES:
            items = first if isinstance(first, list | tuple) else ()
            self._copied += len(items)
            if self._copied > _MOST_COPIED:
                raise Refused(_TOO_MANY_OBJECTS)
            if name in _SEQUENCES:
                return list(items)
            return _with_entries({}, [part for key, value in items for part in (key, value)])
        if name == "builtins.getattr" and isinstance(first, Global):
            return _global(first.name, args[1])
        if name == "copyreg._reconstructor" and isinstance(first, Global):
            return Record(first.name, ())
        return Record(name, args if name else (function, args))


def _global(module: Any, name: Any) -> Global:
    if not isinstance(module, str) or not isinstance(name, str) or len(module) + len(name) > 2000:
        raise TypeError
    return Global(f"{_OLD_MODULES.get(module, module)}.{name}")


def _with_entries(mapping: dict[Any, Any], flat: list[Any]) -> dict[Any, Any]:
    for key, value in zip(flat[::2], flat[1::2], strict=True):
        mapping[key if type(key) is str or _hashes_quickly(key) else Record("key", (key,))] = value
    return mapping


def _hashes_quickly(key: Any) -> bool:
    parts = key if type(key) is tuple and len(key) <= 8 else (key,)
    return all(type(part) in _PLAIN_KEYS or (type(part) is int and part.bit_length() <= 64) for part in parts)
