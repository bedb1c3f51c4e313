"""Cuts a TORCH_TRACE log into pieces for the readers. Each record is a line of JSON and the payload below it."""

import hashlib
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

import msgspec

from fxlens.model.notes import Note, NoteKind, not_understood
from fxlens.model.recompiles import recompile_event
from fxlens.readers.fx import labels
from fxlens.readers.logs import WITHOUT_GRAPH
from fxlens.readers.logs.crashes import crash_notes
from fxlens.readers.logs.recompiles import events_in, first_failure
from fxlens.readers.pieces import Compile, Label, LoggedEvent, Piece
from fxlens.readers.protocol import reader
from fxlens.readers.source import Source
from fxlens.readers.text import prefixes
from fxlens.readers.text.passages import tidied

_PREFIX = r"[VDIWEC]\d{4} [\d:.]{8,20} +\d+ [^\]\n]{1,400}\] "
_RECORD = re.compile(rf"\n *{_PREFIX}(\{{[^\n]*)")
_KNOWN_RECORD = re.compile(
    r'\d\] \{"(?:str|artifact|chromium_event|exported_program|(?:dynamo|aot|inductor|describe)_\w{1,40})": '
)
_RANK_IN_NAME = re.compile(r"dedicated_log_torch_trace_rank_(\d{1,7})(?!\d)[^/]*$")
_COMPANIONS = ("inductor_output_code", "inductor_provenance_tracking_node_mappings", "fx_graph_runnable")
_LIMIT = re.compile(
    r"RecompileLimit|CacheLimitExceeded|recompile limit exceeded|(?:recompile|cache_size)_limit reached"
)
_COMPILE_KEYS = ("compiled_autograd_id", "frame_id", "frame_compile_id")
_CONTEXT = ("rank", *_COMPILE_KEYS, "attempt", "has_payload")


def recognises(source: Source) -> bool:
    return _KNOWN_RECORD.search(source.decoded, 0, 1 << 20) is not None


@reader(recognises, order=30, partial=True, without_graph=WITHOUT_GRAPH)
def read(source: Source) -> Iterator[Piece | LoggedEvent | Note]:
    """Yields the records that tell about a graph, and then notes on what is wrong with the log as a whole."""
    text = "\n" + _without_launcher_prefixes(source.decoded)
    named_rank = int(named[1]) if (named := _RANK_IN_NAME.search(source.name)) else None
    damaged = []
    record: dict[str, Any] = {}
    functions: dict[Compile, str | None] = {}
    line = 0
    counted = 0
    for found, end in _records(text):
        line += text.count("\n", counted, found.start() + 1)
        counted = found.start() + 1
        try:
            record = msgspec.json.decode(found[1], type=dict[str, Any])
        except (msgspec.DecodeError, RecursionError, UnicodeError):
            damaged.append(line)
            continue
        name, details = _subject(record)
        rank = _number(record.get("rank"))
        compile_id = labels.compile_id(*(_number(record.get(key)) for key in _COMPILE_KEYS))
        rank = named_rank if rank is None else rank
        compile = Compile(source.name, rank, compile_id, in_order=True, origin=source.name)
        if name == "dynamo_start":
            functions[compile] = _innermost_function(details.get("stack"))
        elif name == "recompile_reasons":
            failure = first_failure(tidied(text[found.end() + 1 : end] + "\n"))
            yield LoggedEvent(compile, recompile_event("recompile", compile_id, None, failure))
        elif name == "dynamo_graph_break_reason":
            message = tidied(text[found.end() + 1 : end] + "\n")
            for event in islice(events_in(message, compile_id, functions.get(compile)), 1):
                yield LoggedEvent(compile, event)
        elif name == "compilation_metrics" and _LIMIT.search(
            f"{details.get('fail_type')} {details.get('fail_reason')}"
        ):
            last = recompile_event("recompile_limit", compile_id, None, str(details.get("recompile_reason") or ""))
            yield LoggedEvent(compile, last)
        elif name == "create_symbol":
            sentence = f"create_symbol {details.get('symbol')} = {details.get('val')} for "
            yield Piece(Source.from_clean_text(source.name, sentence), compile, line_numbers=[line], hints_only=True)
        elif (label := labels.artifact_label(name)) or name in _COMPANIONS:
            payload = tidied(text[found.end() + 1 : end] + "\n")
            yield Piece(
                Source.from_clean_text(source.name, payload),
                compile,
                label or Label(),
                range(line + 1, line + 1 + payload.count("\n")),
                promises_graph=label is not None,
                hints_only=name == "fx_graph_runnable",
                function=functions.get(compile),
            )
    if not text.endswith("\n") and (damaged[-1:] == [line] or not _is_whole(record, text[counted:])):
        wording = "{file}: the log is cut off in the record at line {line}."
        yield Note.of(NoteKind.CUT_OFF, wording, file=source.name, line=line)
        damaged = [number for number in damaged if number != line]
    if damaged:
        yield not_understood("record", damaged, source.name)
    yield from crash_notes(source)


def _records(text: str) -> Iterator[tuple[re.Match[str], int]]:
    """Yields each record's first line, and the position at which its payload ends."""
    previous = None
    for found in _RECORD.finditer(text):
        if previous:
            yield previous, found.start()
        previous = found
    if previous:
        # The log may break off within the prefix of one more record.
        stump = re.search(r"\n[VDIWEC]\d{0,4}(?: [^\n]*)?\Z", text[-600:])
        yield previous, len(text) - (len(stump.group()) if stump else 0)


def _is_whole(record: dict[str, Any], text: str) -> bool:
    """Whether the last record's payload has the MD5 sum that PyTorch recorded. `text` starts at that record."""
    payload = text.partition("\n")[2].removeprefix("\t").replace("\n\t", "\n")
    if "has_payload" not in record:
        return not payload
    # Whole JSON counts, even if paths were edited out of it.
    if payload.endswith("\n}") or ("\n" not in payload and payload.endswith(('"}', "]}"))):
        return True
    return hashlib.md5(payload.encode(errors="replace"), usedforsecurity=False).hexdigest() == record["has_payload"]


def _subject(record: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    key = next((key for key in record if key not in _CONTEXT), "")
    details = record[key] if isinstance(record.get(key), dict) else {}
    return str(details.get("name")) if key == "artifact" else key, details


def _innermost_function(stack: Any) -> str | None:
    match stack:
        case [*_, {"name": str(name)}]:
            return name
    return None


def _number(value: Any) -> int | None:
    return value if type(value) is int and 0 <= value < 2**31 else None


def _without_launcher_prefixes(text: str) -> str:
    """Removes the prefixes that a launcher or a CI system has put on every line of a trace."""
    first = _KNOWN_RECORD.search(text)
    if first is None or _RECORD.match("\n" + text[text.rfind("\n", 0, first.start()) + 1 : first.end()]):
        return text
    prefix = prefixes.launcher_pattern(text)
    return re.sub(f"(?m)^{prefix.pattern}", "", text) if prefix else text
