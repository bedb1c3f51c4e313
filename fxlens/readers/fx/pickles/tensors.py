"""The type of a pickled tensor, from the arguments of the function that would rebuild it."""

from typing import Any

from fxlens.model import Value, ValueKind
from fxlens.model.sizes import SCALAR_TYPES, dtype_abbreviation
from fxlens.readers.fx.pickles.records import Blob, Global, Record, integer, made_by, sequence, text

_MOST_DIMENSIONS = 64


def tensor_value(name: str, thing: Any) -> Value | None:
    """Describes a pickled tensor, or returns None if `thing` is not a tensor."""
    for _ in range(4):
        if made_by(thing, "._rebuild_parameter", "._rebuild_parameter_with_state") and thing.args:
            thing = thing.args[0]
        elif made_by(thing, "._rebuild_from_type_v2") and len(thing.args) > 2 and isinstance(thing.args[0], Global):
            thing = Record(thing.args[0].name, tuple((sequence(thing.args[2]) or ())[:10]))
    if not isinstance(thing, Record) or not thing.maker.startswith("torch._utils._rebuild_"):
        return None
    match thing.maker.removeprefix("torch._utils._rebuild_"), thing.args:
        case "tensor" | "tensor_v2", (storage, _, shape, stride, *_):
            dtype, device = _storage(storage)
        case "tensor_v3", (storage, _, shape, stride, _, _, named, *_):
            dtype, device = dtype_of(named), _storage(storage)[1]
        case "meta_tensor_no_storage", (named, shape, stride, *_):
            dtype, device = dtype_of(named), None
        case "wrapper_subclass", (_, named, shape, stride, _, _, place, *_):
            dtype, device = dtype_of(named), device_of(place)
        case _:
            return Value(name, ValueKind.TENSOR)
    return Value(name, ValueKind.TENSOR, dtype, integers(shape), integers(stride), device)


def dtype_of(thing: Any) -> str | None:
    return dtype_abbreviation(thing.name if isinstance(thing, Global) else text(thing) or "")


def device_of(thing: Any) -> str | None:
    match thing:
        case Record("torch.device", (str(kind),)) | str(kind):
            return kind[:40]
        case Record("torch.device", (str(kind), index)):
            return f"{kind[:40]}:{integer(index)}"
    return None


def integers(thing: Any) -> tuple[int, ...] | None:
    items = sequence(thing)
    if items is None or len(items) > _MOST_DIMENSIONS or any(integer(item) is None for item in items):
        return None
    return tuple(items)


def _storage(storage: Any) -> tuple[str | None, str | None]:
    match storage:
        case Record("persistent id", ((_, Global(kind), _, device, *_),)):
            pass
        case Record(args=(Blob(str(kind), device),)) | Record(args=(Record(args=(Blob(str(kind), device), _)),)):
            pass
        case _:
            return None, None
    return SCALAR_TYPES.get(kind.rpartition(".")[2].removesuffix("Storage")), device_of(device)
