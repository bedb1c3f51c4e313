"""The graphs of one capture, and which compile each belongs to."""

import itertools
import os
import sys
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from fxlens.capturing.crashes import note_on
from fxlens.capturing.environment import declare_process, workspace_settings
from fxlens.capturing.structure import graph_of
from fxlens.model import Bundle, Graph, Node
from fxlens.model.identifying import TANGENT, with_identity
from fxlens.model.notes import Note, NoteKind
from fxlens.model.recompiles import CompileEvent, events_by_graph
from fxlens.model.saved_tensors import with_saved_storage


class Recording:
    def __init__(self, name: str, on_change: Callable[[], None]) -> None:
        self.name = name
        self.graphs: list[Graph] = []
        self.notes: list[Note] = []
        self.changed = on_change
        self._events: dict[int, list[CompileEvent]] = {}
        """The recompiles and graph breaks by pid, since a fork must not write what its parent recorded."""
        self._workspace_at_start = workspace_settings()
        self._compiles: dict[str, list[Graph]] = {}
        self._latest_runs: dict[str, str] = {}
        self._aot_compiles: dict[int, str] = {}
        self._aot_counts: dict[str, int] = {}
        self._wholes: dict[str | None, str] = {}
        """For each part of a compile, the id of the whole."""
        self._inductor_compiles: set[str | None] = set()

    def bundle(self) -> Bundle:
        graphs = list(self.graphs)
        compiled = [at for at, graph in enumerate(graphs) if graph.run is None]
        events = list(self._events.get(os.getpid(), []))
        for number, held in events_by_graph([graphs[at].compile_id for at in compiled], events).items():
            graph = graphs[compiled[number]]
            graphs[compiled[number]] = replace(graph, compile_events=[*graph.compile_events, *held])
        try:
            graphs = with_saved_storage(with_identity(graphs))
        except Exception as fault:  # It only refines the graphs, and must not cost the user the file.
            lead = "Which saved tensors share storage is unknown, because capture failed"
            self.note(note_on(fault, lead, NoteKind.CAPTURE_FAILED))
        return Bundle(graphs, self.name, list(self.notes))

    def note(self, note: Note) -> None:
        if note not in self.notes:
            self.notes.append(note)

    def add_event(self, event: CompileEvent) -> None:
        self._events.setdefault(os.getpid(), []).append(event)

    def add(self, graph: Graph) -> Graph:
        declare_process(graph.declarations, self._workspace_at_start)
        graph.origin, graph.rank = self.name, graph.declarations.rank
        graph.function = graph.name if graph.stage == "dynamo" else self._function(graph.compile_id)
        graph.from_inductor |= graph.compile_id in self._inductor_compiles
        if graph.compile_id is not None:
            stages = self._compiles.setdefault(graph.compile_id, [])
            for earlier in stages:
                graph.declarations.ops.update(earlier.declarations.ops)
            stages.append(graph)
        self.graphs.append(graph)
        self.changed()
        return graph

    def _function(self, compile_id: str | None) -> str | None:
        dynamo = self.find(self._wholes.get(compile_id, compile_id), "dynamo")
        return dynamo.function if dynamo else None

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
        """Returns a new id.

        Dynamo counts from 0/0 again after `torch.compiler.reset()`, so a repeat is `run 2: 0/0`.
        """
        if (dynamo_id := _dynamo_id()) is None:
            return None
        names = (dynamo_id if run == 1 else f"run {run}: {dynamo_id}" for run in itertools.count(1))
        self._latest_runs[dynamo_id] = next(name for name in names if not self._compiles.get(name))
        return self._latest_runs[dynamo_id]

    def compile_id(self, aot_id: int | None = None) -> str | None:
        """Returns Dynamo's id. Where it hands AOTAutograd several parts, as under DDP, each later part gets its own."""
        if dynamo_id := _dynamo_id():
            dynamo_id = self._latest_runs.get(dynamo_id, dynamo_id)
        if aot_id is None:
            return dynamo_id
        if aot_id not in self._aot_compiles:
            name = dynamo_id or f"aot {aot_id}"
            count = self._aot_counts[name] = self._aot_counts.get(name, 0) + 1
            self._aot_compiles[aot_id] = name if count == 1 else f"{name} part {count}"
            self._wholes[self._aot_compiles[aot_id]] = name
        return self._aot_compiles[aot_id]


def _dynamo_id() -> str | None:
    current = sys.modules["torch._guards"].CompileContext.current_compile_id()
    return None if current is None else str(current)


def inherit_roles(graph: Graph, live: Any, recording: Recording) -> None:
    inputs = _inputs(graph)
    if graph.phase == "backward":
        _from_forward(graph, recording.find(graph.compile_id, "aot", "forward"))
    elif graph.phase and (dynamo := recording.find(graph.compile_id, "dynamo")):
        originals = _inputs(dynamo)
        placeholders = [node for node in graph_of(live).nodes if node.op == "placeholder"]
        for node, placeholder in zip(inputs, placeholders, strict=True):
            described = placeholder.meta.get("desc")
            at = described.idx if type(described).__name__ == "PlainAOTInput" else len(originals)
            # A backend may have split the graph, or rearranged its inputs, before it called AOTAutograd.
            if at < len(originals) <= len(inputs) and originals[at].outputs[0].shape == node.outputs[0].shape:
                node.role, node.module = originals[at].role, originals[at].module
    for node in inputs:
        if graph.phase in ("backward", "joint") and TANGENT.fullmatch(node.name):
            node.role = "tangent"


def _inputs(graph: Graph) -> list[Node]:
    return [node for node in graph.nodes if node.op == "placeholder"]


def _from_forward(backward: Graph, forward: Graph | None) -> None:
    """Gives saved tensors their roles. A saved view of a weight takes the weight's role and storage."""
    if forward is None:
        return
    producers = {node.name: node for node in forward.nodes if node.outputs}
    renamed = {}
    for node in _inputs(backward):
        if producer := producers.get(node.name):
            owner = producers.get(producer.outputs[0].storage or "", producer)
            node.module, node.source = node.module or producer.module or owner.module, node.source or producer.source
            node.role = owner.role if owner.op in ("placeholder", "get_attr") else "saved"
            if owner.op == "placeholder" and node.outputs[0].storage:
                renamed[node.outputs[0].storage] = owner.name
    for node in backward.nodes:
        for value in node.outputs:
            for part in (value, *value.items):
                part.storage = renamed.get(part.storage or "", part.storage)
