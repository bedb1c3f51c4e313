"""The folder in which this process and its children keep uploads while they read them.

The process holds a lock on the folder, which the system releases however the process ends. A folder that nobody has
locked was therefore left by a process that was killed.
"""

import atexit
import contextlib
import os
import shutil
import tempfile
import threading
from pathlib import Path

_PREFIX = "fxlens-scratch-"
_lock = threading.Lock()
_folders: dict[str, Path] = {}


def folder() -> Path:
    parent = tempfile.gettempdir()
    with _lock:
        if parent not in _folders or not _folders[parent].is_dir():  # Systems clean their temporary folder.
            _folders[parent] = _new_folder(parent)
        return _folders[parent]


def remove_leftovers() -> None:
    """Removes the folders of this user's processes that are gone."""
    for found in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError):
            if os.name == "posix" and found.lstat().st_uid == os.getuid():
                handle = _locked(found)
                shutil.rmtree(found, ignore_errors=True)
                os.close(handle)


def _new_folder(parent: str) -> Path:
    made = Path(tempfile.mkdtemp(prefix="fxlens-", dir=parent))
    if os.name == "posix":
        with contextlib.suppress(OSError):  # On a file system without locks it is never taken for a leftover.
            _locked(made)
            made = made.rename(made.with_name(_PREFIX + os.urandom(8).hex()))
    atexit.register(_remove_own, made, os.getpid())
    return made


def _remove_own(made: Path, maker: int) -> None:
    if os.getpid() == maker:  # A forked process inherits exit handlers.
        shutil.rmtree(made, ignore_errors=True)


def _locked(path: Path) -> int:
    """Locks a folder for as long as the returned descriptor is open, or raises `OSError`."""
    import fcntl

    handle = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(handle)
        raise
    return handle
