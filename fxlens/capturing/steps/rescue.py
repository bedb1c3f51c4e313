"""Saves the run of a program that is killed, as by the kernel when the host runs out of memory.

The program copies each event to a nameless file before the op runs. A small process holds that file and sleeps. If the
program dies without dismissing it, it builds the run and adds it to the capture.
"""

import contextlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import msgspec

from fxlens import fxl
from fxlens.capturing.output import say
from fxlens.capturing.steps.assembly import assemble
from fxlens.capturing.steps.events import Event, Noted
from fxlens.errors import Unreadable
from fxlens.limits import collector_paused
from fxlens.model import Note, NoteKind

_KILLED = Note.of(NoteKind.CUT_OFF, "The program was killed during or after the run's last node.")


class Rescue:
    def __init__(self, events: list[Event], path: Path) -> None:
        self._events = events
        self._sent = 0
        self._encode = msgspec.json.Encoder().encode_lines
        self._process: subprocess.Popen[bytes] | None = None
        if os.name != "posix" or not path.is_file():
            return
        search = os.pathsep.join(filter(None, (os.environ.get("PYTHONPATH"), str(Path(fxl.__file__).parents[1]))))
        with contextlib.suppress(OSError):
            self._journal = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(path), str(self._journal.fileno())],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                pass_fds=[self._journal.fileno()],
                env=os.environ | {"PYTHONPATH": search},
                start_new_session=True,  # A launcher kills the program's whole process group.
            )

    def send(self) -> None:
        if self._process is None:
            return
        start, self._sent = self._sent, len(self._events)
        try:
            self._journal.write(self._encode(self._events[start : self._sent]))
        except (OSError, ValueError, TypeError):  # The disk is full, or a path is no text.
            self.dismiss()

    def dismiss(self) -> None:
        if (process := self._process) is not None:
            process.kill()
            process.wait()
            self.let_go()

    def let_go(self) -> None:
        """Closes our end of the pipe. A forked child must do so, or the pipe would stay open when the program dies."""
        process, self._process = self._process, None
        if process is not None and process.stdin is not None:
            process.stdin.close()
            process.returncode = process.returncode or 0
            self._journal.close()


def _save(path: Path, journal: int) -> None:
    with open(journal, "rb") as file, collector_paused():
        file.seek(0)
        whole_lines = file.read().rpartition(b"\n")[0]
        events = msgspec.json.Decoder(Event).decode_lines(whole_lines)
    if events:
        bundle = fxl.loads(path.read_bytes(), str(path))
        others = [graph for graph in bundle.graphs if not (graph.run and graph.run.source == "steps")]
        bundle.graphs = [*others, assemble([*events, Noted(_KILLED.facts)], bundle.name, others)]
        fxl.write(bundle, path)
        say(f"the program was killed; wrote its run so far to {path}")


if __name__ == "__main__":
    sys.stdin.buffer.read()
    try:
        _save(Path(sys.argv[1]), int(sys.argv[2]))
    except (OSError, Unreadable, msgspec.DecodeError) as error:
        say(f"the program was killed, and its run could not be saved: {error}")
