"""What each registered op returns and writes: its schema, corrected where the schema is silent."""

from functools import cache
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

TABLE_PATH = Path(__file__).with_name("schemas.json")
PARAMETERS_PATH = TABLE_PATH.with_name("distributed.json")

Place = tuple[int | None, str]
"""An argument's position, unless it is keyword-only, and its name."""
FIRST: Place = (0, "self")


class Signature(Struct, frozen=True):
    results: str = "T"
    """A letter for each result: T is a tensor, L a list of tensors, - neither; ? if the overload decides."""
    aliases: tuple[Place | None, ...] = (None,)
    writes: tuple[Place, ...] = ()
    condition: str | None = None
    """What decides whether the result is an alias or a copy; None if nothing does."""
    pointwise: bool = False


UNMARKED_VIEWS = {
    *(f"aten.{op}" for op in ("_unsafe_view", "unsafe_split", "unsafe_split_with_sizes", "unsafe_chunk", "lift")),
    *(f"aten.{op}" for op in ("atleast_1d", "atleast_2d", "atleast_3d", "broadcast_tensors", "meshgrid", "data")),
    "_c10d_functional.wait_tensor",
    "c10d_functional.wait_tensor",
    "_c10d_functional._wrap_tensor_autograd",
    "symm_mem.get_remote_tensors",
}
CONDITIONS = {
    **dict.fromkeys(["aten.reshape", "aten.reshape_as", "aten.flatten"], "viewable"),
    **dict.fromkeys(["aten.contiguous", "aten.ravel"], "contiguous"),
    **dict.fromkeys(["aten.to", "aten.type_as"], "same type"),
    **dict.fromkeys(["aten.dropout", "aten.feature_dropout"], "not training"),
    **dict.fromkeys(["aten.alpha_dropout", "aten.feature_alpha_dropout"], "not training"),
    "aten.pin_memory": "never",
}
# Process-group ops take their buffers as plain tensors.
_WRITES_FIRST = (
    *("allreduce_", "allreduce_coalesced_", "broadcast_", "reduce_", "recv_", "recv_any_source_", "gather_"),
    *("allgather_", "_allgather_base_", "allgather_coalesced_", "allgather_into_tensor_coalesced_", "scatter_"),
    *("reduce_scatter_", "_reduce_scatter_base_", "reduce_scatter_tensor_coalesced_", "alltoall_", "alltoall_base_"),
    "gather_into_tensor_",
)
UNMARKED_WRITES = {*(f"c10d.{op}" for op in _WRITES_FIRST), "_c10d_functional.irecv", "c10d_functional.irecv"}


@cache
def schemas() -> dict[str, dict[str, str]]:
    return msgspec.json.decode(TABLE_PATH.read_bytes(), type=dict[str, dict[str, str]])


@cache
def distributed_parameters() -> dict[str, tuple[str, ...]]:
    """The names of the parameters of each op in the namespaces of torch.distributed and of activation offloading."""
    return msgspec.json.decode(PARAMETERS_PATH.read_bytes(), type=dict[str, tuple[str, ...]])


def signature(op: str, overload: str | None = None) -> Signature | None:
    """Returns the signature of an op such as `aten.add`. Without an overload, it is what all overloads agree on."""
    overloads = schemas().get(op)
    if not overloads:
        return None
    parsed = parse(overloads[overload]) if overload in overloads else _common([*map(parse, overloads.values())])
    if op in UNMARKED_WRITES:
        return replace(parsed, aliases=(FIRST,) * len(parsed.results), writes=(FIRST,))
    if (op in UNMARKED_VIEWS or op in CONDITIONS) and not parsed.writes:
        return replace(parsed, aliases=(FIRST,), condition=CONDITIONS.get(op))
    return parsed


def _common(overloads: list[Signature]) -> Signature:
    """What the overloads without `out=` arguments have in common."""
    fewest = min(len(found.writes) for found in overloads)
    plain = [found for found in overloads if len(found.writes) == fewest]
    agree = len({found.results for found in plain}) == 1
    return replace(plain[0], results=plain[0].results if agree else "?", pointwise=any(s.pointwise for s in plain))


def parse(entry: str) -> Signature:
    returned, _, written = entry.removeprefix("~").partition("!")
    results = returned.split()
    return Signature(
        results="".join(result[0] for result in results),
        aliases=tuple(_place(result[2:]) if "=" in result else None for result in results),
        writes=tuple(map(_place, written.split())),
        pointwise=entry.startswith("~"),
    )


def _place(text: str) -> Place:
    position, _, name = text.partition(":")
    return int(position) if position else None, name
