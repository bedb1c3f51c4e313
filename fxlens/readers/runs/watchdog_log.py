"""Reads what the NCCL watchdog logs when a collective times out, which is often all that is left of a job."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from fxlens.model import Graph, Note, NoteKind, SourceLine
from fxlens.model.identity import rank_in_name
from fxlens.model.recorders import TRANSFERS, WORLD, Operation, ProcessGroup, Recorder, Unfinished
from fxlens.readers.protocol import reader
from fxlens.readers.source import Source
from fxlens.readers.text.prefixes import rank_in

_NUMBER = r"-?\d{1,18}"
_GROUP = (
    r"\[PG (?:ID \d+ PG GUID )?(?P<group>\w{1,64})(?:\((?P<description>[^)\n]{0,100})\))?"
    r"(?: \((?P<old_name>\w{1,64})\))? Rank (?P<own>\d{1,7})\]"
)
_TIMEOUT = re.compile(
    rf"(?:{_GROUP} [^\[]{{0,200}})?\[Rank (?P<rank>\d{{1,7}})\] Watchdog caught collective operation timeout: "
    rf"WorkNCCL\(SeqNum=(?P<number>{_NUMBER}), OpType=(?P<op>\w+), "
    rf"(?:NumelIn=(?P<inputs>{_NUMBER}), NumelOut=(?P<outputs>{_NUMBER}))?(?:.{{0,200}}? ran for (?P<ms>{_NUMBER}))?"
)
_COUNTS = re.compile(
    rf"{_GROUP}(?P<text>.{{0,400}}?)ast enqueued (?:NCCL )?work: (?P<enqueued>{_NUMBER}), "
    rf"(?:last started (?:NCCL )?work: {_NUMBER}, )?last completed (?:NCCL )?work: (?P<completed>{_NUMBER})"
)
_FAILED_AT = re.compile(rf"(?:work sequence id|at (?:NCCL )?work): ({_NUMBER})")
_FRAME = re.compile(r"#\d+ (\S+) from (.+):(\d{1,9})\s*$")
_RANK_PREFIX = re.compile(r"\[rank(\d{1,7})\]:")
_WORLD_SIZE = re.compile(r"NCCL INFO .{0,80}? nranks (\d{1,6})\b", re.IGNORECASE)
_MARKS = ("Watchdog caught collective", "ast enqueued NCCL work", "ast enqueued work")


@dataclass
class _Timeout:
    number: int
    op: str
    own_rank: int | None
    elements: int | None = None
    seconds: float | None = None
    group: str | None = None
    stack: list[SourceLine] = field(default_factory=list)


@dataclass
class _Rank:
    timeouts: list[_Timeout] = field(default_factory=list)
    groups: dict[str, ProcessGroup] = field(default_factory=dict)
    completed: dict[str, int] = field(default_factory=dict)


def recognises(source: Source) -> bool:
    return any(mark in source.decoded for mark in _MARKS) and not source.is_json_object


@reader(recognises, order=28, exclusive=False, partial=True)
def read(source: Source) -> Iterator[Graph | Note]:
    from fxlens.flight_recorder import run_of

    text, named = source.decoded, rank_in_name(source.name)
    ranks: dict[int, _Rank] = {}
    tracing: _Timeout | None = None
    is_assumed = False
    for line in _lines(text):
        if tracing and (frame := _FRAME.search(line)):
            tracing.stack.append(SourceLine(frame[2], int(frame[3]), frame[1]))
            continue
        found = _TIMEOUT.search(line) or _COUNTS.search(line)
        rank = rank_in(line[: found.start() if found else 200].partition("ProcessGroupNCCL")[0])
        rank = named if rank is None else rank
        if not found:
            if "Stack trace of the failed collective" in line:
                latest = ranks[rank].timeouts[-1] if rank in ranks and ranks[rank].timeouts else None
                tracing = latest if latest and not latest.stack else None
            continue
        if rank is None:
            rank = int(found["own"] or found["rank"])
            is_assumed |= found["group"] != WORLD
        (_add_timeout if found.re is _TIMEOUT else _add_counts)(ranks.setdefault(rank, _Rank()), found)
    seen = [int(rank) + 1 for rank in set(_RANK_PREFIX.findall(text))] + list(map(int, _WORLD_SIZE.findall(text)))
    for rank, own in sorted(ranks.items()):
        graph = run_of(_recorder(rank, own), rank, "watchdog_log")
        assert graph.run is not None
        graph.run.world_size = max(seen, default=None)
        yield graph
    if is_assumed:
        wording = "{file} has no [rank0]: prefixes, so a rank's number within its group was taken for its global rank."
        yield Note.of(NoteKind.ASSUMPTION, wording, file=source.name)


def _lines(text: str) -> Iterator[str]:
    """Yields the lines that may be the watchdog's. Ranks that share a pipe run their lines together."""
    for line in text.split("\n"):
        if "NCCL" in line or "[PG " in line or "Stack trace" in line or " from " in line:
            yield from (part[:2000] for part in re.split(r"(?=\[rank\d{1,7}\]:)", line) if part)


def _add_timeout(rank: _Rank, found: re.Match[str]) -> None:
    from fxlens.flight_recorder import op_named

    op, number = op_named(found["op"]), int(found["number"])
    # The exception that ends the process repeats the line, with the group's name before it.
    timeout = next((each for each in rank.timeouts[-64:] if (each.number, each.op) == (number, op)), None)
    if timeout is None:
        count = found["outputs" if op == "all-gather" else "inputs"]
        is_even = count and op in ("all-reduce", "all-gather", "reduce-scatter", "broadcast", "reduce")
        seconds = int(found["ms"]) / 1000 if found["ms"] else None
        rank.timeouts.append(
            timeout := _Timeout(number, op, int(found["rank"]), int(count) if is_even else None, seconds)
        )
    if found["group"] and timeout.group is None:
        timeout.group = _group(rank, found)


def _add_counts(rank: _Rank, found: re.Match[str]) -> None:
    name = _group(rank, found)
    rank.groups[name].issued = max(int(found["enqueued"]), 0)
    rank.completed[name] = max(int(found["completed"]), 0)
    if failed := _FAILED_AT.search(found["text"]):
        same = (each for each in rank.timeouts[-64:] if each.number == int(failed[1]) and each.group in (None, name))
        if timeout := next(same, None):
            timeout.group = name
        else:
            rank.timeouts.append(_Timeout(int(failed[1]), "collective", int(found["own"]), group=name))


def _group(rank: _Rank, found: re.Match[str]) -> str:
    name = found["old_name"] if (found["old_name"] or "").isdecimal() else found["group"]
    rank.groups.setdefault(name, ProcessGroup(found["description"] or "", own_rank=int(found["own"])))
    return name


def _recorder(rank: int, own: _Rank) -> Recorder:
    from fxlens.flight_recorder import issuing_frames

    firsts: dict[str, _Timeout] = {}
    for timeout in own.timeouts:
        # Older releases do not name the group.
        name = timeout.group or (WORLD if timeout.own_rank == rank else "unnamed")
        own.groups.setdefault(name, ProcessGroup())
        firsts.setdefault(name, timeout)
    for name, completed in own.completed.items():  # A wait that is too young to have timed out shows in the counts.
        if not firsts and (own.groups[name].issued or 0) > completed:
            firsts[name] = _Timeout(completed + 1, "collective", None)
    recorder = Recorder("nccl", own.groups, dropped=None)
    for at, (name, timeout) in enumerate(firsts.items()):
        stack, compiled = issuing_frames(timeout.stack)
        recorder.operations.append(
            Operation(name, timeout.op, elements=timeout.elements, stack=stack, compiled=compiled)
        )
        recorder.entries.append(at)
        recorder.numbers.append(0 if timeout.op in TRANSFERS else timeout.number)
        recorder.unfinished.append(Unfinished(at, seconds=timeout.seconds))
    return recorder
