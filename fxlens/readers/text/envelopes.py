"""Takes a program's output out of the JSON that it was stored in: a log of records, or a Jupyter notebook."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from fxlens.errors import Unreadable
from fxlens.readers.text import decoding

_MESSAGE_KEYS = ("log", "message", "msg", "textPayload", "MESSAGE", "_raw", "line", "@message")
"""The keys of the text in logs of Docker, Fluent Bit, Python, Google Cloud, journald, Splunk, Loki and CloudWatch."""
_MESSAGE = re.compile(rf'"(?:{"|".join(_MESSAGE_KEYS)})" ?: ?"')
_START = re.compile(r"\s*+(?:(?:```|#|//).*+\s*+){0,3}+(?=(\[\s*+)?\{)")
"""A Markdown fence or a comment may stand before the first record."""
_NOTEBOOK = re.compile(r'"(?:cell_type|nbformat)"\s*:')
_REACH = 4096


def unwrapped(text: str, name: str) -> str:
    """Returns the output that `text` stores, or `text` itself if it is no such JSON."""
    if not (start := _START.match(text)):
        return text
    if _NOTEBOOK.search(text, 0, _REACH):
        try:
            notebook, _ = json.JSONDecoder().raw_decode(text, start.end())  # Jupyter writes NaN, which msgspec refuses.
        except json.JSONDecodeError as error:
            raise Unreadable(name, f"this notebook is damaged or cut off ({error.msg}).", error.lineno) from error
        cells = _field(notebook, "cells", list)
        return decoding.plain("".join(part for cell in cells for part in _shown(cell))) if cells else text
    if not _MESSAGE.search(text, 0, _REACH):
        return text
    if start[1]:
        records = _decoded(text)
        is_log = isinstance(records, list) and _message_key(records[0])
    else:
        lines = text[start.end() :].strip().split("\n")
        is_log = _message_key(_decoded(lines[0]))
        records = (record if isinstance(record := _decoded(line), dict) else line for line in lines)
    return decoding.plain("".join(_log_lines(records))) if is_log else text


def _decoded(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError, UnicodeError):
        return None


def _field(record: Any, key: str, kind: type) -> Any:
    return record[key] if isinstance(record, dict) and isinstance(record.get(key), kind) else kind()


def _message_key(record: Any) -> str | None:
    keys = _MESSAGE_KEYS if isinstance(record, dict) else ()
    return next((key for key in keys if isinstance(record.get(key), str)), None)


def _log_lines(records: Iterable[Any]) -> Iterator[str]:
    """Yields the messages. What is no record stays as it is, so that the readers count it as not understood."""
    unfinished: dict[str, list[str]] = {}
    keeps_newlines = False
    for record in records:
        if (key := _message_key(record)) is None:
            yield f"{record}\n"
            continue
        message, stream = record[key], _field(record, "stream", str)
        keeps_newlines = keeps_newlines or (key == "log" and message.endswith("\n"))
        if keeps_newlines and not message.endswith("\n"):  # Docker splits a line of over 16 KiB into several records.
            unfinished.setdefault(stream, []).append(message)
            continue
        message = "".join([*unfinished.pop(stream, ()), message.removesuffix("\n")])
        rank = str(record.get("rank", record.get("global_rank")))
        prefix = f"[rank{rank}]:" if rank.isdecimal() and not message.startswith("[rank") else ""
        yield prefix + message.replace("\n", f"\n{prefix}") + "\n"
    yield from ("".join(pieces) for pieces in unfinished.values())


def _shown(cell: Any) -> Iterator[str]:
    """Yields the text of a Markdown cell, or what a code cell printed, returned and raised."""
    if _field(cell, "cell_type", str) != "code":
        yield _joined(cell, "source") + "\n"
    streams: dict[str, list[str]] = {}
    others = []
    for output in _field(cell, "outputs", list):
        streams.setdefault(_field(output, "name", str), []).append(_joined(output, "text"))
        others += [_joined(_field(output, "data", dict), "text/plain"), _joined(output, "traceback", "\n")]
    printed = [text for pieces in streams.values() if (text := "".join(pieces))]
    # print_readable() also returns its text, which the notebook then shows a second time, as a quoted string.
    yield from (f"{text}\n" for text in (*printed, *others) if text and not (printed and text[0] in "'\""))


def _joined(record: Any, key: str, separator: str = "") -> str:
    return _field(record, key, str) or separator.join(map(str, _field(record, key, list)))
