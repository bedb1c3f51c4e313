"""Changes which values an FX node's arguments name."""

from collections.abc import Callable

from fxlens.model import Arg, Call, Ref, Seq


def map_references(arg: Arg, swap: Callable[[Ref], Arg]) -> Arg:
    if isinstance(arg, Ref):
        return swap(arg)
    if isinstance(arg, Seq):
        return Seq([map_references(item, swap) for item in arg.items], arg.is_tuple)
    if isinstance(arg, Call):
        kwargs = {key: map_references(item, swap) for key, item in arg.kwargs.items()}
        return Call(arg.function, [map_references(item, swap) for item in arg.args], kwargs)
    return arg
