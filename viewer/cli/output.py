"""Writes a command's result to a file, and never over one that the command was told to read."""

import argparse
import os
from collections.abc import Mapping
from pathlib import Path

from fxlens.errors import Unreadable


def refuse_an_input(path: Path, arguments: argparse.Namespace, *also_read: Path | None) -> None:
    inputs = (other for other in (*arguments.paths, arguments.declare, *also_read) if other)
    if os.path.exists(path) and any(os.path.exists(other) and path.samefile(other) for other in inputs):
        raise Unreadable(str(path), "this is one of the inputs, so it was not overwritten.")


def write_files(files: Mapping[Path, str | bytes], arguments: argparse.Namespace, *also_read: Path | None) -> None:
    """If one of them is an input, none is written."""
    for path in files:
        refuse_an_input(path, arguments, *also_read)
    for path, content in files.items():
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.encode(errors="backslashreplace") if isinstance(content, str) else content)
        except OSError as error:
            raise Unreadable(str(path), f"cannot be written. {error.strerror}.") from error
