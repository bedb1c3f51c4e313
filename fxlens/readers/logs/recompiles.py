"""Reads recompiles and graph breaks, which a trace and TORCH_LOGS=recompiles,graph_breaks word alike."""

import re
from collections.abc import Iterator

import msgspec

from fxlens.model.identity import SourceLine
from fxlens.model.recompiles import CompileEvent, break_event, recompile_event
from fxlens.model.stacks import frames_in

_RECOMPILE = re.compile(r"^Recompiling function (\S+) in [^\n]*\n[^\n]*\n(?:\s*guard \d+ failures:\n)?([^\n]*)", re.M)
_LIMIT = re.compile(
    r"^torch\._dynamo hit config\.\w+ [^\n]*\n *function: '([^'\n]*)'[^\n]*\n *last reason: ([^\n]*)", re.M
)
_BREAK = re.compile(r"^Graph break\b(?: \([^)\n]*\))?(?: in user code at ([^\n]{1,1000}):(\d{1,9})\n|: )", re.M)
_LEAD = re.compile(r"(?:Graph Break )?Reason: ")
_REACH = 8000


def events_in(text: str, compile_id: str | None, function: str | None) -> Iterator[CompileEvent]:
    """Yields the events that the messages of one compile report."""
    if "Recompiling function" in text:
        yield from (recompile_event("recompile", compile_id, *found.groups()) for found in _RECOMPILE.finditer(text))
    if "hit config." in text:
        yield from (recompile_event("recompile_limit", compile_id, *found.groups()) for found in _LIMIT.finditer(text))
    for found in _BREAK.finditer(text) if "Graph break" in text else ():
        message = text[found.end() : found.end() + _REACH]
        if found[1]:
            source = SourceLine(found[1], int(found[2]))
            yield break_event(compile_id, function, _LEAD.sub("", message, 1), source)
        else:  # Older releases, and a frame that is skipped, give the place only as a stack.
            frames = frames_in(message.partition("Traceback (most recent")[0].partition("\nGraph break")[0])
            place = SourceLine(frames[-1].file, frames[-1].line) if frames else None
            yield break_event(
                compile_id, function, message.partition("\n")[0].partition(" from user code at")[0], place
            )


def first_failure(payload: str) -> str:
    """Returns the first failed guard of a trace's `recompile_reasons`, which is a JSON list or else the only one."""
    try:
        return next(iter(msgspec.json.decode(payload, type=list[str])), "")
    except (msgspec.DecodeError, RecursionError, UnicodeError):
        return payload
