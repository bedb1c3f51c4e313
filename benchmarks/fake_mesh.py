"""One rank's view of a process group or a mesh of any size, in one process. Its collectives move no data."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import distribute_tensor
from torch.distributed.tensor.debug import _clear_sharding_prop_cache
from torch.testing._internal.distributed.fake_pg import FakeStore


@contextmanager
def fake_group(ranks: int, rank: int = 0) -> Iterator[Any]:
    dist.init_process_group("fake", store=FakeStore(), rank=rank, world_size=ranks)
    try:
        yield dist.group.WORLD
    finally:
        torch.compiler.reset()
        _clear_sharding_prop_cache()
        dist.destroy_process_group()


@contextmanager
def fake_mesh(**sizes: int) -> Iterator[Any]:
    with fake_group(math.prod(sizes.values())):
        yield init_device_mesh("cpu", tuple(sizes.values()), mesh_dim_names=tuple(sizes))


def mesh_flag(mesh: Any) -> str:
    return ",".join(f"{name}={size}" for name, size in zip(mesh.mesh_dim_names, mesh.shape, strict=True))


def sharded(mesh: Any, shape: tuple[int, ...], *placements: Any) -> Any:
    return distribute_tensor(torch.ones(shape), mesh, placements, src_data_rank=None)
