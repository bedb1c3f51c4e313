"""Why Dynamo compiled a function again, and where its graph broke."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from fxlens.model.identity import SourceLine

EventKind = Literal["recompile", "recompile_limit", "graph_break"]
_LONGEST = 300
_GUARD = re.compile(r"(?:- )?(?:!?\d+(?:/\d+){1,2}: )?(?P<guard>.*?)(?:  # (?P<comment>.*))?")
_GUARD_PLACE = re.compile(r"(?:^|# )(?P<file>[^\s#]+):(?P<line>\d{1,9}) in \S+")
_PREAMBLE = re.compile(r"Encountered graph break |torch\.compile cannot properly resume|\*\*\* ")
"""Newer releases start with the bytecode at which they gave up, and name the cause in the next paragraph."""


class CompileEvent(Struct, omit_defaults=True, frozen=True):
    kind: EventKind
    """After `recompile_limit`, Dynamo runs the function eagerly for all inputs that no earlier compile fits."""
    compile_id: str | None = None
    """The id of the compile, which may have made no graph."""
    function: str | None = None
    reason: str | None = None
    """The guard that failed, or what could not be traced, in PyTorch's words."""
    source: SourceLine | None = None


def recompile_event(kind: EventKind, compile_id: str | None, function: str | None, failure: str) -> CompileEvent:
    """Makes an event from PyTorch's text on a failed guard.

    >>> event = recompile_event("recompile", "0/1", "f", "0/0: n == 1    # return x * n  # train.py:9 in f")
    >>> event.reason, str(event.source)
    ('n == 1', 'train.py:9')
    """
    found = _GUARD.fullmatch(failure.strip()[:2000].partition("\n")[0])
    assert found
    place = _GUARD_PLACE.search(found["comment"] or "")
    source = SourceLine(place["file"], int(place["line"])) if place else None
    return CompileEvent(kind, compile_id, function, found["guard"].strip()[:_LONGEST] or None, source)


def break_event(compile_id: str | None, function: str | None, message: str, source: SourceLine | None) -> CompileEvent:
    """Makes an event from PyTorch's message on a graph break, of which it keeps the cause and its explanation."""
    lines = [line for line in map(str.strip, message[:8000].splitlines()) if line and not _PREAMBLE.match(line)]
    reason = lines[0] if lines else ""
    if lines[1:] and lines[1].startswith("Explanation: "):
        reason = f"{reason.rstrip('.')}: {lines[1].removeprefix('Explanation: ')}"
    return CompileEvent("graph_break", compile_id, function, reason[:_LONGEST] or None, source)


def events_by_graph(ids: list[str | None], events: Iterable[CompileEvent]) -> dict[int, list[CompileEvent]]:
    """Gives each event to one of a process's graphs, whose compile ids are `ids`.

    That is the first graph of its compile, or the first of all if its compile made none.
    """
    first = {compile_id: at for at, compile_id in reversed(list(enumerate(ids)))}
    held = defaultdict(list)
    for event in dict.fromkeys(events) if ids else ():  # Dynamo may trace a frame twice, and break in both attempts.
        held[first.get(event.compile_id, 0)].append(event)
    return held
