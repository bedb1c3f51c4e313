"""What a collective moves, and among whom."""

import weakref
from typing import Any

import torch
import torch.distributed as dist

from fxlens.capturing.steps.ledger import tensors_in
from fxlens.model import Arg, Name
from fxlens.model.runs import Communication
from fxlens.ops.kinds import OpKind

_GROUP_PARAMETERS = ("process_group", "group_name", "group")


def script_object(arg: Any) -> Arg:
    """Spells a process group by its name and a reduction as `sum`, as functional collectives do."""
    kind = arg._type().name()
    if kind == "ProcessGroup":
        return str(dist.ProcessGroup.unbox(arg).group_name)
    if kind == "ReduceOp" and arg._has_method("op"):
        return str(dist.ReduceOp.RedOpType(arg.op()).name).lower()
    return Name(kind)


class Groups:
    def __init__(self) -> None:
        self._meshes: list[weakref.ref[Any]] = []
        self._dims: dict[str, str] = {}

    def add_mesh(self, mesh: Any) -> None:
        self._meshes.append(weakref.ref(mesh))
        self._read_meshes()

    def _read_meshes(self) -> None:
        """Notes each group's mesh dimension.

        A slice of a mesh gets its groups late, and so is kept until it has them.
        """
        meshes, self._meshes = [reference() for reference in self._meshes], []
        for mesh in (mesh for mesh in meshes if mesh is not None):
            if groups := getattr(mesh, "_dim_group_names", None):
                for group, dim in zip(groups, mesh.mesh_dim_names or (), strict=False):
                    self._dims.setdefault(group, dim)
            else:
                self._meshes.append(weakref.ref(mesh))

    def describe(self, op: Any, kind: OpKind, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Communication:
        given = dict(zip((parameter.name for parameter in op._schema.arguments), args, strict=False)) | kwargs
        payload = None if kind.payload is None else given.get(kind.parameters[kind.payload])
        size = sum(tensor.numel() * tensor.element_size() for tensor in tensors_in(payload))
        group = next((given[name] for name in _GROUP_PARAMETERS if name in given), None)
        if isinstance(group, torch.ScriptObject):
            group = dist.ProcessGroup.unbox(group)
        elif isinstance(group, str):
            group = dist.distributed_c10d._resolve_process_group(group)
        if not isinstance(group, dist.ProcessGroup):
            return Communication(size)
        self._read_meshes()
        return Communication(size, group.group_name, group.size(), self._dims.get(group.group_name))
