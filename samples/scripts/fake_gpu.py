"""Traces a program on fake CUDA tensors, so that the samples of GPU bugs can be made on any machine."""

import sys
from collections.abc import Callable
from typing import Any

import torch
from msgspec.structs import replace
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import ShapeEnv

import fxlens
from fxlens.capturing.live import bundle_of

_MODE = FakeTensorMode(shape_env=ShapeEnv(), static_shapes=True)


def tensor(*shape: int, device: str = "cuda:0", dtype: Any = torch.float32) -> Any:
    with _MODE:
        return torch.empty(shape, device=device, dtype=dtype)


def traced(program: Callable[..., Any], *inputs: Any) -> Any:
    with torch.fx.traceback.preserve_node_meta():
        return make_fx(program, tracing_mode="fake", record_stack_traces=True)(*inputs)


def save(program: Callable[..., Any], *inputs: Any) -> None:
    """Writes the graph to the file that the command line names."""
    (graph,) = bundle_of(traced(program, *inputs)).graphs
    fxlens.save(fxlens.Bundle([replace(graph, name=program.__name__)], name=program.__name__), sys.argv[1])
