"""`fxlens.view`: opens a live graph in the dashboard, which runs as a process of its own."""

import re
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

from fxlens import fxl
from fxlens.capturing.live import bundle_of, with_partitions
from fxlens.capturing.output import say

_URL = re.compile(r"https?://\S+(?=\s)")
_PATIENCE_SECONDS = 120


def view(graph: Any, *, port: int | None = None, browser: bool = True, partitions: Any = None) -> str:
    """Opens a GraphModule, fx.Graph, ExportedProgram, networkx graph or Bundle, and returns the page's URL.

    It returns once the dashboard is up. The dashboard outlives the caller, so a script may end or crash.
    `partitions` is as for `fxlens.save`.
    """
    bundle = with_partitions(bundle_of(graph), graph, partitions)
    folder = Path(tempfile.mkdtemp(prefix="fxlens-"))
    file, log = folder / "graph.fxl", folder / "dashboard.log"
    fxl.write(bundle, file)
    # -P keeps the working folder, which may hold a viewer.py of the user's, off the dashboard's path.
    command = [sys.executable, "-P", "-m", "viewer.cli", "view", str(file)]
    command += [] if port is None else ["--port", str(port)]
    command += [] if browser else ["--no-browser"]
    with log.open("wb") as stream:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=stream, stderr=stream, cwd=folder, start_new_session=True
        )
    try:
        url = _await_url(process, log)
    except BaseException:
        process.terminate()
        process.wait()
        shutil.rmtree(folder, ignore_errors=True)
        raise
    threading.Thread(target=process.wait, daemon=True).start()  # It leaves no zombie in a long notebook session.
    say(f"{url} (process {process.pid} serves it until you stop it)")
    return url


def _await_url(process: subprocess.Popen[bytes], log: Path) -> str:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        ended = process.poll() is not None
        printed = log.read_text(errors="replace")
        if not ended and (found := _URL.search(printed)):
            return found[0]
        if ended or time.monotonic() > deadline:
            last_line = printed.strip().rpartition("\n")[2] or "it printed nothing."
            raise RuntimeError(f"The fxlens dashboard did not start: {last_line}")
        time.sleep(0.05)
