"""Facts about the running process that no graph records. Nothing here imports torch or starts a device."""

import os
import re
import sys
from typing import Any

from fxlens.model.graph import Declarations, OpDeclaration, RankDeclaration, WorkspaceDeclaration

_LAUNCHERS = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)
_WORKSPACE_UNITS = {"XPUAPI_DEFAULT_SIZE": 1, "CUBLAS_WORKSPACE_CONFIG": 1024, "CUBLASLT_WORKSPACE_SIZE": 1024}
_PYTORCH_NAMESPACES = {"aten", "prims", "prim", "streams", "c10d", "_c10d_functional", "c10d_functional"}
_NUMBER = re.compile(r"[0-9]{1,18}")
_POOLS = re.compile(r":([0-9]{1,9}):([0-9]{1,9})")


def _number(variable: str) -> int | None:
    text = os.environ.get(variable, "").strip()
    return int(text) if _NUMBER.fullmatch(text) else None


def _distributed() -> Any:
    dist: Any = sys.modules.get("torch.distributed")
    # The function is missing in a build without distributed, and while another thread is still importing the module.
    return dist if hasattr(dist, "is_initialized") and dist.is_initialized() else None


def rank_among_peers() -> int | None:
    """Returns this process's rank, if other processes run the same program and so would write the same file."""
    for rank, size in _LAUNCHERS:
        if _number(rank) is not None and ((_number(size) or 1) > 1 or "TORCHELASTIC_RUN_ID" in os.environ):
            return _number(rank)
    dist = _distributed()
    return dist.get_rank() if dist and dist.get_world_size() > 1 and dist.get_backend() != "fake" else None


def launched_ranks() -> int | None:
    """Returns how many processes the launcher started."""
    return next((_number(size) for rank, size in _LAUNCHERS if _number(rank) is not None), None)


def has_process_group() -> bool:
    return _distributed() is not None


def world_size() -> int | None:
    dist = _distributed()
    return dist.get_world_size() if dist else launched_ranks()


def workspace_settings() -> dict[str, int]:
    """Returns the workspace size, in bytes, that each environment variable sets."""
    sizes = {}
    for variable, unit in _WORKSPACE_UNITS.items():
        pools = _POOLS.findall(os.environ.get(variable, ""))
        amount = sum(int(size) * int(count) for size, count in pools) if pools else _number(variable)
        if amount is not None:
            sizes[variable] = amount * unit
    return sizes


def declare_process(declarations: Declarations, workspace_at_start: dict[str, int]) -> None:
    dist = _distributed()
    declarations.rank = dist.get_rank() if dist else rank_among_peers()
    declarations.workspace = _workspace(workspace_at_start, workspace_settings())
    # A rank owns a device only if the program said so, with init_process_group(device_id=...).
    bound = getattr(dist.group.WORLD, "bound_device_id", None) if dist else None
    devices = RankDeclaration(owns=None if bound is None else str(bound), current=_current_device())
    if declarations.rank is not None and devices != RankDeclaration():
        declarations.ranks = {declarations.rank: devices}


def _workspace(at_start: dict[str, int], now: dict[str, int]) -> WorkspaceDeclaration | None:
    for variable, requested in at_start.items():
        if now.get(variable, requested) != requested:
            return WorkspaceDeclaration(requested, now[variable])
    return WorkspaceDeclaration(max(now.values())) if now else None


def _current_device() -> str | None:
    for kind in ("cuda", "xpu", "mtia"):
        backend = sys.modules.get(f"torch.{kind}")
        if backend is not None and backend.is_initialized():
            return f"{kind}:{backend.current_device()}"
    return None


def declare_op(declarations: Declarations, op: Any) -> None:
    """If `op` is a custom operator that writes to its arguments, records which."""
    ops = sys.modules["torch._ops"]
    if isinstance(op, ops.OpOverloadPacket) and len(op.overloads()) == 1:
        op = getattr(op, op.overloads()[0])
    if not isinstance(op, ops.OpOverload) or op.namespace in _PYTORCH_NAMESPACES:
        return
    writes = [at for at, arg in enumerate(op._schema.arguments) if arg.alias_info and arg.alias_info.is_write]
    if writes:
        declarations.ops[op._schema.name.replace("::", ".")] = OpDeclaration(writes=writes)
