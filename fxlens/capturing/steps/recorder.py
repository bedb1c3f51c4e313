"""When a run's record begins and ends. Nothing here imports torch: the program may have to set variables first."""

import os
import sys
import threading
import traceback
import weakref
from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING

from msgspec.structs import replace

from fxlens import limits
from fxlens.capturing.crashes import note_on
from fxlens.capturing.environment import declare_process, has_process_group, world_size
from fxlens.capturing.fx_stages import aot_context
from fxlens.capturing.output import Writer, say
from fxlens.capturing.patching import Call, Hook, Steps
from fxlens.capturing.recording import Recording
from fxlens.capturing.steps.assembly import assemble
from fxlens.capturing.steps.events import Declared, Event, Faked, Noted, RequestFailed, Swapped
from fxlens.capturing.steps.rescue import Rescue
from fxlens.model import Graph, Note, NoteKind
from fxlens.wording import counted

if TYPE_CHECKING:
    from fxlens.capturing.fake.process import FakeProcess
    from fxlens.capturing.steps.tracking import Tracking

_WATCHED = (
    "torch._inductor.output_code",
    "torch._functorch._aot_autograd.runtime_wrappers",
    "torch.distributed.device_mesh",
)


class StepRecorder:
    def __init__(
        self,
        steps: int,
        recording: Recording,
        writer: Callable[[], Writer],
        on_fault: Callable[[Exception], None],
        fake: "FakeProcess | None" = None,
    ) -> None:
        if type(steps) is not int or steps < 1:
            raise ValueError(f"steps must be a whole number above 0, not {steps!r}.")
        self._steps = steps
        self._limit = limits.RECORDED_NODES.value
        self._recording = recording
        self._writer = writer
        self._on_fault = on_fault
        self._events: list[Event] = []
        self._tracking: Tracking | None = None
        self._has_run = "torch" in sys.modules
        self._is_over = False
        self._rescue: Rescue | None = None
        self._declared: Declared | None = None
        self._had_group = False
        self._saved_steps = 0
        self._finished: list[Graph] = []
        self._lock = threading.RLock()
        self._fake = fake
        if fake is not None:
            self._events.append(Faked())
            fake.on_swap = lambda swap: None if self._is_over else self._events.append(Swapped(swap))
        _RECORDERS.add(self)

    def hooks(self) -> list[Hook]:
        return [
            Hook(["torch._inductor.compile_fx:fx_codegen_and_compile"], self._inductor),
            Hook(["torch._dynamo.output_graph:OutputGraph.call_user_compiler"], self._backend),
        ]

    def imports(self) -> dict[str, Callable[[ModuleType], None]]:
        return {"torch": self._begin, **dict.fromkeys(_WATCHED, self._imported)} | (
            self._fake.imports() if self._fake else {}
        )

    def _graphs(self) -> list[Graph]:
        """Returns the run as far as it has got, if it has begun."""
        with self._lock:
            if self._tracking is None or not self._events:
                return self._finished
            try:
                return [assemble(list(self._events), self._recording.name, self._recording.graphs)]
            except Exception as fault:  # It must not cost the user the compiled graphs.
                self._on_fault(fault)
                return []

    def among(self, graphs: list[Graph]) -> list[Graph]:
        """Returns the graphs with the runs last. Of several processes, those that ran no model are left out."""
        runs = [*self._graphs(), *(graph for graph in graphs if graph.run)]
        return [*(graph for graph in graphs if not graph.run), *(list(filter(_ran_a_model, runs)) or runs[:1])]

    def summary(self, graphs: list[Graph]) -> list[str]:
        sizes = [len(graph.nodes) for graph in self.among(graphs) if graph.run and graph.run.source == "steps"]
        runs = "a run" if len(sizes) == 1 else f"{len(sizes)} runs"
        return [f"{runs} of {counted(sum(sizes), 'node')}"] if sizes else []

    def follows_new_process(self) -> bool:
        """Whether the process that is being spawned may train, as those of `torch.multiprocessing.spawn` do."""
        callers = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(None))
        is_open = not self._is_over and self._fake is None
        return is_open and not any(name.startswith("torch.utils.data.") for name in callers)

    def close_in_child(self) -> None:
        if self._end():
            self._save()

    def crashed(self, error: BaseException) -> None:
        if self._tracking is not None and not any(type(event) is RequestFailed for event in self._events):
            self._tracking.tracker.guarded(self._tracking.tracker.watcher.failed, error)  # It may be from no op.
        if self._fake is not None and not self._is_over:
            say(note := self._fake.note_on_stop(error))
            self._events.append(Noted(note.facts))
        elif not self._is_over:
            # With this note, the peak is a lower bound.
            self._events.append(Noted(note_on(error, "The program stopped", NoteKind.STOPPED).facts))
        self._end()

    def close(self) -> None:
        """Ends the record. The session writes the file next, and then calls `saved`."""
        self._end()
        if self._tracking is not None:
            self._tracking.departure.close()

    def saved(self) -> None:
        if self._rescue is not None:
            self._rescue.dismiss()

    def node_starts(self) -> None:
        if self._rescue is not None:
            self._rescue.send()

    def new_op(self) -> None:
        """Declares the process anew, since the program may have destroyed its process group by the end."""
        assert self._tracking is not None
        declarations = replace(self._tracking.tracker.declarations)
        declarations.ops = dict(declarations.ops)
        declare_process(declarations, {})
        declared, has_group = Declared(declarations, world_size()), has_process_group()
        if declared != self._declared and (has_group or not self._had_group):
            self._declared, self._had_group = declared, has_group
            self._events.append(declared)

    def cut_off(self, fault: Exception | None) -> None:
        if fault is None:
            wording = f"The record ends after {{count}} nodes, which is the limit ({limits.RECORDED_NODES.variable})."
            note = Note.of(NoteKind.CUT_OFF, wording, count=self._limit)
            say(note)
        else:
            note = Note.of(NoteKind.CUT_OFF, "The record ends early, because capture failed.")
            self._on_fault(fault)
        self._events.append(Noted(note.facts))
        if self._end() and self._tracking is not None:
            if self._fake is not None:
                self._fake.stop(1)
            self._save()
            self._tracking.departure.leave()

    def _begin(self, torch: ModuleType) -> None:
        from fxlens.capturing.steps.tracking import Tracking

        if self._fake is not None:
            try:
                self._fake.begin()
            except Exception as fault:
                self._fake.refuse(fault)
        self._rescue = Rescue(self._events, self._writer().path)
        self._tracking = Tracking(self._events, self._limit, self, self._stepped, self._fake is not None)
        self._tracking.start(self._has_run)

    def _imported(self, module: ModuleType) -> None:
        if self._tracking is not None:
            self._tracking.imported(module)

    def _stepped(self, complete: int) -> None:
        if complete >= self._steps and self._end():
            if self._fake is not None:
                say(f"recorded {counted(complete, 'step')} on fake tensors; the program is stopped.")
                self._fake.stop(0)
            say(f"recorded {counted(complete, 'step')}; the program goes on unrecorded.")
            self._save()
        elif complete > self._saved_steps and not self._is_over:
            self._saved_steps = complete
            self._writer().write_soon()  # A container may be killed as a whole, with the process that would rescue it.
        if self._is_over and self._tracking is not None:
            self._tracking.departure.leave()

    def _end(self) -> bool:
        """Ends the record. Returns False if it had ended before, or never began."""
        if self._is_over or self._tracking is None:
            return False
        self._is_over = True
        try:
            try:
                self._tracking.complete()
                self.new_op()
            finally:
                self._tracking.stop()
        except Exception as fault:
            self._on_fault(fault)
        self.node_starts()
        with self._lock:
            self._finished = self._graphs()
            self._events.clear()
        return True

    def _save(self) -> None:
        self._writer().write()
        self.saved()

    def _forked(self) -> None:
        """Stops recording in a forked child, such as a DataLoader's worker, which is not part of the run."""
        self._is_over, self._finished, self._lock = True, [], threading.RLock()
        self._events.clear()
        if self._rescue is not None:
            self._rescue.let_go()
        if self._tracking is not None:
            self._tracking.stop()
            self._tracking.departure.leave()

    def _inductor(self, call: Call) -> Steps:
        compile_id = self._recording.compile_id(aot_context()[0])
        yield
        if call.error is None and self._tracking is not None and not self._is_over:
            self._tracking.compiled.inductor_compiled(call.result, compile_id)

    def _backend(self, call: Call) -> Steps:
        yield
        compile_id = self._recording.compile_id()
        dynamo = self._recording.find(compile_id, "dynamo")
        if call.error is None and self._tracking and not self._is_over and not (dynamo and dynamo.from_inductor):
            call.result = self._tracking.compiled.backend_compiled(call.result, compile_id)


def _ran_a_model(graph: Graph) -> bool:
    run = graph.run
    is_steps = run is not None and run.source == "steps"
    return not is_steps or bool(run and (run.module_calls or any(span.phase == "backward" for span in run.spans)))


def _after_fork() -> None:
    for recorder in _RECORDERS:
        recorder._forked()


_RECORDERS: weakref.WeakSet[StepRecorder] = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
