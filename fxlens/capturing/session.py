"""`fxlens.capture`: records every graph that a block of code compiles or exports."""

import atexit
import contextlib
import os
import shutil
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from fxlens import fxl
from fxlens.capturing import crashes
from fxlens.capturing.caches import CacheBypass
from fxlens.capturing.failed_traces import FailedTraces
from fxlens.capturing.fake.process import FakeProcess
from fxlens.capturing.fx_passes import FxPasses
from fxlens.capturing.fx_stages import FxStages
from fxlens.capturing.output import Writer, destination, left_by_a_larger_run, say
from fxlens.capturing.patching import Call, Hook, Patcher, Steps
from fxlens.capturing.rank_state import RankState
from fxlens.capturing.recording import Recording
from fxlens.capturing.scheduler_stages import SchedulerStages
from fxlens.capturing.scopes import Scopes
from fxlens.capturing.steps.recorder import StepRecorder
from fxlens.model import Bundle
from fxlens.model.notes import Note, NoteKind
from fxlens.wording import counted, listed

_NOTHING_RECORDED = (
    "nothing was compiled or exported. To record an eager program, give --steps, or steps= to fxlens.capture. Code"
    " that was compiled before capture began is not compiled again until torch.compiler.reset() is called."
)
_NO_OP_RAN = (
    "the program ran no PyTorch op in this process. If it starts workers, as torchrun does, put fxlens in the command"
    " of each worker."
)
_NOTHING_BEFORE_THE_EXCEPTION = "the program raised before it had made a graph, so only its traceback shows why."
_UNFINISHED = Note.of(
    NoteKind.NOT_RECORDED, "The program was killed or is still running, so its last graphs may be missing."
)
_TERMINATED = Note.of(NoteKind.STOPPED, "The program was ended by SIGTERM.")


@contextlib.contextmanager
def capture(path: str | os.PathLike[str], *, trace_passes: bool = False, steps: int | None = None) -> Iterator[None]:
    """Writes every graph that the block compiles or exports to the .fxl file `path`, also if it raises.

    Under torchrun, `path` is a folder with a file for each rank. With `trace_passes`, the graph is also checked
    after each FX pass and each fusion round, so that a finding can name the pass that broke it. With `steps`, what the
    block runs is recorded too, until that many optimizer steps have ended.
    """
    session = Session(destination(Path(path)), trace_passes, steps=steps)
    session.start()
    try:
        yield
    except BaseException as error:
        session.crashed(error)
        raise
    finally:
        session.close()


class Session:
    """Captures one process. No method raises: a fault in capture becomes a note in the file and a line on stderr."""

    def __init__(
        self,
        path: Path,
        trace_passes: bool,
        name: str | None = None,
        steps: int | None = None,
        owns_process: bool = False,
        fake: FakeProcess | None = None,
    ) -> None:
        self._trace_passes, self._steps = trace_passes, steps
        self._recording = Recording(name or path.stem, self._changed)
        self._writer = Writer(path, self._bundle)
        self._is_closed = self._has_raised = False
        self._scopes = Scopes(self._recording)
        self._failed_traces = FailedTraces(self._scopes)
        # Child processes write here. The folder is made only if one of them compiles.
        self._parts = fxl.parts_folder(path, os.getpid())
        self._pid = os.getpid()
        self._is_child = False
        hooks = [*CacheBypass().hooks(), *FxStages(self._scopes, trace_passes).hooks()]
        hooks += self._failed_traces.hooks()
        hooks += SchedulerStages(self._scopes, trace_passes).hooks()
        hooks += FxPasses(self._scopes).hooks() if trace_passes else []
        hooks.append(Hook(["multiprocessing.spawn:get_preparation_data"], self._spawning))
        self._run = (
            None if steps is None else StepRecorder(steps, self._recording, lambda: self._writer, self._fault, fake)
        )
        hooks += self._run.hooks() if self._run else []
        self.rank = RankState(path.parent, self._write_rank, self._fault, owns_process)
        hooks += self.rank.hooks()
        self._owns_process = owns_process
        self._patcher = Patcher(hooks, self._fault, self._run.imports() if self._run else None)

    def start(self) -> None:
        say(f"recording to {self._writer.path}; the compile caches are bypassed.")
        if stale := left_by_a_larger_run(self._writer.path):
            say(f"remove the files of an earlier run before you open that folder: {', '.join(stale)}.")
        self._writer.replace_earlier_run()
        self._say_if_unwritten()
        self._patcher.install()
        self.rank.start()

    @classmethod
    def start_as_child(cls, parts: Path, trace_passes: bool, owns_process: bool, steps: int | None) -> None:
        session = cls(parts, trace_passes, steps=steps, owns_process=owns_process)
        session._become_child(parts)
        session._patcher.install()
        if session._run:
            atexit.register(session._run.close_in_child)

    def crashed(self, raised: BaseException) -> None:
        if (error := crashes.failure_behind(raised)) is None:
            return
        self.rank.raised(error)
        try:
            if self._run:
                self._run.crashed(error)
            if isinstance(error, Exception):
                self._has_raised = True
                self._scopes.record_crash(error)
                self._recording.note(crashes.note_on_stop(error, has_crash_note=self._failed_traces.record(error)))
        except Exception as fault:
            self._fault(fault)

    def close(self) -> None:
        self._patcher.remove()
        if self._is_child or os.getpid() != self._pid:
            return
        try:
            if self._run:
                self._run.close()
            self.rank.close()
            if lacking := self._patcher.lacking():
                version = sys.modules["torch"].__version__
                wording = f"PyTorch {version} has no hook for {', '.join(lacking)}, so the file lacks them."
                self._tell(Note.of(NoteKind.NOT_RECORDED, wording))
        except Exception as fault:
            self._fault(fault)
        gathered = self._gather_parts()
        self._is_closed = True
        self._writer.write()
        self.rank.stop_watching()
        if self._run:
            self._run.saved()
        self._say_if_unwritten()
        if not self._writer.failure:
            self._remove_parts(gathered)
            say(self._summary())

    def _say_if_unwritten(self) -> None:
        if self._writer.failure:
            say(f"could not write {self._writer.path}: {self._writer.failure}.")

    def _summary(self) -> str:
        graphs = self._recording.graphs
        count = sum(graph.run is None for graph in graphs)
        contents = [counted(count, "graph")] * bool(count)
        contents += self._run.summary(graphs) if self._run else []
        recorders = [*self.rank.runs, *(one for one in graphs if one.run and one.run.recorder)]
        contents += [counted(len(recorders), "flight recorder")] * bool(recorders)
        if contents:
            return f"wrote {listed(contents)} to {self._writer.path}"
        if self._has_raised:
            return _NOTHING_BEFORE_THE_EXCEPTION
        return _NO_OP_RAN if self._run else _NOTHING_RECORDED

    def _bundle(self) -> Bundle:
        """Returns what to write. Until the session closes it has a note that says so, in case the process is killed."""
        bundle = self._recording.bundle()
        bundle.graphs.sort(key=lambda graph: graph.run is not None)  # Child processes may have added runs.
        bundle.graphs = self._run.among(bundle.graphs) if self._run else bundle.graphs
        bundle.graphs += self.rank.runs
        if self._is_closed or self._is_child:
            return bundle
        return replace(bundle, notes=[*bundle.notes, _TERMINATED if self.rank.is_terminated else _UNFINISHED])

    def _write_rank(self, at_once: bool) -> None:
        if os.getpid() != self._pid:
            self._recording.graphs = []
            self._become_child(self._parts)
        (self._writer.write if at_once else self._writer.write_soon)()
        if self.rank.is_terminated:
            self._say_if_unwritten()
            if not self._writer.failure:
                say("wrote what was recorded up to SIGTERM.")

    def _changed(self) -> None:
        if os.getpid() != self._pid:  # A fork, which must not write what its parent recorded.
            self._recording.graphs = self._recording.graphs[-1:]
            self._become_child(self._parts)
        if self._is_child:
            self._writer.write()  # A worker process ends without running exit handlers.
        else:
            self._writer.write_soon()

    def _become_child(self, parts: Path) -> None:
        self._pid, self._parts, self._is_child = os.getpid(), parts, True
        self._writer = Writer(parts / f"{self._pid}.fxl", self._bundle)

    def _spawning(self, call: Call) -> Steps:
        yield
        if call.error is None:
            steps = self._steps if self._run and self._run.follows_new_process() else None
            start = _StartInChild(self._parts, self._trace_passes, self._owns_process, steps)
            call.result[f"fxlens {id(self)}"] = start

    def _gather_parts(self) -> list[Path]:
        """Adds what the child processes recorded, and returns the files that could be read."""
        parts: dict[Path, Bundle] = {}
        for file in sorted(self._parts.glob("*.fxl")):
            try:
                parts[file] = fxl.loads(file.read_bytes(), str(file))
            except Exception as fault:
                self._fault(fault)
        for part in sorted(parts.values(), key=lambda part: (part.graphs[-1].rank or 0) if part.graphs else 0):
            self._recording.graphs += part.graphs
            for note in part.notes:
                self._recording.note(note)
        return list(parts)

    def _remove_parts(self, gathered: list[Path]) -> None:
        """Removes the children's files. One that could not be read stays, since it is the only copy of its graphs."""
        with contextlib.suppress(OSError):
            for file in gathered:
                file.unlink()
            if not any(self._parts.glob("*.fxl")):
                shutil.rmtree(self._parts)

    def _fault(self, fault: Exception) -> None:
        place = traceback.extract_tb(fault.__traceback__)[-1]
        where = f"{os.path.basename(place.filename)}:{place.lineno}"
        lead = f"A graph may be missing, because capture failed at {where}"
        self._tell(crashes.note_on(fault, lead, NoteKind.CAPTURE_FAILED))

    def _tell(self, note: Note) -> None:
        if note not in self._recording.notes:
            self._recording.note(note)
            say(note)


class _StartInChild(NamedTuple):
    """multiprocessing pickles this for a process that it spawns, where unpickling it starts a capture."""

    parts: Path
    trace_passes: bool
    owns_process: bool
    steps: int | None

    def __reduce__(self) -> tuple[Any, ...]:
        return Session.start_as_child, tuple(self)
