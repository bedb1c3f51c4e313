"""`fxlens dump`."""

import argparse
import contextlib
import sys
import time
from pathlib import Path

from fxlens import fxl
from fxlens.capturing.watcher import POLL_SECONDS, dump_request
from fxlens.errors import Unavailable, Unreadable
from fxlens.wording import counted, listed


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "output", type=Path, metavar="OUT", help="the file or folder that the job was given with `fxlens run -o`"
    )
    parser.add_argument(
        "--timeout", type=float, default=30, metavar="SECONDS", help="how long to wait for the ranks (default: 30)"
    )


def run(arguments: argparse.Namespace) -> int:
    out: Path = arguments.output
    files = sorted(out.glob("*.fxl")) if out.is_dir() else [out] if out.exists() else []
    if not files:
        raise Unreadable(str(out), "no `fxlens run` has written here. Give the path that the job was given with -o.")
    files += [part for file in files for folder in fxl.parts_folders(file) for part in sorted(folder.glob("*.fxl"))]
    before = {file: _version(file) for file in files}
    request = dump_request(files[0].parent)
    try:
        request.write_text(f"{time.time_ns()}\n")
    except OSError as error:
        raise Unavailable(str(request), f"the request cannot be written: {error.strerror}.") from error
    started = time.monotonic()
    time.sleep(POLL_SECONDS * 1.5)  # A file may change for other reasons, so every rank gets its turn to look.
    while (silent := [file for file in files if _version(file) == before[file]]) and (
        time.monotonic() - started < arguments.timeout
    ):
        time.sleep(0.2)
    request.unlink(missing_ok=True)
    if len(silent) < len(files):
        print(f"Saved {counted(len(files) - len(silent), 'file')}, and the job goes on. Next: fxlens check {out}")
    if silent:
        names = listed([file.name for file in silent])
        print(f"fxlens: no answer for {names}. That process has ended, or holds Python's GIL.", file=sys.stderr)
    return 1 if silent else 0


def _version(file: Path) -> tuple[int, int] | None:
    with contextlib.suppress(OSError):
        status = file.stat()
        return status.st_ino, status.st_mtime_ns
    return None
