"""What DTensor is asked about one node, and what it answers. None of it is a torch object."""

from typing import NamedTuple

from fxlens.model import Node
from fxlens.model.graph import ModuleRecord
from fxlens.model.sharding import Placements

MOST_RESULTS = 10_000
"""The limit for one op, since a file can ask for a split into any number of parts."""


class Operand(NamedTuple):
    shape: tuple[int, ...]
    dtype: str
    placements: Placements | None
    """None for a plain tensor."""
    stride: tuple[int, ...] | None = None


class Question(NamedTuple):
    node: Node
    """Its arguments name `operands` and nothing else."""
    operands: dict[str, Operand]
    mesh: tuple[int, ...]
    module: ModuleRecord | None = None
    """What a call_module node calls. Its tensors are among the operands."""
    training: bool = False
    """Whether the operands require gradients, which no dump records and which changes how `matmul` decomposes."""
    fsdp_strides: bool = False
    """Whether a strided shard stands for an order of sharding, as FSDP's do, and not for a flattened view."""


class Step(NamedTuple):
    """A change of placement on one mesh dimension."""

    mesh_dim: int
    source: str
    target: str
    collective: str | None


class Move(NamedTuple):
    """A tensor's change of placements."""

    operand: int | None
    """The operand that it is, or is a view of; None for something computed inside the op."""
    tensor: Operand
    target: Placements
    steps: tuple[Step, ...]
    op: str = ""
    """The ATen op that needs it."""
    pointwise: bool = False

    @property
    def communicates(self) -> bool:
        return any(step.collective for step in self.steps)


class Answer(NamedTuple):
    results: tuple[Operand | None, ...] = ()
    moves: tuple[Move, ...] = ()
    many: bool = False
    """The op returns a tuple or a list."""
    communicates: bool = False
    refusal: str | None = None
    """Why there are no results."""
    has_rule: bool = True
