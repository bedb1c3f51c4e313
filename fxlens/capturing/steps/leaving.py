"""Takes the tracker off the dispatcher's stack of modes, at the first moment when that is safe.

A compiled function and `inference_mode` put back the dispatch keys that they found. If the mode had left in between,
the next op would look for it and fail. Until it can leave, it passes each op through.
"""

import sys
import traceback
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch

from fxlens.capturing.steps.intercepting import Replacements, never_compiled

_RESTORING = ("compile_wrapper", "__torch_dispatch__", "_engine_run_backward")
_MOST_EVENTS = 100_000
"""How many profiler events to wait for such a function to return. The whole training loop may be inside one."""


class Departure:
    def __init__(self, mode: Any) -> None:
        self._mode = mode
        self._is_wanted = False
        self._inference_modes = 0
        self._awaited = 0
        """The id of the frame whose return is awaited. Holding the frame itself would keep its arguments alive."""
        self._has_returned = False
        self._patience = _MOST_EVENTS
        self._replacements = Replacements()
        self._replacements.around(torch.inference_mode, "__enter__", self._entered)
        self._replacements.around(torch.inference_mode, "__exit__", self._exited)

    def leave(self) -> None:
        self._is_wanted = True
        frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
        if not (restoring := [id(frame) for frame in frames if frame.f_code.co_name in _RESTORING]):
            self._leave_unless_held()
        elif sys.getprofile() is None and self._patience > 0:
            self._awaited, self._has_returned = restoring[-1], False
            sys.setprofile(self._await_return)

    def _leave_unless_held(self) -> None:
        if self._inference_modes <= 0 and torch._C._current_graph_task_id() == -1:
            self._leave_now()

    def _leave_now(self) -> None:
        """Takes the mode off the stack, and keeps the modes that the program has entered since."""
        modes = [torch._C._get_dispatch_stack_at(at) for at in range(torch._C._len_torch_dispatch_stack())]
        if self._mode in modes:
            above = [torch._C._pop_torch_dispatch_stack(None) for _ in modes[modes.index(self._mode) :]]
            for mode in reversed(above[:-1]):
                torch._C._push_on_torch_dispatch_stack(mode)
            self._replacements.undo()

    def close(self) -> None:
        self._leave_now()
        self._replacements.undo()
        if sys.getprofile() == self._await_return:
            sys.setprofile(None)

    @never_compiled
    def _await_return(self, frame: FrameType, event: str, _: Any) -> None:
        self._patience -= 1
        if self._patience <= 0:
            sys.setprofile(None)
        elif self._has_returned:
            sys.setprofile(None)
            self.leave()
        elif event == "return" and id(frame) == self._awaited:
            self._has_returned = True  # Its caller may be C++, which has yet to put the mode back.

    def _entered(self, enter: Callable[..., Any], *args: Any) -> Any:
        self._inference_modes += 1
        return enter(*args)

    def _exited(self, exit_: Callable[..., Any], *args: Any) -> Any:
        self._inference_modes -= 1
        result = exit_(*args)
        if self._is_wanted:
            self.leave()
        return result
