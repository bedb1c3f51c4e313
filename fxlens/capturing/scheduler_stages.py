"""Records Inductor's scheduler graphs before and after fusion, and the wrapper that it generates from them."""

import sys
import threading
from dataclasses import dataclass
from functools import partial
from typing import Any

from fxlens.capturing.patching import Call, Hook, Steps
from fxlens.capturing.scopes import Scope, Scopes
from fxlens.capturing.structure import scheduler_wiring
from fxlens.capturing.tracing import PassTrace, pass_label
from fxlens.errors import Unreadable
from fxlens.model import Graph
from fxlens.model.notes import Note, NoteKind
from fxlens.model.walks import with_subgraphs

_SCHEDULER = "torch._inductor.scheduler:Scheduler"


@dataclass
class _Scheduling:
    """The state of one Inductor scheduler while it runs."""

    scheduler: Any
    lowering: Any
    scope: Scope
    pre_fusion: Graph | None = None
    trace: PassTrace | None = None
    rounds: int = 0
    fusing: bool = False


class SchedulerStages(threading.local):
    def __init__(self, scopes: Scopes, trace_passes: bool) -> None:
        self._scopes = scopes
        self._trace_passes = trace_passes
        self._run: _Scheduling | None = None

    def hooks(self) -> list[Hook]:
        hooks = [
            Hook([f"{_SCHEDULER}.__init__"], self._scheduling, "scheduler graphs after fusion"),
            Hook([f"{_SCHEDULER}.create_foreach_nodes"], self._before_fusion, "scheduler graphs before fusion"),
            Hook([f"{_SCHEDULER}.fuse_nodes"], self._fusion),
            Hook(["torch._inductor.graph:GraphLowering.codegen"], self._codegen, "the generated wrapper"),
        ]
        if self._trace_passes:
            hooks.append(Hook([f"{_SCHEDULER}.fuse_nodes_once"], self._round, "the graph after each fusion round"))
            hooks.append(Hook([f"{_SCHEDULER}.merge_loops"], self._after_fusion))
        return hooks

    def _scope_of(self, lowering: Any) -> Scope | None:
        """Returns a lowering's scope, or None for a graph that Inductor made for itself, as when it benchmarks."""
        scope = self._scopes.innermost
        return scope if scope and scope.module is lowering.module else None

    def _scheduling(self, call: Call) -> Steps:
        lowering = sys.modules["torch._inductor.virtualized"].V.graph
        scope = self._scope_of(lowering)
        run = None if scope is None else _Scheduling(call.args[0], lowering, scope)
        outer, self._run = self._run, run
        yield
        self._run = outer
        if run is None:
            if call.error is None and hasattr(lowering, "parent"):
                self._attach_body(call.args[0].nodes, lowering, "post_fusion")
        elif run.pre_fusion is not None:
            self._finish(run, call.error)
        elif call.error is None or hasattr(run.scheduler, "mutation_renames"):  # Its nodes have their edges.
            self._scopes.add(self._copy(run, run.scheduler.nodes, "pre_fusion" if call.error else "post_fusion"))

    def _finish(self, run: _Scheduling, error: BaseException | None) -> None:
        nodes = run.scheduler.nodes
        if run.fusing:  # Fusion crashed, so the list is still the one from before it.
            nodes = list(dict.fromkeys(run.scheduler.name_to_fused_node[node.get_first_name()] for node in nodes))
        self._check(run, nodes, f"fusion round {run.rounds}" if run.fusing else "the passes after fusion")
        graph = self._copy(run, nodes, "post_fusion")
        if run.trace:
            graph.notes += run.trace.notes
            for culprit in run.trace.culprits():
                if culprit is not run.pre_fusion:
                    self._scopes.add(culprit)
        self._scopes.add(graph)
        if error:
            self._scopes.blame(graph, error)

    def _attach_body(self, nodes: list[Any], lowering: Any, stage: str) -> None:
        """Attaches a higher-order op's body, which is scheduled while the code for its outer graph is generated."""
        from fxlens.capturing.scheduler_graphs import scheduler_graph

        if self._latest_post_fusion() and (outer := self._latest(stage)):
            callers = {path[-1]: body for path, body in with_subgraphs(outer) if path}
            holder = callers.get(lowering.parent.name, outer)
            holder.subgraphs[lowering.name] = scheduler_graph(nodes, lowering, lowering.name)

    def _latest_post_fusion(self) -> Graph | None:
        recorded = scope.recorded if (scope := self._scopes.innermost) else []
        return recorded[-1] if recorded and recorded[-1].stage == "post_fusion" else None

    def _copy(self, run: _Scheduling, nodes: list[Any], stage: str) -> Graph:
        from fxlens.capturing.scheduler_graphs import scheduler_graph

        graph = scheduler_graph(nodes, run.lowering, run.scope.name)
        graph.stage, graph.phase, graph.compile_id = stage, run.scope.phase, run.scope.compile_id
        return graph

    def _check(self, run: _Scheduling, nodes: list[Any], pass_name: str) -> None:
        if run.trace:
            run.trace.check(pass_name, scheduler_wiring(nodes), partial(self._copy, run, nodes, "post_fusion"))

    def _before_fusion(self, call: Call) -> Steps:
        if run := self._run:
            run.pre_fusion = self._scopes.add(self._copy(run, run.scheduler.nodes, "pre_fusion"))
            if self._trace_passes:
                run.trace = PassTrace(scheduler_wiring(run.scheduler.nodes), run.pre_fusion)
        elif hasattr(lowering := sys.modules["torch._inductor.virtualized"].V.graph, "parent"):
            self._attach_body(call.args[0].nodes, lowering, "pre_fusion")
        yield

    def _fusion(self, call: Call) -> Steps:
        if run := self._run:
            self._check(run, run.scheduler.nodes, _custom_pass("_pre_fusion_custom_pass") or "create_foreach_nodes")
            run.fusing = True
            yield
            run.fusing = call.error is not None

    def _round(self, call: Call) -> Steps:
        if run := self._run:
            run.rounds += 1
            yield
            if call.error is None:  # PyTorch 2.4 fuses in place and returns nothing.
                self._check(run, call.result or run.scheduler.nodes, f"fusion round {run.rounds}")

    def _after_fusion(self, call: Call) -> Steps:
        if run := self._run:
            self._check(run, run.scheduler.nodes, _custom_pass("_post_fusion_custom_pass") or "the end of fusion")
        yield

    def _share_before_fusion(self, fused: Graph) -> None:
        """Copies the storages of a region's results, which only the code shows, to the graph before fusion."""
        shared = {value.name: value.storage for node in fused.nodes for value in node.outputs if value.storage}
        if shared and (unfused := self._latest("pre_fusion")):
            for value in (value for node in unfused.nodes for value in node.outputs):
                value.storage = shared.get(value.name)

    def _latest(self, stage: str) -> Graph | None:
        recorded = scope.recorded if (scope := self._scopes.innermost) else []
        return next((graph for graph in reversed(recorded) if graph.stage == stage), None)

    def _codegen(self, call: Call) -> Steps:
        from fxlens.readers.inductor.annotating import set_wrapper
        from fxlens.readers.inductor.wrapper import read_bodies, with_wrapper

        yield
        graph = self._latest_post_fusion()
        if call.error or graph is None or self._scope_of(call.args[0]) is None:
            return
        code = getattr(call.result[0], "value", call.result[0])
        if call.args[0].cpp_wrapper or not isinstance(code, str):
            wording = "The generated wrapper is not Python source, so its allocations are not recorded."
            graph.notes.append(Note.of(NoteKind.NOT_RECORDED, wording))
            return
        try:
            wrapped = with_wrapper(graph, code, "the generated wrapper")
            graph.inputs, graph.dims = wrapped.inputs, wrapped.dims
            set_wrapper(graph, wrapped.wrapper, read_bodies(code, "the generated wrapper", wrapped.wrapper))
            self._share_before_fusion(graph)
        except Unreadable as error:
            wording = "The allocations of the generated code are not recorded{detail}"
            graph.notes.append(Note.of(NoteKind.NOT_RECORDED, wording, detail=str(error)))
        self._scopes.recording.changed()


def _custom_pass(setting: str) -> str | None:
    function = getattr(sys.modules["torch._inductor.config"], setting, None)
    return function and pass_label(setting, function)
