"""The attributes that a user puts on a networkx graph, node or edge. One of the wrong type is refused by name."""

from typing import Any, NoReturn

from fxlens.model import Dim, Mesh, SourceLine, Value, ValueKind
from fxlens.readers.fx.pickles.records import Budget, Global, Record, Refused, fields, integer, sequence, text
from fxlens.readers.fx.pickles.tensors import device_of, dtype_of, integers
from fxlens.readers.text.printed import PLACEMENT


class Attributes:
    def __init__(self, owner: str, data: Any, budget: Budget) -> None:
        self.data = fields(data)
        self._owner = owner
        self._budget = budget

    def _refuse(self, key: str, wanted: str) -> NoReturn:
        raise Refused(f"the attribute '{key}' of {self._owner[:200]} must be {wanted}.")

    def _checked(self, key: str, found: Any, wanted: str) -> Any:
        if found is None and self.data.get(key) is not None:
            self._refuse(key, wanted)
        return found

    def text(self, key: str) -> str | None:
        thing = self.data.get(key)
        found = self._checked(key, thing.name if isinstance(thing, Global) else text(thing), "a string")
        self._budget.spend(len(found or "") >> 6)
        return found

    def number(self, key: str) -> int | None:
        return self._checked(key, integer(self.data.get(key)), "a Python integer")

    def flag(self, key: str) -> bool:
        if (thing := self.data.get(key)) not in (None, False, True):
            self._refuse(key, "Python's True or False")
        return bool(thing)

    def choice(self, key: str, choices: tuple[str, ...]) -> Any:
        found = self.text(key)
        return self._checked(key, found if found in choices else None, f"one of {', '.join(choices)}")

    def value(self, name: str) -> Value:
        shape, size = self._sizes("shape"), self.number("bytes")
        if size is not None and size < 0:
            self._refuse("bytes", "0 or more")
        return Value(
            name,
            ValueKind.UNKNOWN if shape is None and size is None else ValueKind.TENSOR,
            self._checked("dtype", dtype_of(self.data.get("dtype")), "a dtype, such as torch.float32 or 'f32'"),
            shape,
            self._sizes("stride"),
            self._checked("device", device_of(self.data.get("device")), "a device, such as 'cuda:0'"),
            self._placements(),
            storage=self.text("storage"),
            storage_bytes=size,
        )

    def source(self) -> SourceLine | None:
        if not (place := self.text("source")):
            return None
        file, _, line = place.rpartition(":")
        return SourceLine(file, int(line)) if file and line.isdecimal() and len(line) < 10 else SourceLine(place)

    def mesh(self) -> Mesh | None:
        thing = self.data.get("mesh")
        names = tuple(thing) if isinstance(thing, dict) else None
        shape = integers(list(fields(thing).values()) if names else thing)
        is_sound = shape and min(shape) > 0 and all(isinstance(name, str) for name in names or ())
        return self._checked(
            "mesh", Mesh(shape, names) if shape and is_sound else None, "like {'dp': 2, 'tp': 4} or (2, 4)"
        )

    def dims(self) -> dict[str, int]:
        dims = self.data.get("dims") or {}
        if not isinstance(dims, dict) or any(text(name) is None or integer(dims[name]) is None for name in dims):
            self._refuse("dims", "like {'s0': 128}")
        return dims

    def _sizes(self, key: str) -> tuple[Dim, ...] | None:
        items = sequence(self.data.get(key))
        is_sound = items is not None and len(items) <= 64 and all(map(_is_size, items))
        return self._checked(
            key, tuple(items or ()) if is_sound else None, "a sequence of integers or size expressions"
        )

    def _placements(self) -> tuple[str, ...] | None:
        thing = self.data.get("placements")
        items = [thing] if isinstance(thing, str) else sequence(thing) or ()
        spelled = "".join(_spelled(item)[:200] for item in items[:16]).replace(" ", "")
        found = tuple(PLACEMENT.findall(spelled))
        is_sound = found and "".join(found) == spelled
        placements = tuple(each.replace(",", ", ") for each in found) if is_sound else None
        return self._checked("placements", placements, "like 'S(0)R' or [Shard(0), Replicate()]")


def _is_size(size: Any) -> bool:
    return len(size) < 200 if isinstance(size, str) else integer(size) is not None


def _spelled(placement: Any) -> str:
    if not isinstance(placement, Record):
        return text(placement) or "?"
    state = placement.state
    facts = list(state.values())[:4] if isinstance(state, dict) else state if isinstance(state, tuple) else [state]
    match placement.maker.rpartition(".")[2], facts:
        case "Replicate", _:
            return "R"
        case "Shard", [dim, *_]:
            return f"S({integer(dim)})"
        case "_StridedShard", [dim, factor, *_]:
            return f"_S({integer(dim)},{integer(factor)})"
        case "Partial", [str(reduction), *_]:
            return f"P({reduction})"
    return "?"
