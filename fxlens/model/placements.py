"""Placements as text, what makes them or a mesh invalid, and the shapes of shards. None of it needs torch."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Literal, NamedTuple

from fxlens.model import Mesh, Value
from fxlens.model.sharding import Placements
from fxlens.model.sizes import evaluate

MOST_RANKS = 1 << 20
MOST_MESH_DIMS = 8
REDUCTIONS = ("sum", "avg", "max", "min", "product", "band", "bor", "bxor")

_NUMBER = r"-?[0-9]{1,9}"
_PLACEMENT = re.compile(
    rf"""(?: (?P<replicate> Replicate(?:\(\))? | R )
           | (?: Shard | S ) \( (?:dim=)? (?P<dim>{_NUMBER}) \)
           | (?: _StridedShard | _S ) \( (?:dim=)? (?P<strided>{_NUMBER}) ,\ ?
                 (?:sf=|split_factor=)? (?P<factor>[0-9]{{1,9}}) \)
           | (?P<mask> _?MaskP(?:artial)? ) \( (?: [^()] | \([^()]*\) )* \)
           | _NormP(?:artial)? \( (?P<norm> -?(?:[0-9]{{1,9}}(?:\.[0-9]+)?|inf) ) \)
           | (?: Partial | P ) (?: \( (?:reduce_op=)? ['"]? (?P<reduction>[a-z]*) ['"]? \) )?
        ) (?: \[ (?P<order>[0-9]) \] )?""",
    re.VERBOSE,
)
_SEPARATORS = re.compile(r"[\s,]*")


class Placement(NamedTuple):
    kind: Literal["replicate", "shard", "strided", "partial", "mask", "norm"]
    dim: int | None = None
    """The tensor dimension of a shard."""
    split_factor: int = 1
    reduction: str | None = None
    """How a partial is reduced, such as `sum`. For a norm's partial, it is the norm's order."""
    order: int | None = None
    """Its place in the shard order, if several mesh dimensions shard one tensor dimension."""

    @property
    def is_partial(self) -> bool:
        return self.reduction is not None

    def __str__(self) -> str:
        """Returns the short spelling, without the shard order and without a mask's details."""
        return {
            "replicate": "R",
            "shard": f"S({self.dim})",
            "strided": f"_S({self.dim}, {self.split_factor})",
            "partial": f"P({self.reduction})",
            "mask": "MaskP(sum)",
            "norm": f"_NormP({self.reduction})",
        }[self.kind]


@lru_cache(maxsize=4096)
def parse_placement(word: str) -> Placement | None:
    """Parses one placement, or returns None if it is not one of PyTorch's, such as a user's own subclass."""
    if (found := _PLACEMENT.fullmatch(word)) is None:
        return None
    order = int(found["order"]) if found["order"] else None
    if found["replicate"]:
        return Placement("replicate")
    if found["dim"]:
        return Placement("shard", int(found["dim"]), order=order)
    if found["strided"]:
        return Placement("strided", int(found["strided"]), int(found["factor"]), order=order)
    if found["mask"]:
        return Placement("mask", reduction="sum")
    if found["norm"]:
        return Placement("norm", reduction=f"{float(found['norm']):g}")
    return Placement("partial", reduction=found["reduction"] or "sum")


@lru_cache(maxsize=4096)
def split_placements(text: str) -> Placements | None:
    """Splits `S(0)P(sum)` or `[Shard(0), Partial()]` into one word for each mesh dimension, or returns None."""
    text = text.strip()
    if text[:1] + text[-1:] in ("()", "[]"):
        text = text[1:-1].strip()
    words, at = [], 0
    while found := _PLACEMENT.match(text, at):
        placement = parse_placement(found[0])
        assert placement is not None
        turn = "" if placement.order is None else f"[{placement.order}]"
        words.append(found[0] if found["mask"] == "MaskP" else f"{placement}{turn}")
        gap = _SEPARATORS.match(text, found.end())
        at = gap.end() if gap else found.end()
    return tuple(words) if words and at == len(text) else None


@lru_cache(maxsize=4096)
def normalised(placements: Placements, ndim: int | None = None) -> Placements:
    """Spells placements so that equal ones compare equal: without negative dimensions, shard order or mask details."""
    words = []
    for word in placements:
        placement = parse_placement(word)
        if placement and placement.dim is not None and ndim and -ndim <= placement.dim < 0:
            placement = placement._replace(dim=placement.dim + ndim)
        words.append(str(placement or word))
    return tuple(words)


def mesh_fault(mesh: Mesh) -> str | None:
    if not 1 <= len(mesh.shape) <= MOST_MESH_DIMS:
        return f"a mesh has 1 to {MOST_MESH_DIMS} dimensions, not {len(mesh.shape)}."
    if min(mesh.shape) < 1 or mesh.size > MOST_RANKS:
        return f"a mesh has 1 to {MOST_RANKS:,} ranks, and at least one in each dimension."
    if mesh.dim_names is not None and len(mesh.dim_names) != len(mesh.shape):
        return f"the mesh has {len(mesh.shape)} dimensions but {len(mesh.dim_names)} names."
    return None


@lru_cache(maxsize=4096)
def placement_fault(placements: Placements, ndim: int | None, mesh_ndim: int | None) -> str | None:
    """Says why these placements cannot be those of a tensor with `ndim` dimensions, or returns None if they can."""
    if mesh_ndim is not None and len(placements) != mesh_ndim:
        return f"it takes one placement for each mesh dimension, {mesh_ndim} in all, and has {len(placements)}"
    for placement in filter(None, map(parse_placement, placements)):
        if placement.dim is not None and ndim is not None and not -ndim <= placement.dim < ndim:
            return f"a {ndim}-dimensional tensor has no dimension {placement.dim}"
        if placement.split_factor < 1:
            return "a split factor is at least 1"
        if placement.kind == "partial" and placement.reduction not in REDUCTIONS:
            return f"{placement.reduction} is not one of the reductions {', '.join(REDUCTIONS)}"
    return None


def largest_shard(shape: Sequence[int], placements: Placements, mesh_shape: Sequence[int]) -> tuple[int, ...] | None:
    """Returns the shape of the first rank's shard, which is the largest because shards are cut as by `torch.chunk`."""
    if placement_fault(placements, len(shape), len(mesh_shape)):
        return None
    local = list(shape)
    for placement, ranks in zip(map(parse_placement, placements), mesh_shape, strict=True):
        if placement is None:
            return None
        if placement.dim is not None:
            size = local[placement.dim]
            piece = -(-size // placement.split_factor)
            whole_pieces, rest = divmod(size, piece) if piece else (0, 0)
            local[placement.dim] = whole_pieces * -(-piece // ranks) + -(-rest // ranks)
    return tuple(local)


def concrete_shape(value: Value, dims: Mapping[str, int]) -> tuple[int, ...] | None:
    if value.shape is None:
        return None
    sizes = [evaluate(size, dims) for size in value.shape]
    known = tuple(size for size in sizes if size is not None and size >= 0)
    return known if len(known) == len(sizes) else None


def local_shape(value: Value, mesh: Mesh | None, dims: Mapping[str, int]) -> tuple[int, ...] | None:
    """Returns the shape of `value`'s largest shard, on its own mesh or else on `mesh`, or None if it is unknown."""
    shape = concrete_shape(value, dims)
    if shape is None or not value.placements:
        return shape
    if mesh := value.mesh or mesh:
        return largest_shard(shape, value.placements, mesh.shape)
    parsed = map(parse_placement, value.placements)
    return shape if all(placement and placement.dim is None for placement in parsed) else None
