"""Measures the memory of an FX graph by running it on real tensors."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_leaves


def _storages(held: Any) -> dict[int, int]:
    tensors = (leaf for leaf in tree_leaves(held) if isinstance(leaf, torch.Tensor))
    return {tensor.untyped_storage().data_ptr(): tensor.untyped_storage().nbytes() for tensor in tensors}


class _Meter(torch.fx.Interpreter):
    def __init__(self, module: Any, resident: list[Any]) -> None:
        super().__init__(module)
        self.curve: list[int] = []
        self._sizes: dict[Any, dict[int, int]] = {}
        self._free_of_charge = _storages(resident)

    def run_node(self, node: Any) -> Any:
        result = super().run_node(node)
        self._sizes[node] = _storages(result)
        if node.op == "get_attr":
            self._free_of_charge |= self._sizes[node]
        alive = {at: size for holder in (*self.env, node) for at, size in self._sizes[holder].items()}
        self.curve.append(sum(size for at, size in alive.items() if at not in self._free_of_charge))
        if not node.users:  # The interpreter would hold it to the end.
            self._sizes[node] = {}
        return result


def measured_curve(module: Any, inputs: Sequence[Any], backward: bool = False) -> list[int]:
    """The storage alive after each node, less the resident inputs: all of them, or a backward graph's primals."""
    names = [node.name for node in module.graph.nodes if node.op == "placeholder"]
    stay = [given for name, given in zip(names, inputs, strict=True) if not backward or name.startswith("primals_")]
    meter = _Meter(module, [*stay, *module.parameters(), *module.buffers()])
    with torch.no_grad():
        meter.run(*inputs)
    return meter.curve
