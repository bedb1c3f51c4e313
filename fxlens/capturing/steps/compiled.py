"""Makes each call of a compiled graph one node, and counts what it allocates."""

import functools
import weakref
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import torch

from fxlens.capturing.steps.intercepting import Replacements, never_compiled
from fxlens.capturing.steps.tracker import OpenCall, Tracker
from fxlens.model.runs import COMPILED_CALL, CompiledCall

_ALLOCATORS = tuple(f"empty_strided_{device}" for device in ("cpu", "cpu_pinned", "cuda", "xpu", "mtia", "p2p"))
"""The functions with which Inductor's generated code allocates. They bypass the dispatcher."""


class CompiledCalls:
    def __init__(self, tracker: Tracker, replacements: Replacements) -> None:
        self._tracker = tracker
        self._replacements = replacements
        self._inductor_ids: dict[int, tuple[weakref.ref[Any], str | None]] = {}
        self._called: dict[int, weakref.ref[Any]] = {}
        self._watched: weakref.WeakSet[ModuleType] = weakref.WeakSet()
        self._forward: dict[int, CompiledCall] = {}
        """The forward calls of backends other than Inductor, by autograd's sequence number."""

    def watch_inductor(self, output_code: ModuleType) -> None:
        self._replacements.around(output_code.CompiledFxGraph, "__call__", self._inductor_call)

    def watch_aot(self, runtime_wrappers: ModuleType) -> None:
        self._replacements.around(runtime_wrappers, "call_func_at_runtime_with_args", self._aot_call)

    def inductor_compiled(self, graph: Any, compile_id: str | None) -> None:
        self._inductor_ids[id(graph)] = weakref.ref(graph), compile_id

    def backend_compiled(self, function: Callable[..., Any], compile_id: str | None) -> Callable[..., Any]:
        """Returns what Dynamo should call in place of the result of a backend other than Inductor."""
        tracker, call = self._tracker, CompiledCall(compile_id, "forward")

        @functools.wraps(function, updated=() if isinstance(function, torch.nn.Module) else ("__dict__",))
        def recorded(*args: Any) -> Any:
            if not tracker.is_active:
                return function(*args)
            before = torch.autograd._get_sequence_nr()
            result = self._run(call, args, lambda: function(*args))
            self._forward[before] = call
            return result

        return recorded

    def _aot_call(self, original: Callable[..., Any], function: Any, args: Any, *rest: Any, **options: Any) -> Any:
        node = torch._C._current_autograd_node()
        forward = None if node is None else self._forward.get(node._sequence_nr())
        if forward is None or not options.get("steal_args") or "CompiledFunction" not in node.name():
            return original(function, args, *rest, **options)
        if self._is_recomputing():
            return original(function, args, *rest, **options)
        call = CompiledCall(forward.compile_id, "backward")
        return self._run(call, args, lambda: original(function, args, *rest, **options))

    def _is_recomputing(self) -> bool:
        place = self._tracker.guarded(self._tracker.stack.here)
        return place is None or place[1] is not None or place[2]

    def _inductor_call(self, original: Callable[..., Any], graph: Any, inputs: Any) -> Any:
        call = self._tracker.guarded(self._identify, graph)
        return original(graph, inputs) if call is None else self._run(call, inputs, lambda: original(graph, inputs))

    def _identify(self, graph: Any) -> CompiledCall:
        if id(graph) not in self._called or self._called[id(graph)]() is not graph:
            self._called[id(graph)] = weakref.ref(graph)
            self._watch_generated_code()
        reference, compile_id = self._inductor_ids.get(id(graph), (None, None))
        flags = graph.fx_kwargs
        phase: Any = "backward" if flags.get("is_backward") else "inference" if flags.get("is_inference") else "forward"
        return CompiledCall(compile_id if reference is not None and reference() is graph else None, phase)

    def _watch_generated_code(self) -> None:
        """Wraps the allocators in each generated module, which may have bound them before the record began."""
        from torch._inductor.codecache import PyCodeCache

        for module in PyCodeCache.modules:
            if module not in self._watched:
                self._watched.add(module)
                for name in _ALLOCATORS:
                    self._replacements.around(module, name, self._allocate)

    def _allocate(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        tensor = original(*args, **kwargs)
        if call := self._tracker.thread.call:
            self._tracker.guarded(self._tracker.allocated_inside, call, tensor)
        return tensor

    @never_compiled
    def _run(self, call: CompiledCall, inputs: Sequence[Any], run: Callable[[], Any]) -> Any:
        """Records a call.

        It keeps no copy of `inputs`, which a backward call empties to free each saved tensor in time.
        """
        tracker = self._tracker
        if tracker.thread.call is not None or not tracker.is_on_this_thread():
            return run()
        started = tracker.guarded(tracker.describe, f"compiled_{call.phase}", COMPILED_CALL, inputs, None, call)
        if started is None:
            return run()
        tracker.thread.call = inside = OpenCall(tracker.start(started).node.name)
        try:
            result = run()
        except BaseException as error:
            tracker.guarded(tracker.watcher.failed, error)
            raise
        finally:
            tracker.thread.call = None
        tracker.guarded(tracker.finish_compiled, started, result, inside)
        return result
