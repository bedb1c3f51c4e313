"""Turns a dump of PyTorch's flight recorder into a run. Capture and the readers both use it."""

import math
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from operator import attrgetter
from typing import Any, Literal

import msgspec
from msgspec import Struct

from fxlens.model import Edge, EdgeKind, Graph, Node, Note, NoteKind, Run, SourceLine, Value, ValueKind
from fxlens.model.recorders import TRANSFERS, WORLD, Operation, ProcessGroup, Recorder, Unfinished, group_title
from fxlens.model.runs import RunSource
from fxlens.model.sizes import SCALAR_TYPES
from fxlens.model.stacks import is_plumbing, users_line

_NODES_IN_A_JOB, _FEWEST_NODES = 16_000, 16
_MOST_FRAMES = 8
_OPS = {
    "allreducebarrier": "barrier",
    "allreduce": "all-reduce",
    "allgather": "all-gather",
    "reducescatter": "reduce-scatter",
    "alltoall": "all-to-all",
    "recv": "receive",
    **{name: name for name in ("broadcast", "barrier", "gather", "scatter", "reduce", "send", "coalesced")},
}
"""Maps a part of PyTorch's name for an op, without underscores, to our name. The first that matches applies."""
_PEER = re.compile(r" \d+(?:->|<-)(\d{1,7})$")
_COMPILED = re.compile(r"torch/(?:_inductor/(?:output_code|cudagraph_trees)|_functorch/_aot_autograd/)|^<eval_with_key")

_Compiled = Literal["forward", "backward"] | None
_Sizes = tuple[tuple[int, ...], ...]


class _Entry(Struct, gc=False):
    profiling_name: str
    process_group: tuple[str, str] = (WORLD, "")
    record_id: int = 0
    pg_id: int | None = None
    collective_seq_id: int = 0
    seq_id: int = 0
    """Before PyTorch 2.4, one counter served collectives and transfers."""
    p2p_seq_id: int = 0
    input_sizes: _Sizes = ()
    input_dtypes: tuple[str, ...] = ()
    output_sizes: _Sizes = ()
    output_dtypes: tuple[str, ...] = ()
    state: str = ""
    retired: bool = False
    time_created_ns: int = 0
    frames: Any = ()


class _Frame(Struct):
    filename: str
    line: int | None = None
    name: str | None = None


class _Config(Struct):
    desc: str = ""
    ranks: str | tuple[int, ...] = ""


class _Status(Struct):
    last_enqueued_collective: int | str = -1


class Dump(Struct):
    version: str
    entries: list[_Entry] = []
    pg_config: dict[str, _Config] = {}
    pg_status: dict[str, _Status] = {}


_WHAT = attrgetter("process_group", "profiling_name", "input_sizes", "input_dtypes", "output_sizes", "output_dtypes")


@lru_cache(maxsize=1024)
def op_named(name: str) -> str:
    """Returns the op for any of PyTorch's spellings.

    >>> [op_named(name) for name in ("nccl:_all_gather_base", "ALLREDUCE", "nccl:recv 1<-0")]
    ['all-gather', 'all-reduce', 'receive']
    """
    own = name.rpartition(":")[2]
    bare = own.lower().replace("_", "")
    return next((op for part, op in _OPS.items() if part in bare), own[:40] or "unnamed")


def recorder_of(dump: Dump, now_ns: int | None = None) -> Recorder:
    """Converts a dump. `now_ns` is the time at which it was taken, which the dump itself does not record."""
    entries = dump.entries
    backend = entries[0].profiling_name.partition(":")[0] if entries else "gloo" if "" in dump.pg_config else "nccl"
    recorder = Recorder(backend, _groups(dump))
    is_done = attrgetter("retired") if recorder.is_gloo else lambda entry: entry.state == "completed"
    if entries:
        is_unbroken = entries[-1].record_id - entries[0].record_id < len(entries)
        is_whole = is_unbroken and (entries[0].record_id == 0 or any(map(is_done, entries)))
        recorder.dropped = max(entries[0].record_id, 0) if is_whole else None
    elif any(_counter(status) > 0 for status in dump.pg_status.values()):
        recorder.dropped = None
    if not recorder.is_gloo:  # Gloo's counters include sends and receives, which have no entries.
        _add_counters(dump, recorder.groups)
    batches: dict[int, int] = {}
    if any(name.endswith(":coalesced") for name in set(map(attrgetter("profiling_name"), entries))):
        entries, batches = _without_closing_entries(entries)
    _add_entries(recorder, entries)
    unfinished = [at for at, done in enumerate(map(is_done, entries)) if not done]
    # In a dump of only the unfinished entries, the parts of a finished batch stay, and only its closing entry goes.
    sizes = Counter(_batch_of(entries[at]) for at in unfinished if at not in batches and not recorder.is_gloo)
    unfinished = [at for at in unfinished if sizes[_batch_of(entries[at])] < 2]
    firsts = sorted(set(batches.values())) if recorder.dropped is None else []
    for later, at in enumerate(reversed(unfinished)):
        entry = entries[at]
        newer = entries[-1].record_id - entry.record_id if recorder.dropped is None else len(entries) - 1 - at
        closing = len(firsts) - bisect_left(firsts, batches.get(at, at))
        seconds = None if now_ns is None else (now_ns - entry.time_created_ns) / 1e9
        overtaken = newer > later + closing
        recorder.unfinished.append(Unfinished(at, entry.state == "started", overtaken, batches.get(at), seconds))
    recorder.unfinished.reverse()
    if entries and now_ns is not None:
        recorder.quiet_seconds = (now_ns - entries[-1].time_created_ns) / 1e9
    return recorder


def _groups(dump: Dump) -> dict[str, ProcessGroup]:
    groups = {}
    for name, config in dump.pg_config.items():
        ranks = _ranks(config.ranks) if isinstance(config.ranks, str) else config.ranks
        # Gloo has one item with no name, which describes the world until the rank joins a subgroup.
        if ranks and (name or ranks == tuple(range(len(ranks)))):
            groups[name or WORLD] = ProcessGroup(config.desc, ranks)
    for name, description in set(map(attrgetter("process_group"), dump.entries)):
        groups.setdefault(name, ProcessGroup()).description = description
    return dict(sorted(groups.items()))


@lru_cache(maxsize=256)
def _ranks(text: str) -> tuple[int, ...]:
    """Every rank of a job lists the same groups, so they share one tuple for each."""
    return tuple(map(int, re.findall(r"[0-9]{1,7}", text)))


def _counter(status: _Status) -> int:
    return int(status.last_enqueued_collective)


def _add_counters(dump: Dump, groups: dict[str, ProcessGroup]) -> None:
    """Gives each group the count of the work issued in it.

    The counters are keyed by an id that is local to the process, and only entries tie that to a group's name. Ids and
    names both count up as groups are made, so a group with no entry is matched by its place in that order.
    """
    names = {str(pg_id): group[0] for pg_id, group in set(map(attrgetter("pg_id", "process_group"), dump.entries))}
    keys = (*dump.pg_status, *dump.pg_config)
    if len(dump.pg_status) == len(dump.pg_config) and all(key.isdecimal() and len(key) < 8 for key in keys):
        in_order = dict(zip(sorted(dump.pg_status, key=int), sorted(dump.pg_config, key=int), strict=True))
        names = in_order if names.items() <= in_order.items() else names
    for pg_id, name in names.items():
        if pg_id in dump.pg_status and name in groups:
            groups[name].issued = max(_counter(dump.pg_status[pg_id]), 0)


def _without_closing_entries(entries: list[_Entry]) -> tuple[list[_Entry], dict[int, int]]:
    """The parts of a coalesced batch have sizes, and an entry after them has their progress. This joins the two.

    It also returns, for each part, the place of the batch's first.
    """
    kept: list[_Entry] = []
    batches: dict[int, int] = {}
    for entry in entries:
        if not entry.profiling_name.endswith(":coalesced"):
            kept.append(entry)
            continue
        first = len(kept)
        while first and first - 1 not in batches and _batch_of(kept[first - 1]) == _batch_of(entry):
            first -= 1
        if first == len(kept) and entry.state != "completed":
            kept.append(entry)
        for at in range(first, len(kept)):
            kept[at].state, batches[at] = entry.state, first
    return kept, batches


_batch_of = attrgetter("process_group", "collective_seq_id", "p2p_seq_id", "seq_id")


def _add_entries(recorder: Recorder, entries: list[_Entry]) -> None:
    # A pickle holds each distinct frame once, so identity tells stacks apart without reading them.
    keys = list(zip(map(_WHAT, entries), [tuple(map(id, entry.frames or ())) for entry in entries], strict=True))
    seen: dict[object, int] = {}
    firsts = list(map(seen.setdefault, keys, range(len(keys))))
    places: dict[Operation, int] = {}
    stacks = {frames: _stack(entries[at]) for frames, at in {keys[at][1]: at for at in seen.values()}.items()}
    place_of = {
        at: places.setdefault(_operation(entries[at], recorder.groups, *stacks[keys[at][1]]), len(places))
        for at in seen.values()
    }
    recorder.operations = list(places)
    recorder.entries = list(map(place_of.__getitem__, firsts))
    recorder.numbers = [entry.collective_seq_id or entry.seq_id for entry in entries]
    pairs = {at: (each.group, each.op, each.peer) for each, at in places.items() if each.op in TRANSFERS}
    counts: Counter[object] = Counter()
    for at, place in enumerate(recorder.entries if pairs else ()):
        if pair := pairs.get(place):
            counts[pair] += recorder.dropped == 0
            recorder.numbers[at] = counts[pair]


def _stack(entry: _Entry) -> tuple[tuple[SourceLine, ...], _Compiled]:
    frames = msgspec.convert(entry.frames or (), list[_Frame])
    return issuing_frames(SourceLine(frame.filename, frame.line, frame.name) for frame in frames)


def _operation(
    entry: _Entry, groups: dict[str, ProcessGroup], stack: tuple[SourceLine, ...], compiled: _Compiled
) -> Operation:
    group, op = entry.process_group[0], op_named(entry.profiling_name)
    peer = None
    if found := _PEER.search(entry.profiling_name):
        ranks, number = groups[group].ranks or (), int(found[1])
        peer = ranks[number] if number < len(ranks) else number if group == WORLD else None
    dtypes = [] if op == "barrier" else entry.input_dtypes or entry.output_dtypes
    dtype = "+".join(dict.fromkeys(SCALAR_TYPES.get(each, each) for each in dtypes)) or None
    shape = next(iter(entry.input_sizes or entry.output_sizes), None) if dtypes else None
    return Operation(group, op, dtype, shape, _elements(op, entry), peer, stack, compiled)


def _elements(op: str, entry: _Entry) -> int | None:
    inputs, outputs = ([math.prod(size[:64]) for size in sizes] for sizes in (entry.input_sizes, entry.output_sizes))
    if op in ("gather", "scatter"):  # Only the root has the other members' parts.
        count = min(filter(None, inputs + outputs), default=None)
    elif op == "all-gather":  # The members' parts may differ, but each member knows them all.
        count = sum(outputs) if outputs else None
    else:
        count = None if op in ("all-to-all", "barrier") or not inputs else sum(inputs)
    return count if count is None or 0 <= count < 1 << 63 else None


def issuing_frames(
    stack: Iterable[SourceLine],
) -> tuple[tuple[SourceLine, ...], _Compiled]:
    """Returns the frames of a stack that an `Operation` keeps, and whether they called compiled code."""
    frames = list(stack)
    own = [frame for frame in frames if not is_plumbing(frame.file)]
    kept = own[:_MOST_FRAMES]
    if (line := users_line(own)) and line not in kept:
        kept[-1] = line
    inner = frames[: frames.index(own[0])] if own else frames
    compiled = [frame.function or "" for frame in inner if _COMPILED.search(frame.file)]
    if not compiled:
        return tuple(kept), None
    return tuple(kept), "backward" if any("backward" in function for function in compiled) else "forward"


def run_of(recorder: Recorder, rank: int | None, source: RunSource = "flight_recorder") -> Graph:
    """Builds the graph of a recorder: a chain of its entries, or of those around the first unfinished one."""
    world = recorder.groups.get(WORLD)
    world_size = len(world.ranks) if world and world.ranks else None
    total = len(recorder.entries)
    most = max(_NODES_IN_A_JOB // (world_size or (rank or 0) + 1), _FEWEST_NODES)
    recorder.first_node = max(min(recorder.stopped_at - most // 2, total - most), 0)
    shown = range(recorder.first_node, min(recorder.first_node + most, total))
    name = "watchdog log" if source == "watchdog_log" else f"{recorder.backend} flight recorder"
    run = Run(source, world_size, recorder=recorder)
    graph = Graph(name, "fx", _nodes(recorder, shown), rank=rank, run=run)
    if len(shown) < total:
        wording = "The graph shows only the entries around the last ones to finish, but all entries were checked."
        graph.notes.append(Note.of(NoteKind.REMARK, wording))
    return graph


def _nodes(recorder: Recorder, shown: Sequence[int]) -> list[Node]:
    unfinished = {each.entry for each in recorder.unfinished}
    lines = {place: users_line(recorder.operations[place].stack) for place in {recorder.entries[at] for at in shown}}
    nodes: list[Node] = []
    uses: Counter[str] = Counter()
    for at in shown:
        operation = recorder.operation(at)
        description = group.description if (group := recorder.groups.get(operation.group)) else ""
        title = group_title(operation.group, description)
        name = _node_name(operation, recorder.numbers[at], title)
        uses[name] += 1
        name += f".{uses[name]}" if uses[name] > 1 else ""  # The parts of a coalesced batch share one number.
        facts: dict[str, Any] = {"group": title, "finished": at not in unfinished}
        facts |= {"number": recorder.numbers[at]} if operation.peer is None else {"peer": operation.peer}
        kind = ValueKind.OTHER if operation.shape is None else ValueKind.TENSOR
        nodes.append(
            Node(
                name,
                "call_function",
                f"{recorder.backend}.{'recv' if operation.op == 'receive' else operation.op.replace('-', '_')}",
                kwargs=facts,
                reads=[Edge(nodes[-1].name, EdgeKind.WEAK, keeps_alive=False)] if nodes else [],
                outputs=[Value(name, kind, operation.dtype, operation.shape)],
                source=lines[recorder.entries[at]],
            )
        )
    return nodes


def _node_name(operation: Operation, number: int, group: str) -> str:
    """Names an entry by the number that findings give it, as in `all_reduce_3_tp` or `send_2_to_1`."""
    words = [operation.op, str(number or "")]
    if operation.peer is not None:
        words += ["to" if operation.op == "send" else "from", str(operation.peer)]
    elif operation.group != WORLD:
        words.append(group)
    return re.sub(r"\W+", "_", " ".join(words).strip())
