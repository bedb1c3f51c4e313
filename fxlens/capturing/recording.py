"""The graphs of one capture, and which compile each belongs to."""

import itertools
import sys
from collections.abc import Callable

from fxlens.capturing.crashes import describe
from fxlens.capturing.environment import declare_process, workspace_settings
from fxlens.model import Bundle, Graph
from fxlens.saved import with_saved_storage


class Recording:
    def __init__(self, name: str, on_change: Callable[[], None]) -> None:
        self.name = name
        self.graphs: list[Graph] = []
        self.notes: list[str] = []
        self.changed = on_change
        self._workspace_at_start = workspace_settings()
        self._compiles: dict[str, list[Graph]] = {}
        self._latest_runs: dict[str, str] = {}
        self._aot_compiles: dict[int, str] = {}
        self._aot_counts: dict[str, int] = {}
        self._inductor_compiles: set[str | None] = set()

    def bundle(self) -> Bundle:
        graphs = list(self.graphs)
        try:
            graphs = with_saved_storage(graphs)
        except Exception as fault:  # It only refines the graphs, and must not cost the user the file.
            self.note(f"Which saved tensors share storage is unknown, because capture failed with {describe(fault)}")
        return Bundle(graphs, self.name, list(self.notes))

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def add(self, graph: Graph) -> Graph:
        declare_process(graph.declarations, self._workspace_at_start)
        graph.rank = graph.declarations.rank
        graph.from_inductor |= graph.compile_id in self._inductor_compiles
        if graph.compile_id is not None:
            stages = self._compiles.setdefault(graph.compile_id, [])
            for earlier in stages:
                graph.declarations.ops.update(earlier.declarations.ops)
            stages.append(graph)
        self.graphs.append(graph)
        self.changed()
        return graph

    def discard(self, graphs: list[Graph]) -> None:
        unwanted = set(map(id, graphs))
        self.graphs = [graph for graph in self.graphs if id(graph) not in unwanted]
        for compile_id in {graph.compile_id for graph in graphs if graph.compile_id}:
            self._compiles[compile_id] = [graph for graph in self._compiles[compile_id] if id(graph) not in unwanted]
            if not self._compiles[compile_id]:
                self._aot_counts.pop(compile_id, None)

    def find(self, compile_id: str | None, stage: str, phase: str | None = None) -> Graph | None:
        stages = self._compiles.get(compile_id or "", [])
        return next((g for g in stages if (g.stage, g.phase, g.after_pass) == (stage, phase, None)), None)

    def mark_inductor(self, compile_id: str | None) -> None:
        if compile_id is not None:
            self._inductor_compiles.add(compile_id)
            for graph in self._compiles.get(compile_id, []):
                graph.from_inductor = True

    def begin_compile(self) -> str | None:
        """A new id. Dynamo counts from 0/0 again after `torch.compiler.reset()`, so a repeat is `run 2: 0/0`."""
        if (dynamo_id := _dynamo_id()) is None:
            return None
        names = (dynamo_id if run == 1 else f"run {run}: {dynamo_id}" for run in itertools.count(1))
        self._latest_runs[dynamo_id] = next(name for name in names if not self._compiles.get(name))
        return self._latest_runs[dynamo_id]

    def compile_id(self, aot_id: int | None = None) -> str | None:
        """Dynamo's id. Where it hands AOTAutograd several parts, as under DDP, each later part gets its own."""
        if dynamo_id := _dynamo_id():
            dynamo_id = self._latest_runs.get(dynamo_id, dynamo_id)
        if aot_id is None:
            return dynamo_id
        if aot_id not in self._aot_compiles:
            name = dynamo_id or f"aot {aot_id}"
            count = self._aot_counts[name] = self._aot_counts.get(name, 0) + 1
            self._aot_compiles[aot_id] = name if count == 1 else f"{name} part {count}"
        return self._aot_compiles[aot_id]


def _dynamo_id() -> str | None:
    current = sys.modules["torch._guards"].CompileContext.current_compile_id()
    return None if current is None else str(current)
