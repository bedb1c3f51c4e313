"""What an exception can tell about the graph that caused it."""

import re
import sys
import traceback
from collections.abc import Iterator
from typing import Any

from fxlens.capturing.structure import faults, fx_wiring
from fxlens.model.notes import Note, NoteKind

_LONGEST_MESSAGE = 300
_EXPLANATION = re.compile(r"\n +Explanation: ")
"""Dynamo's first line only names the kind of failure. The cause stands in the second."""
_FAKE_CALL = re.compile(r".*with fake tensors: call_(?s:.*?)\): got \w+\(['\"](.*)['\"]\)$", re.MULTILINE)
"""Dynamo puts the repr of every operand before the op's own message. The graph shows the operands better."""


def causes(error: BaseException | None) -> list[BaseException]:
    """Returns the exception, followed by those that it was raised from."""
    chain: list[BaseException] = []
    while error is not None and not any(error is seen for seen in chain):
        chain.append(error)
        error = error.__cause__ or error.__context__
    return chain


def failure_behind(error: BaseException) -> BaseException | None:
    """Returns the exception that ended a program, or None if the program exited with status 0.

    Hydra and many scripts catch an exception, print it and call `sys.exit(1)`. The failure is then that exception.
    """
    if not isinstance(error, SystemExit):
        return error
    # Python prints any other object and exits with 1. Asking for its truth would raise if it is a tensor.
    is_success = error.code is None or (isinstance(error.code, int) and error.code == 0)
    return None if is_success else error.__context__ or error


def note_on(error: BaseException, lead: str, kind: NoteKind = NoteKind.CRASH) -> Note:
    """Returns a note such as `The program stopped with KeyError: 3`, whose words before `with` are `lead`."""
    error = getattr(error, "inner_exception", None) or error  # Dynamo's wrapper says only that the backend raised.
    message = _EXPLANATION.sub(". ", str(error).strip(), 1)
    first_line = found[1] if (found := _FAKE_CALL.match(message)) else message.partition("\n")[0]
    first_line = first_line[:_LONGEST_MESSAGE].rstrip(": ")
    return Note.of(kind, lead + " with {exception}{detail}", exception=type(error).__name__, detail=first_line or None)


def note_on_stop(error: BaseException, has_crash_note: bool = False) -> Note:
    """Returns the note on an exception that ended the program.

    It is a crash only if a compiler raised it, and no graph has a note on that already.
    """
    modules = (base.__module__ for cause in causes(error) for base in type(cause).__mro__)
    is_crash = not has_crash_note and any(module in ("torch._dynamo.exc", "torch._inductor.exc") for module in modules)
    return note_on(error, "The program stopped", NoteKind.CRASH if is_crash else NoteKind.STOPPED)


def is_restart(error: BaseException) -> bool:
    """Whether this is an exception that Dynamo raises to itself, to trace the frame again."""
    return any(base.__name__ == "RestartAnalysis" for base in type(error).__mro__)


def broken_graphs(error: BaseException) -> Iterator[Any]:
    """Yields the FX graphs with a structural fault that the frames of a traceback hold, innermost first."""
    fx = sys.modules.get("torch.fx")
    if fx is None:
        return
    seen = set()
    for cause in reversed(causes(error)):
        for frame, _ in reversed(list(traceback.walk_tb(cause.__traceback__))):
            for held in list(frame.f_locals.values()):
                if issubclass(type(held), fx.GraphModule):
                    held = vars(held).get("_graph")
                if issubclass(type(held), fx.Graph) and id(held) not in seen:
                    seen.add(id(held))
                    if faults(fx_wiring(held)):
                        yield held
