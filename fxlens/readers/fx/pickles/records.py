"""The inert stand-ins that a pickle's objects become, and their conversion to arguments."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from fxlens.model import Arg, Call, Name, Seq
from fxlens.readers.fx.text.expressions import DEEPEST, whole_number


class Refused(Exception):
    """A pickle cannot be read. The message gives the reason as the end of a sentence."""


@dataclass(frozen=True, slots=True)
class Global:
    """A class, function or constant that the pickle names."""

    name: str


@dataclass(frozen=True, slots=True)
class Blob:
    """Bytes that were skipped, with the type and the device from their header if they are a saved storage."""

    storage_type: str | None = None
    device: str | None = None


@dataclass(eq=False, repr=False, slots=True)
class Record:
    """An object: what would have been called to make it, and what it would have been given."""

    maker: str
    args: tuple[Any, ...]
    state: Any = None
    items: list[Any] = field(default_factory=list)


def fields(owner: Any) -> dict[Any, Any]:
    """Returns an object's attributes or a dict's own entries, and an empty dict for anything else."""
    state = owner.state if isinstance(owner, Record) else owner
    if isinstance(state, tuple) and len(state) == 2:
        state = state[0] or state[1]
    return state if isinstance(state, dict) else {}


def made_by(thing: Any, *endings: str) -> bool:
    return isinstance(thing, Record) and thing.maker.endswith(endings)


def text(thing: Any) -> str | None:
    return thing if isinstance(thing, str) else None


def integer(thing: Any) -> int | None:
    return thing if type(thing) is int and -(2**63) <= thing < 2**63 else None


def sequence(thing: Any) -> list[Any] | tuple[Any, ...] | None:
    if made_by(thing, "torch.Size") and thing.args:
        thing = thing.args[0]
    return thing if isinstance(thing, list | tuple) else None


class Budget:
    """Bounds the work on one pickle, in which a few bytes can name one object a billion times."""

    def __init__(self, object_count: int) -> None:
        self._left = 300_000 + 10 * object_count

    def spend(self, steps: int = 1, depth: int = 0) -> None:
        self._left -= steps
        if depth > DEEPEST:
            raise Refused("this pickle is nested too deeply.")
        if self._left < 0:
            raise Refused("this pickle repeats its objects more often than any graph does.")


def to_arg(thing: Any, budget: Budget, special: Callable[[Record], Arg] = lambda _: None, depth: int = 0) -> Arg:
    """Converts a pickled object to an argument. A record that `special` leaves becomes a call of its maker."""
    budget.spend(1 + (len(thing) >> 4 if isinstance(thing, str) else 0), depth)
    if thing is None or isinstance(thing, bool | str):
        return thing
    if isinstance(thing, int):
        return whole_number(thing)
    if isinstance(thing, float):
        return thing if math.isfinite(thing) else Name(repr(thing))
    if isinstance(thing, Global):
        return Name(thing.name.removeprefix("builtins."))
    if isinstance(thing, list | tuple):
        return Seq([to_arg(item, budget, special, depth + 1) for item in thing], isinstance(thing, tuple))
    if isinstance(thing, dict):
        return Call("dict", [to_arg(entry, budget, special, depth + 1) for entry in thing.items()])
    if not isinstance(thing, Record):
        return Name("<bytes>")
    if (claimed := special(thing)) is not None:
        return claimed
    args = [to_arg(item, budget, special, depth + 1) for item in thing.args]
    if thing.maker == "torch.serialization._get_layout" and args and isinstance(args[0], str):
        return Name(args[0])
    return Call("device" if thing.maker == "torch.device" else thing.maker.removeprefix("builtins."), args)
