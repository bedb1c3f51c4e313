"""What a live example value says about itself. Its contents are never read."""

from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

from fxlens.model import Mesh, Value, ValueKind
from fxlens.model.sizes import Dim, dtype_abbreviation


class Symbols:
    """Spells the sizes of one graph, and collects the example value of each symbol."""

    def __init__(self, shape_env: Any = None) -> None:
        self.hints: dict[str, int] = {}
        self._shape_env = shape_env
        self._spelled: dict[Any, Dim] = {}

    def dims(self, sizes: Any) -> tuple[Dim, ...]:
        return tuple([size if type(size) is int else self.dim(size) for size in sizes])

    def dim(self, size: Any) -> Dim:
        """Spells an int, a SymInt or a sympy expression without comparing it or taking `int`, which adds a guard."""
        if isinstance(size, int):
            return size
        if getattr(size, "is_Integer", False):
            return int(size)
        node = getattr(size, "node", None)
        expression = size if node is None else getattr(node, "expr", None)
        if expression is None:  # The ragged size of a nested tensor.
            return str(size)
        if expression not in self._spelled:
            self._spelled[expression] = int(expression) if expression.is_Integer else str(expression)
            self._collect_hints(expression, self._shape_env if node is None else node.shape_env)
        return self._spelled[expression]

    def _collect_hints(self, expression: Any, shape_env: Any) -> None:
        examples = getattr(shape_env, "backed_var_to_val", None)
        if examples is None:
            examples = getattr(shape_env, "var_to_val", {})
        for symbol in expression.free_symbols:
            if getattr(examples.get(symbol), "is_Integer", False):
                self.hints[str(symbol)] = int(examples[symbol])


def dtype_name(dtype: torch.dtype) -> str:
    return dtype_abbreviation(str(dtype)) or str(dtype).removeprefix("torch.")


def is_dtensor(example: object) -> bool:
    # By its fields: the class has moved between releases, and a build may have no torch.distributed.
    return hasattr(example, "_spec") and hasattr(example, "_local_tensor")


class ValueReader:
    def __init__(self, symbols: Symbols) -> None:
        self.symbols = symbols
        self._meshes: dict[int, Mesh] = {}

    def read(self, name: str, example: Any) -> Value:
        if isinstance(example, torch.Tensor):
            return self._tensor(name, example)
        if isinstance(example, torch.SymInt) or type(example) is int:
            return Value(name, ValueKind.SCALAR, scalar=self.symbols.dim(example))
        if isinstance(example, (bool, float, torch.SymFloat, torch.SymBool)):
            return Value(name, ValueKind.SCALAR)
        if type(example).__name__ == "TensorMetadata" and hasattr(example, "stride"):
            shape, stride = self.symbols.dims(example.shape), self.symbols.dims(example.stride or ())
            return Value(name, ValueKind.TENSOR, dtype_name(example.dtype), shape, stride or None)
        if isinstance(example, (tuple, list)):
            items = [self.read(f"{name}[{at}]", item) for at, item in enumerate(example)]
            return Value(name, ValueKind.TUPLE, items=items)
        return Value(name, ValueKind.OTHER)

    def _tensor(self, name: str, tensor: Any) -> Value:
        # A fake tensor answers `.device` through the dispatcher, which is slow.
        device = getattr(tensor, "fake_device", None) or tensor.device
        value = Value(name, ValueKind.TENSOR, dtype_name(tensor.dtype), device=str(device))
        if tensor.is_nested and tensor.layout is torch.strided:
            return value
        value.shape = self.symbols.dims(tensor.shape)
        if tensor.layout is torch.strided:
            value.stride = self.symbols.dims(tensor.stride())
        if is_dtensor(tensor):
            value.placements = _placements(tensor._spec)
            value.mesh = self._mesh(tensor._spec.mesh)
        return value

    def _mesh(self, mesh: Any) -> Mesh:
        if id(mesh) not in self._meshes:
            with _disable_current_modes():  # The ranks are a real tensor, which a fake mode would refuse.
                grid = mesh.mesh
                ranks = tuple(grid.flatten().tolist())
            names = tuple(mesh.mesh_dim_names) if mesh.mesh_dim_names else None
            groups = tuple(map(str, getattr(mesh, "_dim_group_names", ()))) or None
            self._meshes[id(mesh)] = Mesh(tuple(grid.shape), names, ranks, groups)
        return self._meshes[id(mesh)]


def _placements(spec: Any) -> tuple[str, ...]:
    spelled = [str(placement) for placement in spec.placements]
    for entry in getattr(spec, "shard_order", None) or ():
        if len(entry.mesh_dims) > 1:
            for turn, mesh_dim in enumerate(entry.mesh_dims):
                spelled[mesh_dim] += f"[{turn}]"
    return tuple(spelled)
