"""Turns files into a bundle. The format is told from the content; nothing in a file is run."""

from __future__ import annotations

import os
import warnings
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from fxlens.errors import Unreadable
from fxlens.fxl import parts_folders
from fxlens.limits import collector_paused
from fxlens.model import Bundle

if TYPE_CHECKING:
    from fxlens.readers.source import Source


def load(*paths: str | os.PathLike[str]) -> Bundle:
    """Reads files, folders and archives of any format that fxlens knows, as one upload."""
    return read_paths([Path(path) for path in paths])


def read_paths(paths: Sequence[Path]) -> Bundle:
    """Reads files, folders and archives as one upload. Bad input raises `Unreadable`."""
    return _read([(str(path), _with_parts(Path(path))) for path in paths])


def _with_parts(path: Path) -> Path | list[Source]:
    """Adds the files that the child processes of a killed capture have left beside its .fxl file."""
    from fxlens.readers.source import Source

    folders = parts_folders(path) if os.path.isfile(path) else []
    parts = [part for folder in folders for part in sorted(folder.glob("*.fxl"))]
    return [Source(str(file), partial(_opened, file)) for file in (path, *parts)] if parts else path


def _opened(path: Path) -> BinaryIO:
    return path.open("rb")


def read_sources(sources: Sequence[Source]) -> Bundle:
    """Reads sources as one upload. Those whose names start with the same folder are read as that folder."""
    groups: dict[str | int, list[Source]] = {}
    for at, source in enumerate(sources):
        folder, slash, _ = source.name.partition("/")
        groups.setdefault(folder if folder and slash else at, []).append(source)
    return _read([(str(key) if len(group) > 1 else group[0].name, group) for key, group in groups.items()])


def _read(inputs: Sequence[tuple[str, Path | list[Source]]]) -> Bundle:
    # Imported here, so that importing one reader does not import all that uses it.
    from fxlens.readers.containers.unpacking import Unpacker
    from fxlens.readers.upload import Upload

    if not inputs:
        raise Unreadable("the upload", "it holds no files.")
    upload = Upload()
    with closing(Unpacker()) as unpacker, collector_paused(), warnings.catch_warnings():
        # Python's parser warns about odd text, such as `1if`, on the standard error stream.
        warnings.filterwarnings("ignore", module="<unknown>")
        try:
            for name, item in inputs:
                if isinstance(item, Path):
                    upload.add(name, unpacker.files_at(item))
                else:
                    upload.add(name, unpacker.files_among(name, item) if len(item) > 1 else unpacker.files_in(item[0]))
            return upload.bundle()
        except MemoryError as error:
            raise Unreadable(name, "there is not enough memory to read it.") from error
