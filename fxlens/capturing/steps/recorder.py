"""When a run's record begins and ends. Nothing here imports torch: the program may have to set variables first."""

import os
import sys
import threading
from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING

from fxlens import limits
from fxlens.capturing.environment import declare_process, world_size
from fxlens.capturing.fx_stages import aot_context
from fxlens.capturing.output import Writer, say
from fxlens.capturing.patching import Call, Hook, Steps
from fxlens.capturing.recording import Recording
from fxlens.capturing.steps.assembly import assemble
from fxlens.capturing.steps.events import Declared, Event, Noted
from fxlens.model import Graph, Note, NoteKind
from fxlens.wording import counted

if TYPE_CHECKING:
    from fxlens.capturing.steps.tracking import Tracking

_WATCHED = (
    "torch._inductor.output_code",
    "torch._functorch._aot_autograd.runtime_wrappers",
    "torch.distributed.device_mesh",
)


class StepRecorder:
    def __init__(self, steps: int, recording: Recording, writer: Writer, on_fault: Callable[[Exception], None]) -> None:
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
        self._finished: list[Graph] = []
        self._lock = threading.RLock()
        os.register_at_fork(after_in_child=self._forked)

    def hooks(self) -> list[Hook]:
        return [
            Hook(["torch._inductor.compile_fx:fx_codegen_and_compile"], self._inductor),
            Hook(["torch._dynamo.output_graph:OutputGraph.call_user_compiler"], self._backend),
        ]

    def imports(self) -> dict[str, Callable[[ModuleType], None]]:
        return {"torch": self._begin, **dict.fromkeys(_WATCHED, self._imported)}

    def graphs(self) -> list[Graph]:
        """Returns the run as far as it has got, if it has begun."""
        with self._lock:
            if not self._events:
                return self._finished
            return [assemble([*self._events, *self._closing_events()], self._recording.name, self._recording.graphs)]

    def summary(self) -> list[str]:
        return [f"a run of {counted(len(run.nodes), 'node')}" for run in self._finished]

    def crashed(self, error: BaseException) -> None:
        self._end()

    def close(self) -> None:
        self._end()
        if self._tracking is not None:
            self._tracking.leave_dispatcher()
            self._tracking.steps.close()

    def _begin(self, torch: ModuleType) -> None:
        from fxlens.capturing.steps.tracking import Tracking

        self._tracking = Tracking(self._events, self._limit, self._stepped, self._cut_off)
        self._tracking.start(self._has_run)

    def _imported(self, module: ModuleType) -> None:
        if self._tracking is not None:
            self._tracking.imported(module)

    def _stepped(self, complete: int) -> None:
        if complete >= self._steps and not self._is_over:
            self._end()
            say(f"recorded {counted(complete, 'step')}; the program goes on unrecorded.")
            self._writer.write()
        if self._is_over and self._tracking is not None:
            self._tracking.leave_dispatcher()

    def _cut_off(self, fault: Exception | None) -> None:
        if fault is None:
            wording = f"The record ends after {{count}} nodes, which is the limit ({limits.RECORDED_NODES.variable})."
            note = Note.of(NoteKind.CUT_OFF, wording, count=self._limit)
            say(note)
        else:
            note = Note.of(NoteKind.CUT_OFF, "The record ends early, because capture failed.")
            self._on_fault(fault)
        self._events.append(Noted(note.facts))
        self._end()
        self._writer.write()

    def _end(self) -> None:
        if self._is_over or self._tracking is None:
            return
        self._is_over, tracking = True, self._tracking
        tracking.tracker.is_active = False
        try:
            if not tracking.steps.complete:
                tracking.steps.mark_unfinished()
        except Exception as fault:
            self._on_fault(fault)
        tracking.stop()
        self._finished = self.graphs()
        self._events.clear()

    def _closing_events(self) -> list[Event]:
        assert self._tracking is not None
        declarations = self._tracking.tracker.declarations
        declare_process(declarations, {})
        return [Declared(declarations, world_size())]

    def _forked(self) -> None:
        """A DataLoader's worker is no part of the run."""
        if self._tracking is not None:
            self._is_over, self._finished = True, []
            self._tracking.stop()
            self._tracking.leave_dispatcher()
            self._events.clear()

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
