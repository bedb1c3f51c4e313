"""How the speed benchmarks take a time, and the release that some of them compare with."""

import compileall
import gc
import io
import subprocess
import sys
import tarfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

FIRST_RELEASE = "495fc2c"
_START = "import sys; sys.path.insert(0, sys.argv.pop(1)); from viewer.cli import main; sys.exit(main(sys.argv[1:]))"
_Result = TypeVar("_Result")


def timed(work: Callable[[], _Result], runs: int = 3) -> tuple[float, _Result]:
    """The least CPU time of `runs`, and the last result."""
    seconds = []
    for _ in range(runs):
        gc.collect()
        start = time.process_time()
        result = work()
        seconds.append(time.process_time() - start)
    return min(seconds), result


def first_release_command(checkout: str | None = None) -> tuple[str, ...]:
    """The `fxlens` command of the first release, from `checkout` or else from this repository's history."""
    folder = Path(checkout or Path(__file__).parent / ".cache" / FIRST_RELEASE).resolve()
    if not checkout and not folder.exists():
        archive = subprocess.check_output(["git", "archive", FIRST_RELEASE], cwd=Path(__file__).parents[1])
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(folder, filter="data")
        compileall.compile_dir(folder, quiet=2)
    return sys.executable, "-P", "-c", _START, str(folder)
