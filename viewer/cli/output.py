"""Writes a command's result to a file, and never over what the command read."""

import argparse
from collections.abc import Mapping
from pathlib import Path

from fxlens.errors import Unreadable


def write_files(files: Mapping[Path, str | bytes], arguments: argparse.Namespace, *also_read: Path | None) -> None:
    """If one of them is an input, none is written."""
    inputs = [path for path in (*arguments.paths, arguments.declare, *also_read) if path and path.exists()]
    try:
        for path in files:
            if path.exists() and any(map(path.samefile, inputs)):
                raise Unreadable(str(path), "this is one of the inputs, so it was not overwritten.")
        for path, content in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.encode(errors="backslashreplace") if isinstance(content, str) else content)
    except OSError as error:
        raise Unreadable(str(path), f"cannot be written. {error.strerror}.") from error
