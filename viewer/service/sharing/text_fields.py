"""What each text field of the model can hold, which decides whether it leaves with "Leave out source lines and paths".

A field that is not listed here is removed, and tests/viewer/sharing/test_privacy.py fails until it is listed.
Enums and literals need no entry, and neither does a field that holds only other classes of the model.
"""

from enum import Enum, auto
from functools import cache

from msgspec import Struct, inspect

from fxlens.model.notes import Note


class Holds(Enum):
    NAME = auto()
    """Names of nodes, ops, modules and groups, or words and sizes that PyTorch or fxlens chose. It stays."""
    SOURCE = auto()
    """Code, a stack, a message or any other free text. It is removed."""
    PATH = auto()
    """A file. Its folders are removed, and the name of a run's file too, because PyTorch puts the host in it."""
    PLACE = auto()
    """A folder, a host or a process. A number replaces it, so that different ones stay different."""
    TITLE = auto()
    """A name, or a path where the file gave no name."""
    CONSTANT = auto()
    """An op's argument. A word such as `sum` or an equation stays, since the passes read it. Other text is removed."""
    ATTRIBUTE = auto()
    """A module's attributes. Text stays only under the names that torch.nn uses for its modes."""


def _fields(names: str = "", **others: Holds) -> dict[str, Holds]:
    return dict.fromkeys(names.split(), Holds.NAME) | others


DECLARED: dict[str, dict[str, Holds]] = {
    "Bundle": _fields(name=Holds.PATH),
    "Graph": _fields(
        "stage compile_id after_pass outputs subgraphs modules dims",
        name=Holds.TITLE,
        file=Holds.PATH,
        origin=Holds.PLACE,
        function=Holds.SOURCE,
    ),
    "Node": _fields("name op target module origins bodies partition", args=Holds.CONSTANT, kwargs=Holds.CONSTANT),
    "Value": _fields("name dtype shape stride device placements storage storage_bytes scalar"),
    "Edge": _fields("value elements"),
    "Ref": _fields("name"),
    "Name": _fields(text=Holds.CONSTANT),
    "Seq": _fields(items=Holds.CONSTANT),
    "Call": _fields("function", args=Holds.CONSTANT, kwargs=Holds.CONSTANT),
    "ModuleRecord": _fields("type tensors children", attributes=Holds.ATTRIBUTE, constructor_args=Holds.ATTRIBUTE),
    "BufferFacts": _fields("type layout aliases mutates users overwritable"),
    "WrapperStep": _fields("name uses bodies kernel dtype shape stride device"),
    "Mesh": _fields("dim_names groups"),
    "Strategy": _fields("inputs outputs"),
    "PlannedInput": _fields("name source wanted"),
    "ShardingFacts": _fields("cluster_root parameters"),
    "Declarations": _fields("ops"),
    "RankDeclaration": _fields("owns current"),
    "NoteFacts": _fields("wording exception", file=Holds.PATH, detail=Holds.SOURCE),
    "SourceLine": _fields(file=Holds.SOURCE, function=Holds.SOURCE, code=Holds.SOURCE),
    "Allocation": _fields("device storage inner module"),
    "CompileEvent": _fields("compile_id", function=Holds.SOURCE, reason=Holds.SOURCE),
    "CompiledCall": _fields("compile_id"),
    "Communication": _fields("group mesh_dim"),
    "Execution": _fields("current_device"),
    "ModuleCall": _fields("module type inputs"),
    "OptimizerRecord": _fields("type settings"),
    "Recorder": _fields("backend groups exception"),
    "ProcessGroup": _fields("description"),
    "Operation": _fields("group op dtype"),
    "Thread": _fields(name=Holds.PLACE),
    "AllocatorReading": _fields("device"),
    "FailedRequest": _fields("device"),
}


@cache
def text_fields(kind: type[Struct]) -> dict[str, Holds | None]:
    """Returns the fields of a model class that hold text themselves. An undeclared one maps to None."""
    described = inspect.type_info(kind)
    assert isinstance(described, inspect.StructType)
    declared = DECLARED.get(kind.__name__, {})
    return {field.name: declared.get(field.name) for field in described.fields if _holds_text(field.type)}


def _holds_text(kind: inspect.Type) -> bool:
    """Whether a type has text outside the model classes in it. A type that is not known here counts as text."""
    match kind:
        case inspect.UnionType(types=parts) | inspect.TupleType(item_types=parts):
            return any(map(_holds_text, parts))
        case inspect.CollectionType(item_type=part) | inspect.Metadata(type=part):
            return _holds_text(part)
        case inspect.DictType(key_type=key, value_type=value):
            return _holds_text(key) or _holds_text(value)
        case inspect.NamedTupleType(fields=fields):
            return any(_holds_text(field.type) for field in fields)
        case inspect.CustomType(cls=cls):
            return cls is not Note  # Its text is in its `NoteFacts`.
    return not isinstance(kind, _WITHOUT_TEXT)


_WITHOUT_TEXT = (
    inspect.NoneType,
    inspect.BoolType,
    inspect.IntType,
    inspect.FloatType,
    inspect.EnumType,
    inspect.LiteralType,
    inspect.StructType,
)
