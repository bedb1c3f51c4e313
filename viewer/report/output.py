"""Writes a command's result to a file."""

from collections.abc import Sequence
from pathlib import Path

from fxlens.errors import Unreadable


def write_output(path: Path, text: str, inputs: Sequence[Path]) -> None:
    try:
        if path.exists() and any(source.exists() and path.samefile(source) for source in inputs):
            raise Unreadable(str(path), "this is one of the inputs, so it was not overwritten.")
        path.write_text(text, encoding="utf-8", errors="backslashreplace")
    except OSError as error:
        raise Unreadable(str(path), f"cannot be written. {error.strerror}.") from error
