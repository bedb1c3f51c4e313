"""What the commands with a PATH share: their flags, and the writing of their output files."""

import argparse
import os
from collections.abc import Mapping
from pathlib import Path

from fxlens.errors import Unavailable, Unreadable
from fxlens.fxl import write_whole
from fxlens.readers.text.decoding import decode
from fxlens.settings import Settings
from viewer.text.parsing import parse_dims, parse_pairs

_LARGEST_DECLARATION = 1 << 20


def add_paths(parser: argparse.ArgumentParser, required: bool = True) -> None:
    about = "a file, a folder or an archive; several, such as one for each rank, are read together"
    parser.add_argument("paths", nargs="+" if required else "*", type=Path, metavar="PATH", help=about)


def add_settings(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("facts that the file lacks")
    group.add_argument("--inputs", metavar="SHAPES", help="the inputs' shapes in order, such as 'f32[8,32],i64[8]'")
    group.add_argument(
        "--dim",
        action="append",
        default=[],
        metavar="NAME=N",
        help="the value of a symbolic size, such as s0=128; repeatable",
    )
    group.add_argument("--mesh", metavar="NAME=N,...", help="the device mesh, such as dp=2,tp=4")
    group.add_argument(
        "--placement",
        action="append",
        default=[],
        metavar="INPUT=P",
        help="an input's placements, such as 'x=S(0)R'; repeatable",
    )
    group.add_argument(
        "--declare", type=Path, metavar="FILE.toml", help="a file of facts about custom ops, devices and workspaces"
    )


def settings_from(arguments: argparse.Namespace) -> Settings:
    declared = arguments.declare
    return Settings(
        inputs=arguments.inputs,
        dims=parse_dims(arguments.dim, "--dim"),
        mesh=arguments.mesh,
        placements=parse_pairs(arguments.placement, "--placement", "x=S(0)"),
        declare=_read_text(declared) if declared else None,
        declare_name=declared.name if declared else Settings().declare_name,
    )


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as stream:
            data = stream.read(_LARGEST_DECLARATION + 1)
    except OSError as error:
        raise Unreadable(str(path), f"{error.strerror}.") from error
    if len(data) > _LARGEST_DECLARATION:
        raise Unreadable(str(path), "a declaration file may hold 1 MiB at most.")
    return decode(data)


def refuse_an_input(path: Path, arguments: argparse.Namespace, *also_read: Path | None) -> None:
    inputs = (other for other in (*arguments.paths, arguments.declare, *also_read) if other)
    if os.path.exists(path) and any(os.path.exists(other) and path.samefile(other) for other in inputs):
        raise Unreadable(str(path), "this is one of the inputs, so it was not overwritten.")


def write_files(files: Mapping[Path, str | bytes], arguments: argparse.Namespace, *also_read: Path | None) -> None:
    """Writes the files, or none of them if one would overwrite an input."""
    for path in files:
        refuse_an_input(path, arguments, *also_read)
    for path, content in files.items():
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_whole(path, content.encode(errors="backslashreplace") if isinstance(content, str) else content)
        except OSError as error:
            raise Unavailable(str(path), f"cannot be written. {error.strerror}.") from error
