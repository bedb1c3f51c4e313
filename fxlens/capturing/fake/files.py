"""Sends what a script writes to a scratch folder, so that a fake run leaves the files of the real job as they are.

Skipping `torch.save` would not be enough. A script opens a checkpoint for writing before it saves to it, renames a new
one over the old, and deletes the oldest.
"""

import builtins
import contextlib
import io
import os
import shutil
import sys
import tempfile
from collections.abc import Callable
from typing import Any

from fxlens.capturing.frames import is_standard_library

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_Original = Callable[..., Any]


def _caches() -> list[str]:
    """Lists the folders for downloads and compiled code.

    Not their parents, such as HF_HOME, which may hold checkpoints.
    """
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    hugging_face = os.environ.get("HF_HOME") or os.path.join(cache, "huggingface")
    named = ("HF_HUB_CACHE", "HF_DATASETS_CACHE", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")
    return [
        *(os.path.join(hugging_face, one) for one in ("hub", "datasets", "modules", "xet")),
        os.path.join(os.environ.get("TORCH_HOME") or os.path.join(cache, "torch"), "hub"),
        os.path.join(cache, "torch_extensions"),
        *filter(None, map(os.environ.get, named)),
    ]


def _is_capture() -> bool:
    """Whether capture itself is writing, and not the script."""
    frame: Any = sys._getframe()
    while frame is not None:
        name, file = frame.f_globals.get("__name__", ""), frame.f_code.co_filename
        if not is_standard_library(file) and name != __name__:
            return name.startswith("fxlens.") and not name.startswith(__package__)
        frame = frame.f_back
    return False


class Overlay:
    def __init__(self, on_change: Callable[[], None]) -> None:
        self._on_change = on_change
        self._root = os.path.realpath(tempfile.mkdtemp(prefix="fxlens-"))
        self._free = tuple(os.path.join(os.path.realpath(one), "") for one in (self._root, "/proc", *_caches()))
        self._copies: dict[str, str] = {}
        """The scratch file that stands in for each file, by its real path."""
        self._folders: list[str] = []
        self.is_active = False

    def install(self) -> None:
        """Replaces the functions that change files.

        They stay to the end, since the script's exit handlers may save too.
        """
        self.is_active = True
        tempfile.tempdir = self._root
        handlers: list[tuple[Any, str, _Original]] = [
            (builtins, "open", self._open),
            (io, "open", self._open),
            (os, "open", self._open_descriptor),
            (os, "mkdir", self._make_folder),
            (shutil, "rmtree", self._remove),
            *((os, name, self._remove) for name in ("remove", "unlink", "rmdir", "truncate")),
            *((os, name, self._rename) for name in ("rename", "replace")),
            *((os, name, self._link) for name in ("link", "symlink")),
            *((os, name, self._look) for name in ("stat", "chmod", "utime", "listxattr")),
        ]
        for owner, name, handler in handlers:
            if original := getattr(owner, name, None):
                setattr(owner, name, _Handled(original, handler, self))

    def close(self) -> None:
        """Removes the scratch folder, and those still empty of the real folders that were made for C code."""
        self.is_active = False
        for folder in reversed(self._folders):
            with contextlib.suppress(OSError):
                os.rmdir(folder)
        shutil.rmtree(self._root, ignore_errors=True)
        self.is_active = True

    def _protected(self, path: Any, folder: int | None = None) -> str | None:
        """Returns the real path of a file that the script must not change."""
        if isinstance(path, int) or _is_capture():
            return None
        path = os.fsdecode(path)
        if folder is not None:
            path = os.path.join(f"/proc/self/fd/{folder}", path)
        if os.path.abspath(path).startswith("/dev/") and not path.startswith("/dev/shm/"):
            return None  # /dev/stdout is a link to wherever the output goes.
        real = os.path.realpath(path)
        return None if (real + os.sep).startswith(self._free) else real

    def for_reading(self, path: Any) -> Any:
        if not self._copies or isinstance(path, int):
            return path
        return self._copies.get(os.path.realpath(os.fsdecode(path)), path)

    def for_writing(self, path: Any, keep: bool, folder: int | None = None) -> Any:
        """Returns the path to write to in place of `path`.

        `keep` says that the script may read the present contents.
        """
        if (real := self._protected(path, folder)) is None or os.path.isdir(real):
            return path
        self._on_change()
        if real not in self._copies:
            copy = os.path.join(tempfile.mkdtemp(dir=self._root), os.path.basename(real))
            if keep and os.path.isfile(real):
                shutil.copyfile(real, copy)
            self._copies[real] = copy
        return self._copies[real]

    def _open(self, original: _Original, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        if set(mode).isdisjoint("wax+"):
            return original(self.for_reading(file), mode, *args, **kwargs)
        return original(self.for_writing(file, "+" in mode and "w" not in mode), mode, *args, **kwargs)

    def _open_descriptor(self, original: _Original, path: Any, flags: int, *args: Any, **kwargs: Any) -> Any:
        if not flags & _WRITING:
            return original(self.for_reading(path), flags, *args, **kwargs)
        keep = bool(flags & os.O_RDWR) and not flags & os.O_TRUNC
        return original(self.for_writing(path, keep, kwargs.get("dir_fd")), flags, *args, **kwargs)

    def _look(self, original: _Original, path: Any, *args: Any, **kwargs: Any) -> Any:
        return original(self.for_reading(path), *args, **kwargs)

    def _make_folder(self, original: _Original, path: Any, *args: Any, **kwargs: Any) -> None:
        original(path, *args, **kwargs)
        if real := self._protected(path, kwargs.get("dir_fd")):
            self._folders.append(real)

    def _remove(self, original: _Original, path: Any, *args: Any, **kwargs: Any) -> None:
        if (real := self._protected(path, kwargs.get("dir_fd"))) is None:
            original(path, *args, **kwargs)
        else:
            self._on_change()
            self._copies.pop(real, None)

    def _rename(self, original: _Original, src: Any, dst: Any, **kwargs: Any) -> None:
        source, target = self._protected(src, kwargs.get("src_dir_fd")), self._protected(dst, kwargs.get("dst_dir_fd"))
        if source is None and target is None:
            original(src, dst, **kwargs)
        elif source is None or source in self._copies:
            original(self._copies.pop(source or "", src), self.for_writing(dst, False, kwargs.get("dst_dir_fd")))
        else:
            self._on_change()

    def _link(self, original: _Original, src: Any, dst: Any, *args: Any, **kwargs: Any) -> None:
        if self._protected(dst) is None:
            original(src, dst, *args, **kwargs)
        else:
            self._on_change()


class _Handled:
    """Stands in for a built-in function. Unlike a Python function, it does not become a method as a class attribute."""

    def __init__(self, original: _Original, handler: _Original, overlay: Overlay) -> None:
        self.__wrapped__, self._handler, self._overlay = original, handler, overlay

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not self._overlay.is_active:
            return self.__wrapped__(*args, **kwargs)
        return self._handler(self.__wrapped__, *args, **kwargs)
