"""Converts between our description of a sharded tensor and DTensor's objects."""

from typing import Any

import torch
from torch.distributed.tensor import Partial, Replicate, Shard, placement_types
from torch.distributed.tensor._dtensor_spec import DTensorSpec, TensorMeta
from torch.distributed.tensor._ops import _embedding_ops, _math_ops

from fxlens.inference.allowed import NotInferred
from fxlens.model.placements import parse_placement
from fxlens.model.sharding import Placements
from fxlens.model.sizes import TORCH_DTYPES, dtype_abbreviation
from planners.facts.placements.questions import Operand


def spec_of(operand: Operand, mesh: Any, fsdp_strides: bool = False) -> Any:
    if operand.dtype not in TORCH_DTYPES:
        raise NotInferred(f"{operand.dtype} is not a dtype of PyTorch's")
    stride = operand.stride
    if stride is None or len(stride) != len(operand.shape):
        stride = torch._prims_common.make_contiguous_strides_for(operand.shape)
    meta = TensorMeta(torch.Size(operand.shape), stride, getattr(torch, TORCH_DTYPES[operand.dtype]))
    words = operand.placements or ()
    placements = tuple(_placement(word, len(operand.shape)) for word in words)
    if any(word.startswith("_S") for word in words) and hasattr(DTensorSpec, "use_strided_shard_as_shard_order"):
        return DTensorSpec(mesh, placements, meta, use_strided_shard_as_shard_order=fsdp_strides)
    return DTensorSpec(mesh, placements, meta)


def operand_of(tensor: Any, placements: Placements) -> Operand:
    """Builds an operand from a tensor or a `TensorMeta`."""
    stride = tensor.stride() if callable(tensor.stride) else tensor.stride
    return Operand(tuple(tensor.shape), dtype_abbreviation(str(tensor.dtype)) or "?", placements, tuple(stride))


def _placement(word: str, ndim: int) -> Any:
    placement = parse_placement(word)
    if placement is None:
        raise NotInferred(f"{word} is not a placement of PyTorch's")
    if placement.dim is not None:
        if placement.kind == "strided":
            return placement_types._StridedShard(placement.dim % ndim, split_factor=placement.split_factor)
        return Shard(placement.dim % ndim)
    if placement.kind == "mask":
        return _embedding_ops._MaskPartial("sum")
    if placement.kind == "norm":
        order = float(placement.reduction or 2)
        return _math_ops._NormPartial(norm_type=int(order) if order.is_integer() else order)
    return Partial(placement.reduction) if placement.is_partial else Replicate()
