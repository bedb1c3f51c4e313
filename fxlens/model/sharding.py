"""Device meshes, and what a sharding planner records about a node."""

import math

from msgspec import Struct

Placements = tuple[str, ...]
"""One word for each mesh dimension: R, S(0), P(sum)."""

Results = tuple[Placements | None, ...]
"""The placements of each result of an op; None for a result that is no tensor."""


class Mesh(Struct, omit_defaults=True, frozen=True):
    shape: tuple[int, ...]
    dim_names: tuple[str, ...] | None = None
    ranks: tuple[int, ...] | None = None
    """The global ranks, flattened. They tell apart two meshes of one shape."""
    groups: tuple[str, ...] | None = None
    """For each dimension, the name of this rank's process group."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def dim_name(self, dim: int) -> str:
        return self.dim_names[dim] if self.dim_names and dim < len(self.dim_names) else f"dim{dim}"

    def __str__(self) -> str:
        """Returns the mesh as `--mesh` spells it."""
        return ",".join(f"{self.dim_name(dim)}={size}" for dim, size in enumerate(self.shape))


class Strategy(Struct, frozen=True, array_like=True, gc=False):
    """One way to run an op: the placements that it wants for each input, and those that it then gives."""

    inputs: tuple[Placements | None, ...]
    outputs: Results


class PlannedInput(Struct, omit_defaults=True, frozen=True, gc=False):
    name: str
    source: Placements | None = None
    """What the plan believes that the producer gives, where the file repeats that on the edge."""
    wanted: Placements | None = None
    """What the node takes. If the producer gives something else, a redistribution is planned."""


class ShardingFacts(Struct, omit_defaults=True):
    cluster_root: str | None = None
    """The node whose sharding decision this one shares."""
    inputs: list[PlannedInput] | None = None
    """The tensor inputs of a plan's node, in order and with repeats. A plan does not record other arguments."""
    strategies: list[Strategy] | None = None
    """The candidate strategies, in the solver's order."""
    chosen: int | None = None
    assumed: bool = False
    """The user set this input's placements, and the rest of the graph is to follow from them."""
    parameters: dict[str, Placements] = {}
    """The placements that the user set for the tensors of the module that a call_module node calls."""
