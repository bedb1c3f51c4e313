"""The arguments of an FX node, as inert data."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from msgspec import Struct


class Ref(Struct, tag="ref", array_like=True, frozen=True, gc=False):
    """An argument that refers to another node's value."""

    name: str


class Name(Struct, tag="name", array_like=True, frozen=True, gc=False):
    """A constant that code spells as a dotted name: `torch.float32`, `inf`, `-inf`, `nan`, `Ellipsis`."""

    text: str


class Seq(Struct, tag="seq", array_like=True, gc=False):
    """A list or a tuple. They differ as an index: `x[[0, 1]]` copies, `x[(0, 1)]` is a view."""

    items: list[Arg]
    is_tuple: bool = False


class Call(Struct, tag="call", array_like=True, gc=False):
    """A constant that code spells as a call: `slice(1, None, None)`, `device(type='cpu')`, `Shard(dim=0)`.

    A dict is a call of `dict` whose arguments are (key, value) tuples.
    """

    function: str
    args: list[Arg] = []
    kwargs: dict[str, Arg] = {}


Arg = None | bool | int | float | str | Ref | Name | Seq | Call


def references(args: Iterable[Arg]) -> Iterator[str]:
    """Yields the names of the values that `args` mention, in order and with repeats."""
    for arg in args:
        if isinstance(arg, Ref):
            yield arg.name
        elif isinstance(arg, Seq):
            yield from references(arg.items)
        elif isinstance(arg, Call):
            yield from references(arg.args)
            yield from references(arg.kwargs.values())


def spell(arg: Arg) -> str:
    """Returns an argument as FX prints it, for people to read. It is not safe to run."""
    match arg:
        case Ref(name):
            return name
        case Name(text):
            return text
        case Seq(items, is_tuple):
            inside = ", ".join(map(spell, items))
            return f"({inside}{',' if len(items) == 1 else ''})" if is_tuple else f"[{inside}]"
        case Call(function, args, kwargs):
            return spell_call(function, args, kwargs)
    return repr(arg)


def spell_call(function: str, args: list[Arg], kwargs: dict[str, Arg]) -> str:
    words = [*map(spell, args), *(f"{key}={spell(arg)}" for key, arg in kwargs.items())]
    return f"{function}({', '.join(words)})"


def map_references(arg: Arg, swap: Callable[[Ref], Arg]) -> Arg:
    if isinstance(arg, Ref):
        return swap(arg)
    if isinstance(arg, Seq):
        return Seq([map_references(item, swap) for item in arg.items], arg.is_tuple)
    if isinstance(arg, Call):
        kwargs = {key: map_references(item, swap) for key, item in arg.kwargs.items()}
        return Call(arg.function, [map_references(item, swap) for item in arg.args], kwargs)
    return arg
