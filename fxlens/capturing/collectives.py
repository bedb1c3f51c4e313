"""Takes this rank's flight recorders and Python stacks, from any thread, also while the main one is blocked."""

import contextlib
import importlib
import itertools
import pickle
import sys
import threading
import time
import traceback
import weakref
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from types import FrameType
from typing import Any

import msgspec

from fxlens.capturing.environment import has_process_group, launched_ranks, rank_among_peers
from fxlens.capturing.patching import Call, Hook, Patcher, Steps
from fxlens.flight_recorder import Dump, issuing_frames, recorder_of, run_of
from fxlens.model import Graph, SourceLine
from fxlens.model.recorders import WORLD, Ending, Operation, ProcessGroup, Recorder, Thread, Unfinished

_C10D = "torch.distributed.distributed_c10d"
_MOST_TRANSFERS, _MOST_FRAMES, _MOST_THREADS = 2000, 100, 32


@dataclass
class _Transfer:
    operation: Operation
    number: int
    created_ns: int
    work: "weakref.ref[Any]"

    @property
    def is_open(self) -> bool:
        """Whether it has yet to complete. Gloo's transfers count as complete once they have been waited for."""
        return (work := self.work()) is not None and not work.is_completed()


class Collectives:
    """Adds what the flight recorder lacks: the rank, and on gloo the groups' members and the sends and receives."""

    def __init__(self, on_group: Callable[[], None]) -> None:
        self._on_group = on_group
        self._rank: int | None = None
        self._groups: dict[str, ProcessGroup] = {}
        self._transfers: deque[_Transfer] = deque(maxlen=_MOST_TRANSFERS)
        self._counts: Counter[object] = Counter()
        self._uses_c10d = False
        self._is_fake = False

    def hooks(self) -> list[Hook]:
        transfers = {"send": "send", "recv": "receive", "recv_anysource": "receive"}
        return [
            Hook([f"{_C10D}:_new_process_group_helper"], self._making_group),
            Hook([f"{_C10D}:_update_default_pg", f"{_C10D}:_unregister_all_process_groups"], self._changing_groups),
            *(
                Hook([f"{_C10D}:ProcessGroup.{method}"], partial(self._transferring, op, method != "recv_anysource"))
                for method, op in transfers.items()
            ),
        ]

    @property
    def has_peers(self) -> bool:
        return not self._is_fake and (self._uses_c10d or rank_among_peers() is not None)

    @property
    def has_groups(self) -> bool:
        return self._uses_c10d and not self._is_fake

    def adopt_groups(self) -> None:
        """Takes on the groups that the program made before capture began."""
        if has_process_group():
            self._uses_c10d, self._is_fake = True, sys.modules[_C10D].get_backend() == "fake"
            _hide_from_dynamo(sys.modules[_C10D].ProcessGroup.send)

    def runs(self, ending: Ending, error: BaseException | None, signalled_at: float | None) -> list[Graph]:
        """Returns a run for each backend that the rank has used. A rank that has used none still has its stacks."""
        if not self.has_peers or (ending == "exited" and not self._uses_c10d):
            return []
        self._note_groups()
        if WORLD in self._groups and self._groups[WORLD].ranks == (0,):
            return []
        now = time.time_ns()
        frames = sys._current_frames()
        main = list(traceback.walk_stack(top)) if (top := frames.get(threading.main_thread().ident or 0)) else []
        if error is not None:
            main = list(traceback.walk_tb(error.__traceback__))[::-1]
        main = [each for each in main if not _is_ours(each[0])]
        recorders = [self._recorder(dump, is_gloo, now, main) for is_gloo, dump in self._dumps()]
        recorders = [each for each in recorders if each.entries] or [Recorder("gloo")]
        for recorder in recorders:
            recorder.groups = {name: ProcessGroup(g.description, g.ranks) for name, g in self._groups.items()} | {
                name: group for name, group in recorder.groups.items() if group.ranks or name not in self._groups
            }
            if WORLD not in recorder.groups and (size := launched_ranks()):
                recorder.groups[WORLD] = ProcessGroup("default_pg", tuple(range(size)))
            recorder.ending, recorder.exception = ending, None if error is None else type(error).__name__
            recorder.saved_at, recorder.signalled_at = now / 1e9, signalled_at
            if recorder.is_gloo and error is not None and "gloo" in str(error).lower():
                _mark_failed(recorder)
            elif recorder.is_gloo and isinstance(error, Exception):
                recorder.unfinished = []  # It waits for nothing, and gloo retires an entry only after `wait` returns.
        if ending != "exited":
            recorders[0].threads = _threads(main, {} if error else frames)
            recorders[0].inside = None if error else self._inside(main, recorders[0])
        rank = rank_among_peers() if self._rank is None else self._rank
        return [run_of(recorder, rank) for recorder in recorders]

    def _making_group(self, call: Call) -> Steps:
        self._uses_c10d = True
        if len(call.args) > 3 and not call.args[2]:  # The default group. A real job's mesh may have fake dimensions.
            self._is_fake = str(call.args[3]) == "fake"
        self._on_group()
        _hide_from_dynamo(sys.modules[_C10D].ProcessGroup.send)
        yield

    def _changing_groups(self, call: Call) -> Steps:
        self._note_groups()  # `destroy_process_group` is about to forget them.
        yield

    def _note_groups(self) -> None:
        c10d = sys.modules.get(_C10D)
        if c10d is None or not hasattr(c10d, "is_initialized") or not c10d.is_initialized():
            return
        self._rank = c10d.get_rank()
        for group, ranks in list(c10d._world.pg_group_ranks.items()):
            if isinstance(group, c10d.ProcessGroup):  # A number stands for the groups that this rank is not in.
                self._groups[group.group_name] = ProcessGroup(group.group_desc, tuple(ranks))

    def _transferring(self, op: str, has_peer: bool, call: Call) -> Steps:
        yield
        group, tensors, *rest = call.args
        c10d = sys.modules[_C10D]
        if call.result is None or not tensors[0].is_cpu or group not in c10d._world.pg_group_ranks:
            return  # NCCL records its own.
        peer = c10d.get_global_rank(group, rest[0]) if has_peer and rest else None
        stack, _ = issuing_frames(_lines(traceback.walk_stack(sys._getframe())))
        operation = Operation(group.group_name, op, peer=peer, stack=stack)
        self._counts[key := (operation.group, op, peer)] += 1
        self._transfers.append(_Transfer(operation, self._counts[key], time.time_ns(), weakref.ref(call.result)))

    def _dumps(self) -> Iterator[tuple[bool, Dump]]:
        bindings = sys.modules.get("torch._C._distributed_c10d") if self._uses_c10d else None
        for name in ("_dump_nccl_trace", "_dump_xccl_trace", "_dump_fr_trace"):
            if dump := getattr(bindings, name, None):
                with _without_importing_inductor():
                    data = dump()
                yield name == "_dump_fr_trace", msgspec.convert(pickle.loads(data), Dump)

    def _recorder(self, dump: Dump, is_gloo: bool, now: int, main: list[tuple[FrameType, int]]) -> Recorder:
        recorder = recorder_of(dump, now)
        if is_gloo and (transfers := list(self._transfers)):
            recorder.backend = "gloo"
            times = [entry.time_created_ns for entry in dump.entries]
            _add_transfers(recorder, times, transfers, now, _may_wait_for_work(main))
        return recorder

    def _inside(self, main: list[tuple[FrameType, int]], recorder: Recorder) -> Operation | None:
        """Returns the outermost call of torch.distributed on the stack, if it is one that needs the other members."""
        frames = [frame for frame, _ in main if frame.f_globals.get("__name__") == _C10D]
        name = frames[-1].f_code.co_name if frames else ""
        if name.startswith(("_", "is", "get", "destroy", "send", "recv", "irecv", "batch", "<")) or not name:
            return None
        group = getattr(frames[-1].f_locals.get("group"), "group_name", WORLD)
        for frame in frames:
            given = frame.f_locals
            if frame.f_code.co_name == "_new_process_group_helper" and given.get("global_ranks_in_group"):
                group = str(given["group_name"])
                recorder.groups[group] = ProcessGroup("", tuple(given["global_ranks_in_group"]))
        return Operation(group, name, stack=issuing_frames(_lines(main))[0])


def _hide_from_dynamo(hooked: Any) -> None:
    """Keeps Dynamo from compiling our hook's frames when a send or a receive follows a graph break."""
    frames = sys.modules["torch"]._C._dynamo.eval_frame
    if hasattr(frames, "set_code_exec_strategy") and hasattr(hooked, "__code__"):
        skip, default = frames._FrameAction.SKIP, frames._FrameAction.DEFAULT
        # Other hooks share the first, and what they call must still be compiled.
        for function, within in ((hooked, default), (Call.__init__, skip), (Patcher._advance, skip)):
            frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, within))


def _is_ours(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__package__")).startswith(__package__) or frame.f_globals.get("__name__") == "runpy"


def _lines(frames: Iterable[tuple[FrameType, int]]) -> list[SourceLine]:
    shown = itertools.islice(frames, _MOST_FRAMES)
    return [SourceLine(frame.f_code.co_filename, line, frame.f_code.co_name) for frame, line in shown]


def _threads(main: list[tuple[FrameType, int]], frames: dict[int, FrameType]) -> list[Thread]:
    ours = (threading.main_thread().name, "fxlens")
    others = [
        Thread(thread.name, _lines(traceback.walk_stack(frames[thread.ident])))
        for thread in threading.enumerate()[:_MOST_THREADS]
        if thread.name not in ours and thread.ident in frames
    ]
    return [Thread(threading.main_thread().name, _lines(main)), *others]


def _may_wait_for_work(main: list[tuple[FrameType, int]]) -> bool:
    """Whether the innermost function calls any `wait`. `work.wait()` is native, and so has no frame of its own."""
    return bool(main) and "wait" in main[0][0].f_code.co_names


def _add_transfers(recorder: Recorder, times: list[int], transfers: list[_Transfer], now: int, waits: bool) -> None:
    """Sorts the sends and receives in among the recorder's own entries, which were issued at `times`."""
    places = defaultdict(itertools.count(len(recorder.operations)).__next__)  # type: ignore[var-annotated]
    states = {each.entry: each for each in recorder.unfinished}
    rows = [
        (*row, states.get(at)) for at, row in enumerate(zip(times, recorder.entries, recorder.numbers, strict=True))
    ]
    for each in transfers:
        seconds = (now - each.created_ns) / 1e9
        state = Unfinished(0, overtaken=not waits, seconds=seconds) if each.is_open else None
        rows.append((each.created_ns, places[each.operation], each.number, state))
    rows.sort(key=lambda row: row[0])
    recorder.operations += places
    recorder.entries, recorder.numbers = [row[1] for row in rows], [row[2] for row in rows]
    recorder.unfinished = [msgspec.structs.replace(row[3], entry=at) for at, row in enumerate(rows) if row[3]]
    recorder.quiet_seconds = (now - rows[-1][0]) / 1e9


def _mark_failed(recorder: Recorder) -> None:
    """Marks the collective that made the program raise as unfinished. Gloo retires it as if it had finished."""
    last = len(recorder.entries) - 1
    if last >= 0 and all(each.overtaken for each in recorder.unfinished):
        recorder.unfinished = [each for each in recorder.unfinished if each.entry != last]
        recorder.unfinished.append(Unfinished(last, seconds=recorder.quiet_seconds))


class _NotForThisThread:
    """Stands in for `torch._inductor`: it has nothing for the thread that made it, and is the module for the rest."""

    def __init__(self) -> None:
        self._thread = threading.get_ident()

    def __getattr__(self, name: str) -> Any:
        if threading.get_ident() == self._thread:
            raise AttributeError(name)
        return getattr(importlib.import_module("torch._inductor"), name)


@contextlib.contextmanager
def _without_importing_inductor() -> Iterator[None]:
    """Keeps the dump from importing `torch._inductor` to name a frame, which takes seconds and fails at exit."""
    attributes, stand_in = vars(sys.modules["torch"]), _NotForThisThread()
    attributes.setdefault("_inductor", stand_in)
    try:
        yield
    finally:
        if attributes.get("_inductor") is stand_in:
            del attributes["_inductor"]
