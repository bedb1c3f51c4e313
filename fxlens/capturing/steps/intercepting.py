"""Replaces functions for as long as a run is recorded, in a way that Dynamo neither compiles nor guards on."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from torch._C._dynamo import eval_frame

_Function = TypeVar("_Function", bound=Callable[..., Any])
_ABSENT = object()


def never_compiled(function: _Function) -> _Function:
    """Keeps Dynamo from taking the function's frames for the program's. `torch.compiler.disable` would import it."""
    skip = eval_frame._FrameAction.SKIP
    eval_frame.set_code_exec_strategy(function.__code__, eval_frame._FrameExecStrategy(skip, skip))
    return function


class Replacements:
    def __init__(self) -> None:
        self._undo: list[tuple[Any, str, Any, Any]] = []

    def set(self, owner: Any, name: str, replacement: Any) -> None:
        self._undo.append((owner, name, vars(owner).get(name, _ABSENT), replacement))
        setattr(owner, name, replacement)

    def around(self, owner: Any, name: str, handler: Callable[..., Any]) -> None:
        """Has `handler(original, *args, **kwargs)` called in place of a function or method, if there is one."""
        if (original := getattr(owner, name, None)) is None:
            return

        @functools.wraps(original)
        @never_compiled
        def replacement(*args: Any, **kwargs: Any) -> Any:
            return handler(original, *args, **kwargs)

        self.set(owner, name, replacement)

    def undo(self) -> None:
        while self._undo:
            owner, name, original, replacement = self._undo.pop()
            if vars(owner).get(name) is not replacement:
                continue  # The program has put its own on top.
            if original is _ABSENT:
                delattr(owner, name)
            else:
                setattr(owner, name, original)
