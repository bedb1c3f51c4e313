"""Runs Inductor's own memory functions on a graph of ours, through stand-ins for its scheduler's classes."""

from types import SimpleNamespace
from typing import Any

import torch
from torch._inductor import memory
from torch._inductor.dependencies import StarDep, WeakDep
from torch._inductor.virtualized import V
from torch.utils._ordered_set import OrderedSet

from fxlens.model import Graph, Node, Value
from fxlens.model.sizes import TORCH_DTYPES, element_count, value_bytes


class _Buffer:
    def __init__(self, value: Value) -> None:
        self._name = value.name
        count, dtype = element_count(value.shape, {}), getattr(torch, TORCH_DTYPES[value.dtype or "u8"])
        self.node = SimpleNamespace(layout=None, get_numel=lambda: count, get_dtype=lambda: dtype)

    def get_name(self) -> str:
        return self._name


class _Node:
    def __init__(self, position: int, node: Node) -> None:
        self.position = position
        self._outputs = [_Buffer(value) for value in node.outputs]
        reads = [StarDep(edge.value) if edge.keeps_alive else WeakDep(edge.value, "", True) for edge in node.reads]
        self.read_writes = SimpleNamespace(reads=reads)
        self.unmet_dependencies = [dep for dep, edge in zip(reads, node.reads, strict=True) if not edge.met]

    def get_outputs(self) -> list[_Buffer]:
        return self._outputs

    def get_buffer_names(self) -> list[str]:
        return [buffer.get_name() for buffer in self._outputs]


class InductorPeer:
    """For graphs of plain buffers. The sizes are numbers, which spares Inductor its symbolic arithmetic."""

    def __init__(self, graph: Graph) -> None:
        self._nodes = [_Node(at, node) for at, node in enumerate(graph.nodes)]
        self._buffers = {buffer.get_name(): buffer for node in self._nodes for buffer in node.get_outputs()}
        self._inputs = {value.name: value_bytes(value, {}) for value in graph.inputs}
        self._outputs = OrderedSet(graph.outputs)
        self._freeable: Any = None

    def prepare(self) -> int:
        """Works out sizes and users, and then the peak. Everything else needs it first."""
        lowering = SimpleNamespace(
            name=None,
            scheduler=SimpleNamespace(mutation_real_name={}),
            sizevars=SimpleNamespace(optimization_hint=lambda size, fallback: size),
            get_dep_size_hint=lambda dep: self._inputs[dep.name],
        )
        with V.set_graph_handler(lowering):
            peak, self._freeable = memory.prepare_planning_info(
                self._nodes, self._buffers, {}, OrderedSet(self._inputs), self._outputs
            )
        return int(peak)

    def curve(self) -> list[int]:
        curve: list[int] = memory.estimate_peak_memory(self._nodes, self._freeable, self._outputs)[1]
        return curve[:-1]

    def order(self, method: str) -> list[int]:
        extras = (self._freeable, self._buffers, self._outputs) if method == "lpmf" else ()
        return [node.position for node in getattr(memory, f"topological_sort_{method}")(self._nodes, *extras)]
