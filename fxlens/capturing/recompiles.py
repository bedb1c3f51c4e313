"""Records why Dynamo compiles a function again, and where its graph breaks."""

from typing import Any

from fxlens.capturing.patching import Call, Hook, Steps
from fxlens.capturing.recording import Recording
from fxlens.model.identity import SourceLine
from fxlens.model.recompiles import CompileEvent, break_event, recompile_event

_FRAMES = "torch._dynamo.convert_frame"
_TRACING = "torch._dynamo.symbolic_convert"


class Recompiles:
    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._latest: CompileEvent | None = None

    def hooks(self) -> list[Hook]:
        reasons = [f"{_FRAMES}:get_and_maybe_log_recompilation_reason{end}" for end in ("s", "")]
        return [
            Hook(reasons, self._recompiling),
            Hook([f"{_FRAMES}:exceeds_recompile_limit", f"{_FRAMES}:exceeds_cache_size_limit"], self._at_limit),
            Hook([f"{_TRACING}:InstructionTranslatorBase.log_graph_break", f"{_TRACING}:log_graph_break"], self._break),
        ]

    def _recompiling(self, call: Call) -> Steps:
        yield
        code = next((arg.f_code for arg in call.args if hasattr(arg, "f_code")), None)
        failure = str(call.result[0]) if call.result else ""
        self._latest = recompile_event("recompile", self._recording.begin_compile(), code and code.co_name, failure)
        self._recording.add_event(self._latest)

    def _at_limit(self, call: Call) -> Steps:
        yield
        if call.result and call.result[0] and (last := self._latest):
            compile_id = self._recording.begin_compile()
            self._recording.add_event(
                CompileEvent("recompile_limit", compile_id, last.function, last.reason, last.source)
            )

    def _break(self, call: Call) -> Steps:
        given = [*call.args, *call.kwargs.values()]
        error = next((arg for arg in given if isinstance(arg, BaseException)), None)
        if not getattr(error, "logged", False):
            options: Any = next((arg for arg in given if isinstance(arg, dict)), {})
            tracer = next((arg for arg in given if hasattr(arg, "root_tx")), None)
            function = tracer.root_tx.f_code.co_name if tracer else options.get("co_name")
            reason = next((arg for arg in given if isinstance(arg, str)), "")
            stack = getattr(error, "real_stack", None) or call.kwargs.get("user_stack") or _traced_stack()
            source = SourceLine(stack[-1].filename, stack[-1].lineno) if stack else None
            self._recording.add_event(break_event(self._recording.begin_compile(), function, reason, source))
        yield


def _traced_stack() -> Any:
    from torch._guards import TracingContext

    return TracingContext.extract_stack()
