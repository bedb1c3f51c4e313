"""One child process, as the server holds it."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path
from typing import Any

from viewer.service import scratch
from viewer.service.worker.messages import receive, send, unpacked

_PACKAGES = Path(__file__).resolve().parents[3]
# A checkout need not be installed, so the child is told where the server found these packages.
_START = (
    "import sys; root = sys.argv.pop(1); root in sys.path or sys.path.insert(0, root); "
    "from viewer.service.worker.child import main; main()"
)
_SECRET = re.compile("SECRET|PASSWORD|TOKEN|DATABASE|_KEY")


class Child:
    def __init__(self) -> None:
        self._scratch = scratch.folder() / f"job-{os.urandom(8).hex()}-"
        self._lock = threading.Lock()
        self._stopped = False
        posix = os.name == "posix"
        far_end, self._lifeline = os.pipe()
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _START, str(_PACKAGES), str(self._scratch), str(far_end if posix else -1)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=_environment(),
                pass_fds=[far_end] if posix else [],
                start_new_session=True,
            )
        except OSError:
            os.close(self._lifeline)
            raise
        finally:
            os.close(far_end)

    @property
    def status(self) -> int | None:
        """Returns the child's exit status, or None while it runs."""
        return self._process.poll()

    def send(self, data: bytes) -> None:
        assert self._process.stdin
        send(self._process.stdin, data)

    def receive(self) -> Any:
        assert self._process.stdout
        return unpacked(receive(self._process.stdout))

    def stop(self) -> None:
        """Ends the child, with whatever it started, and removes its temporary files. Any thread may call this."""
        with self._lock:
            if self._stopped:
                return
            self._stopped = True
            if self._process.returncode is None and os.name == "posix":
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(self._process.pid, signal.SIGKILL)
            self._process.kill()
            self._process.wait()
            os.close(self._lifeline)
            for folder in self._scratch.parent.glob(f"{self._scratch.name}*"):
                shutil.rmtree(folder, ignore_errors=True)

    def close(self) -> None:
        """Stops the child and closes its pipes. Only the thread that uses the pipes may call this."""
        self.stop()
        for pipe in (self._process.stdin, self._process.stdout):
            with contextlib.suppress(OSError):
                assert pipe
                pipe.close()


def _environment() -> dict[str, str]:
    variables = {name: text for name, text in os.environ.items() if not _SECRET.search(name)}
    # An empty or relative entry would put the working folder on sys.path in spite of -P.
    folders = [folder for folder in variables.pop("PYTHONPATH", "").split(os.pathsep) if os.path.isabs(folder)]
    if folders:
        variables["PYTHONPATH"] = os.pathsep.join(folders)
    # Left to itself, glibc comes to keep freed blocks of up to 32 MiB.
    variables.setdefault("MALLOC_MMAP_THRESHOLD_", str(1 << 20))
    # Each thread of a math library has buffers that count against the cap, and fake tensors need none.
    return variables | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
