"""Device meshes, and what a sharding planner records about a node."""

from msgspec import Struct


class Mesh(Struct, omit_defaults=True, frozen=True):
    shape: tuple[int, ...]
    dim_names: tuple[str, ...] | None = None
    ranks: tuple[int, ...] | None = None
    """Flattened. It tells apart two meshes of one shape."""


class ShardingFacts(Struct, omit_defaults=True):
    cluster_root: str | None = None
