"""The calls with which a program changes placements itself."""

from fxlens.model import Arg, Call, Name, Node, Ref, Seq, references
from fxlens.model.arguments import spell_call
from fxlens.model.placements import split_placements
from fxlens.model.sharding import Placements
from fxlens.model.sizes import dtype_abbreviation
from fxlens.ops import argument
from fxlens.ops.groups import GETATTR
from fxlens.ops.kinds import DTENSOR_CALLS


def attribute_read(node: Node) -> str | None:
    """Returns the attribute that a node reads, such as `shape` for `x.shape`."""
    if node.target in GETATTR and len(node.args) > 1 and isinstance(node.args[1], str):
        return node.args[1]
    return None


def written_kind(node: Node) -> str | None:
    """Returns which DTensor call a node is, if any: redistribute, from_local, to_local or full_tensor."""
    if node.op not in ("call_function", "call_method"):
        return None
    return "to_local" if attribute_read(node) == "_local_tensor" else DTENSOR_CALLS.get(node.target.rpartition(".")[2])


def subject(node: Node) -> str | None:
    """Returns the name of the value that a call works on."""
    first = argument(node, 0, "local_tensor")
    return first.name if isinstance(first, Ref) else next(references(node.args), None)


def requested_placements(node: Node) -> Placements | None:
    """Returns the placements that a `redistribute` or `from_local` asks for, if its arguments say."""
    asked = argument(node, 2, "placements")
    if not isinstance(asked, Seq):
        return None
    return split_placements(",".join(map(_spelled, asked.items)))


def forward_dtype(node: Node) -> str | None:
    """Returns the dtype that a `redistribute` casts to, if its arguments name one."""
    asked = node.kwargs.get("forward_dtype")
    return dtype_abbreviation(asked.text) if isinstance(asked, Name) else None


def _spelled(placement: Arg) -> str:
    if not isinstance(placement, Call):
        return "?"
    return spell_call(placement.function.rpartition(".")[2], placement.args, placement.kwargs)
