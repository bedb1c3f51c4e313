"""Records the FX graphs of a compile: Dynamo's, AOTAutograd's, Inductor's and torch.export's."""

import itertools
import sys
import threading
import weakref
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, get_args

from fxlens.capturing import crashes
from fxlens.capturing.patching import Call, Hook, Steps
from fxlens.capturing.recording import Recording
from fxlens.capturing.roles import inherit_roles
from fxlens.capturing.structure import Wiring, faults, fx_wiring
from fxlens.capturing.tracing import PassTrace
from fxlens.model import Graph

Phase = Literal["forward", "backward", "joint", "inference"]

_INDUCTOR = "torch._inductor.compile_fx"
_AOT = "torch._functorch._aot_autograd"
_LOG = "lazy_format_graph_code"
_AOT_PHASES: dict[str, Phase] = {"Forward graph": "forward", "Backward graph": "backward", "Joint graph": "joint"}


@dataclass
class Scope:
    """A step of a compile that is under way, and the GraphModule that it works on."""

    module: Any
    name: str
    stage: str
    phase: Phase | None
    compile_id: str | None
    trace: PassTrace | None = None
    recorded: list[Graph] = field(default_factory=list)
    """While it ran, its inner steps included."""


class _Stack(threading.local):
    def __init__(self) -> None:
        self.scopes: list[Scope] = []


class FxStages:
    def __init__(self, recording: Recording, trace_passes: bool) -> None:
        self.recording = recording
        self.trace_passes = trace_passes
        self._stack = _Stack()
        self._exports = itertools.count()
        self._copies: weakref.WeakKeyDictionary[Any, tuple[Wiring, Graph]] = weakref.WeakKeyDictionary()

    @property
    def scopes(self) -> list[Scope]:
        return self._stack.scopes

    def hooks(self) -> list[Hook]:
        training = [f"{_AOT}.graph_compile:{_LOG}", f"{_AOT}.jit_compile_runtime_wrappers:{_LOG}"]
        inference = [f"{_AOT}.graph_capture:{_LOG}", f"{_AOT}.dispatch_and_compile_graph:{_LOG}"]
        exports = ["torch.export._trace:_export", "torch.export._trace:_export_for_training"]
        exports.append("torch.export.exported_program:ExportedProgram.run_decompositions")
        return [
            Hook(["torch._dynamo.output_graph:OutputGraph.call_user_compiler"], self._backend, "Dynamo's graphs"),
            Hook(training, partial(self._aot_log, None), "AOTAutograd's forward and backward graphs"),
            Hook(inference, partial(self._aot_log, "inference"), "AOTAutograd's inference graphs"),
            Hook([f"{_INDUCTOR}:_recursive_pre_grad_passes"], partial(self._passes, "pre_grad")),
            Hook([f"{_INDUCTOR}:_recursive_joint_graph_passes"], partial(self._passes, "aot_joint")),
            Hook([f"{_INDUCTOR}:_recursive_post_grad_passes"], partial(self._passes, "post_grad"), "post-grad graphs"),
            Hook([f"{_INDUCTOR}:fx_codegen_and_compile"], self._inductor, "Inductor's graphs"),
            Hook(exports, self._export, "exported programs"),
        ]

    def add(self, graph: Graph) -> Graph:
        for scope in self.scopes:
            scope.recorded.append(graph)
        return self.recording.add(graph)

    def copy(self, scope: Scope) -> Graph:
        from fxlens.capturing.fx_graphs import fx_graph

        graph = fx_graph(scope.module, scope.name)
        graph.stage, graph.phase, graph.compile_id = scope.stage, scope.phase, scope.compile_id
        inherit_roles(graph, scope.module, self.recording)
        return graph

    def record_crash(self, error: BaseException, scope: Scope | None = None) -> None:
        """Records the graphs that `error` was raised over, unless an inner step already has."""
        blamed = []
        if not self.is_explained(error):
            for live in crashes.broken_graphs(error):
                if scope is None or not any(getattr(part, "graph", None) is live for part in scope.module.modules()):
                    blamed.append(self._record_if_changed(self._stray(live, scope)))
            if scope is not None and not blamed:
                blamed.append(self._record_if_changed(scope))
        for graph in blamed:
            self.blame(graph, error)

    def blame(self, graph: Graph, error: BaseException) -> None:
        graph.notes.append(f"The program failed on this graph with {crashes.describe(error)}")
        vars(error).setdefault("_fxlens_explained", set()).add(id(self))
        self.recording.changed()

    def is_explained(self, error: BaseException) -> bool:
        return any(id(self) in vars(cause).get("_fxlens_explained", ()) for cause in crashes.causes(error))

    def _stray(self, live: Any, scope: Scope | None) -> Scope:
        """A graph that the user's own code was working on."""
        if live in self._copies:
            earlier = self._copies[live][1]
            return Scope(live, earlier.name, earlier.stage or "", earlier.phase, earlier.compile_id)
        if scope is None:
            return Scope(live, "crashed", "", None, None)
        return Scope(live, scope.name, scope.stage, scope.phase, scope.compile_id)

    def _record(self, scope: Scope, after_pass: str | None = None) -> Graph:
        graph = self.copy(scope)
        graph.stage, graph.after_pass = scope.stage or None, after_pass
        self._copies[_fx_graph_of(scope.module)] = fx_wiring(scope.module), graph
        return self.add(graph)

    def _record_if_changed(self, scope: Scope) -> Graph:
        wiring, graph = self._copies.get(_fx_graph_of(scope.module), (None, None))
        if graph is not None and wiring == fx_wiring(scope.module):
            return graph
        return self._record(scope, "the backend" if scope.stage in ("dynamo", "aot") else None)

    def _within(self, scope: Scope) -> Steps:
        self.scopes.append(scope)
        try:
            yield
        finally:
            self.scopes.pop()

    def _begin_trace(self, scope: Scope) -> None:
        if self.trace_passes:
            scope.trace = PassTrace(fx_wiring(scope.module), self.copy(scope))

    def _end_trace(self, scope: Scope, last_pass: str) -> list[str]:
        if scope.trace is None:
            return []
        wiring = fx_wiring(scope.module)
        scope.trace.check(last_pass, wiring, partial(self.copy, scope))
        for graph in scope.trace.culprits():
            if graph is not scope.trace.start:
                self.add(graph)
                if graph is scope.trace.latest and scope.stage != "post_grad":
                    self._copies[scope.module.graph] = wiring, graph
            elif scope.stage != "dynamo":  # That one is recorded already.
                graph.stage = "before_post_grad" if scope.stage == "post_grad" else graph.stage
                self.add(graph)
        return scope.trace.notes

    def _backend(self, call: Call) -> Steps:
        output_graph, module = call.args[:2]
        scope = Scope(module, output_graph.root_tx.f_code.co_name, "dynamo", None, self.recording.compile_id())
        scope.recorded.append(self._record(scope))
        self._begin_trace(scope)
        yield from self._within(scope)
        if call.error and crashes.is_restart(call.error):
            self.recording.discard(scope.recorded)
        elif not (call.error and self.is_explained(call.error)):
            self._end_trace(scope, "the backend")
            if call.error:
                self.record_crash(call.error, scope)
            elif faults(fx_wiring(module)):
                self._record_if_changed(scope)

    def _aot_log(self, phase: Phase | None, call: Call) -> Steps:
        """AOTAutograd hands each of its graphs to a lazy formatter, whether or not anything is logged."""
        yield
        if len(call.args) > 2 and call.args[0] in _AOT_PHASES:
            title, module, aot_id = call.args[:3]
            phase = phase or _AOT_PHASES[title]
            if phase != "joint":
                self._record(Scope(module, phase, "aot", phase, self.recording.compile_id(aot_id)))

    def _passes(self, stage: str, call: Call) -> Steps:
        aot_id, phase = _aot_context()
        if stage == "post_grad" and self.scopes:
            phase = self.scopes[-1].phase
        elif stage == "aot_joint" and phase == "inference":
            stage = "aot"
        if self.scopes and self.scopes[-1].stage == stage:
            return  # A subgraph, which is recorded with the graph that holds it.
        name = phase or (self.scopes[-1].name if self.scopes else "forward")
        scope = Scope(call.args[0], name, stage, phase, self.recording.compile_id(aot_id))
        self.recording.mark_inductor(scope.compile_id)
        self._begin_trace(scope)
        yield from self._within(scope)
        if hasattr(call.result, "graph"):
            scope.module = call.result
        notes = self._end_trace(scope, f"the last {stage} passes")
        if stage == "post_grad":
            self._record(scope).notes += notes
        elif not call.error and faults(fx_wiring(scope.module)):
            self._record_if_changed(scope)
        if call.error:
            self.record_crash(call.error, scope)

    def _inductor(self, call: Call) -> Steps:
        flags = call.kwargs
        phase: Phase = "backward" if flags.get("is_backward") else "forward"
        phase = "inference" if flags.get("is_inference") else phase
        scope = Scope(call.args[0], phase, "before_post_grad", phase, self.recording.compile_id(_aot_context()[0]))
        self.recording.mark_inductor(scope.compile_id)
        yield from self._within(scope)
        if call.error:
            if scope.recorded and not self.is_explained(call.error):
                self.blame(scope.recorded[-1], call.error)
            self.record_crash(call.error, scope)
        elif not any(graph.kind == "scheduler" for graph in scope.recorded):
            self.recording.note("A compile has no scheduler graphs: Inductor may have run it in another process.")

    def _export(self, call: Call) -> Steps:
        from fxlens.capturing.fx_graphs import exported_graph

        if any(scope.stage == "export" for scope in self.scopes):
            return
        is_program = hasattr(call.args[0], "graph_signature") if call.args else False
        name = "decomposed" if is_program else type(call.args[0] if call.args else call.kwargs["mod"]).__name__
        scope = Scope(None, name, "export", None, None)
        yield from self._within(scope)
        if call.error is None:
            graph = exported_graph(call.result, name)
            graph.compile_id = f"export {next(self._exports)}"
            self.recording.discard(scope.recorded)  # The steps on the way are export's own business.
            self.add(graph)
        elif not self.is_explained(call.error):
            self.recording.note(f"Exporting {name} failed with {crashes.describe(call.error)}")


def _fx_graph_of(live: Any) -> Any:
    return getattr(live, "graph", live)


def _aot_context() -> tuple[int | None, Any]:
    """The id and the phase of the graph that AOTAutograd is having compiled."""
    logging_utils = sys.modules.get(f"{_AOT}.logging_utils")
    names = logging_utils.get_aot_compilation_context()[0] if logging_utils else []
    number, _, phase = names[0].partition("_") if names else ("", "", "")
    return (int(number) if number.isdigit() else None), (phase if phase in get_args(Phase) else None)
