"""One rank's view of a mesh of any size, in one process. Its collectives move no data."""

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

from fxlens.model import Bundle
from fxlens.readers import read_sources
from fxlens.readers.source import Source
from fxlens.settings import Settings, apply_settings


@contextmanager
def fake_mesh(rank: int = 0, **sizes: int) -> Iterator[Any]:
    dist.init_process_group("fake", store=FakeStore(), rank=rank, world_size=math.prod(sizes.values()))
    try:
        yield init_device_mesh("cpu", tuple(sizes.values()), mesh_dim_names=tuple(sizes))
    finally:
        torch.compiler.reset()
        _clear_sharding_prop_cache()
        dist.destroy_process_group()


def mesh_flag(mesh: Any) -> str:
    return ",".join(f"{name}={size}" for name, size in zip(mesh.mesh_dim_names, mesh.shape, strict=True))


def sharded(mesh: Any, shape: tuple[int, ...], *placements: Any) -> Any:
    return distribute_tensor(torch.ones(shape), mesh, placements, src_data_rank=None)


def printed(graph: Any, strides: bool = False) -> str:
    """An fx.Graph or GraphModule as `print_readable` prints it."""
    module = graph if isinstance(graph, torch.fx.GraphModule) else torch.fx.GraphModule(torch.nn.Module(), graph)
    return str(module.print_readable(print_output=False, include_stride=strides))


def dynamo_text(function: Any, *args: Any, dynamic: bool = False) -> str:
    texts = []

    def backend(module: Any, _: Any) -> Any:
        texts.append(printed(module))
        return module.forward

    torch.compiler.reset()
    torch.compile(function, backend=backend, fullgraph=True, dynamic=dynamic)(*args)
    return texts[0]


def uploaded(text: str, **settings: Any) -> Bundle:
    return apply_settings(read_sources([Source.from_text("graph.txt", text)]), Settings(**settings))
