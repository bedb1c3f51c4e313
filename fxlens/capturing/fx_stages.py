"""Records the FX graphs of a compile: Dynamo's, AOTAutograd's, Inductor's and torch.export's."""

import itertools
import sys
from functools import partial
from typing import Any, get_args

from fxlens.capturing import crashes
from fxlens.capturing.fx_passes import input_names
from fxlens.capturing.partitioners import Partitioners
from fxlens.capturing.patching import Call, Hook, Steps
from fxlens.capturing.recompiles import Recompiles
from fxlens.capturing.scopes import Scope, Scopes
from fxlens.capturing.structure import faults, fx_details, fx_wiring
from fxlens.capturing.tracing import PassTrace, writes_differ
from fxlens.model.graph import Phase
from fxlens.model.notes import Note, NoteKind

_INDUCTOR = "torch._inductor.compile_fx"
_AOT = "torch._functorch._aot_autograd"
_LOG = "lazy_format_graph_code"
_AOT_PHASES: dict[str, Phase] = {"Forward graph": "forward", "Backward graph": "backward", "Joint graph": "joint"}


class FxStages:
    def __init__(self, scopes: Scopes, trace_passes: bool) -> None:
        self._scopes = scopes
        self._recording = scopes.recording
        self._trace_passes = trace_passes
        self._exports = itertools.count()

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
            *Partitioners(self._scopes).hooks(),
            *Recompiles(self._recording).hooks(),
        ]

    def _begin_trace(self, scope: Scope) -> None:
        if self._trace_passes:
            scope.trace = PassTrace(fx_wiring(scope.module), self._scopes.copy(scope), fx_details(scope.module))

    def _end_trace(self, scope: Scope, last_pass: str, by_user: bool = False) -> list[Note]:
        if scope.trace is None:
            return []
        wiring = fx_wiring(scope.module)
        scope.trace.check(last_pass, wiring, partial(self._scopes.copy, scope), fx_details(scope.module), by_user)
        for graph in scope.trace.culprits():
            if graph is not scope.trace.start:
                self._scopes.add(graph)
                if graph is scope.trace.latest and scope.stage != "post_grad":
                    self._scopes.remember(scope, wiring, graph)
            elif scope.stage != "dynamo":  # That one is recorded already.
                graph.stage = "before_post_grad" if scope.stage == "post_grad" else graph.stage
                self._scopes.add(graph)
        return scope.trace.notes

    def _backend(self, call: Call) -> Steps:
        output_graph, module = call.args[:2]
        scope = Scope(module, output_graph.root_tx.f_code.co_name, "dynamo", None, self._recording.begin_compile())
        scope.recorded.append(self._scopes.record(scope))
        self._begin_trace(scope)
        yield from self._scopes.within(scope)
        if call.error and crashes.is_restart(call.error):
            self._recording.discard(scope.recorded)
        elif not (call.error and self._scopes.is_explained(call.error)):
            is_users = not scope.recorded[0].from_inductor
            if is_users and _is_rewrite(call.result, module):
                scope.module = call.result
            self._end_trace(scope, "the backend", is_users)
            if call.error:
                self._scopes.record_crash(call.error, scope)
            elif faults(fx_wiring(module)):
                self._scopes.record_if_changed(scope)
            elif is_users and not self._trace_passes and writes_differ(scope.recorded[0], self._scopes.copy(scope)):
                self._scopes.record(scope, "the backend")

    def _aot_log(self, phase: Phase | None, call: Call) -> Steps:
        """Records AOTAutograd's graphs, which it hands to a lazy formatter whether or not anything is logged."""
        yield
        if len(call.args) > 2 and call.args[0] in _AOT_PHASES:
            title, module, aot_id = call.args[:3]
            phase = phase or _AOT_PHASES[title]
            if phase != "joint":
                self._scopes.record(Scope(module, phase, "aot", phase, self._recording.compile_id(aot_id)))

    def _passes(self, stage: str, call: Call) -> Steps:
        aot_id, phase = aot_context()
        outer = self._scopes.innermost
        if stage == "post_grad" and outer:
            phase = outer.phase
        elif stage == "aot_joint" and phase == "inference":
            stage = "aot"
        if outer and outer.stage == stage:
            return  # A subgraph, which is recorded with the graph that holds it.
        if outer and outer.stage == "dynamo" and outer.module is call.args[0]:
            self._end_trace(outer, "the backend", by_user=True)  # From here on, the edits are Inductor's.
            outer.trace = None
        name = phase or (outer.name if outer else "forward")
        scope = Scope(call.args[0], name, stage, phase, self._recording.compile_id(aot_id))
        self._recording.mark_inductor(scope.compile_id)
        self._begin_trace(scope)
        yield from self._scopes.within(scope)
        if call.error and self._scopes.is_explained(call.error):
            return  # A partitioner refused, and has left the graph half rewritten.
        if hasattr(call.result, "graph"):
            scope.module = call.result
        notes = self._end_trace(scope, f"the last {stage} passes")
        if stage == "post_grad":
            self._scopes.record(scope).notes += notes
        elif not call.error and faults(fx_wiring(scope.module)):
            self._scopes.record_if_changed(scope)
        if call.error:
            self._scopes.record_crash(call.error, scope)

    def _inductor(self, call: Call) -> Steps:
        flags = call.kwargs
        phase: Phase = "backward" if flags.get("is_backward") else "forward"
        phase = "inference" if flags.get("is_inference") else phase
        scope = Scope(call.args[0], phase, "before_post_grad", phase, self._recording.compile_id(aot_context()[0]))
        self._recording.mark_inductor(scope.compile_id)
        yield from self._scopes.within(scope)
        if call.error:
            if scope.recorded and not self._scopes.is_explained(call.error):
                self._scopes.blame(scope.recorded[-1], call.error)
            self._scopes.record_crash(call.error, scope)
        elif not any(graph.kind == "scheduler" for graph in scope.recorded):
            wording = "A compile has no scheduler graphs: Inductor may have run it in another process."
            self._recording.note(Note.of(NoteKind.NOT_RECORDED, wording))

    def _export(self, call: Call) -> Steps:
        from fxlens.capturing.fx_graphs import exported_graph

        if any(scope.stage == "export" for scope in self._scopes.open):
            return
        is_program = hasattr(call.args[0], "graph_signature") if call.args else False
        name = "decomposed" if is_program else type(call.args[0] if call.args else call.kwargs["mod"]).__name__
        scope = Scope(None, name, "export", None, None)
        yield from self._scopes.within(scope)
        if call.error is None:
            graph = exported_graph(call.result, name)
            graph.compile_id = f"export {next(self._exports)}"
            self._recording.discard(scope.recorded)  # The steps on the way are export's own business.
            self._scopes.add(graph)
        elif not self._scopes.is_explained(call.error):
            self._recording.note(crashes.note_on(call.error, f"Exporting {name} failed"))


def aot_context() -> tuple[int | None, Any]:
    """Returns the id and the phase of the graph that AOTAutograd is having compiled."""
    logging_utils = sys.modules.get(f"{_AOT}.logging_utils")
    names = logging_utils.get_aot_compilation_context()[0] if logging_utils else []
    number, _, phase = names[0].partition("_") if names else ("", "", "")
    return (int(number) if number.isdigit() else None), (phase if phase in get_args(Phase) else None)


def _is_rewrite(result: Any, module: Any) -> bool:
    """Whether a backend has returned a GraphModule that takes the inputs of the one it was given."""
    return isinstance(result, sys.modules["torch.fx"].GraphModule) and input_names(result) == input_names(module)
