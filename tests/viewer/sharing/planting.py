"""Builds a value of any of the model's types, with a marker in every text that is not declared to be a name."""

from msgspec import inspect

from fxlens.model import Bundle
from fxlens.model.notes import Note, NoteFacts, NoteKind
from viewer.service.sharing.text_fields import Holds, text_fields

MARKER = "MARKER"
_TEXTS = {
    Holds.NAME: "a",
    Holds.PATH: f"/home/{MARKER}/graph.txt",
    Holds.TITLE: f"/home/{MARKER}/graph.txt",
    Holds.CONSTANT: f"assert {MARKER}(x) in /home/{MARKER}/model.py",
}


def model_classes(root=Bundle):
    """Every class that a bundle can hold."""
    found, waiting = set(), [inspect.type_info(root), inspect.type_info(NoteFacts)]
    while waiting:
        kind = waiting.pop()
        if isinstance(kind, inspect.StructType):
            if kind.cls in found:
                continue
            found.add(kind.cls)
        waiting += [field.type for field in getattr(kind, "fields", ())]
        waiting += [*getattr(kind, "types", ()), *getattr(kind, "item_types", ())]
        waiting += [getattr(kind, name) for name in ("item_type", "key_type", "value_type") if hasattr(kind, name)]
    return found


def planted(cls):
    return _values(inspect.type_info(cls), None, ())[0]


def _values(kind, holds, outer):
    """Returns one value for each alternative of a type. A class is nested in itself once."""
    match kind:
        case inspect.StructType(cls=cls) if outer.count(cls) > 1 or len(outer) > 5:
            return []
        case inspect.StructType(cls=cls, fields=fields):
            declared, made = text_fields(cls), {}
            for field in fields:
                inner = declared.get(field.name)
                if holds is Holds.ATTRIBUTE and inner is Holds.CONSTANT and field.name != "text":
                    inner = holds
                if (options := _values(field.type, inner, (*outer, cls))) or field.required:
                    made[field.name] = options[0] if options else None
            return [cls(**made)]
        case inspect.UnionType(types=types):
            parts = sorted(types, key=lambda part: not isinstance(part, inspect.StrType))
            return [
                one for part in parts if not isinstance(part, inspect.NoneType) for one in _values(part, holds, outer)
            ]
        case inspect.CollectionType(item_type=item):
            return [(list if isinstance(kind, inspect.ListType) else tuple)(_values(item, holds, outer))]
        case inspect.TupleType(item_types=items):
            return [tuple(_values(item, holds, outer)[0] for item in items)]
        case inspect.DictType(key_type=key, value_type=value):
            first = _values(key, Holds.CONSTANT if holds is Holds.ATTRIBUTE else holds, outer)[0]
            return [{first * (at + 1): one for at, one in enumerate(_values(value, holds, outer))}]
        case inspect.CustomType(cls=cls) if cls is Note:
            facts = {"file": _TEXTS[Holds.PATH], "detail": MARKER}
            return [MARKER, *(Note.of(each, "See {file}{detail}", **facts) for each in NoteKind)]
        case inspect.StrType():
            return [_TEXTS.get(holds, MARKER)]
        case inspect.EnumType(cls=cls):
            return [next(iter(cls))]
        case inspect.LiteralType(values=values):
            return [values[0]]
        case inspect.BoolType():
            return [False]
        case inspect.IntType() | inspect.FloatType():
            return [1]
    raise AssertionError(f"Say here how to plant a marker in {kind}.")
