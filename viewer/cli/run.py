"""`fxlens run`."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from fxlens import limits
from fxlens.capturing.output import destination
from fxlens.errors import Unavailable, Unreadable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o",
        "--output",
        required=True,
        type=Path,
        metavar="OUT",
        help="the .fxl file to write; under torchrun, a folder that gets one for each rank",
    )
    parser.add_argument(
        "--steps", type=count, metavar="N", help="also record all that the program runs, up to its Nth optimizer step"
    )
    parser.add_argument("--fake", action="store_true", help="run on fake tensors, with no GPU, and stop after step N")
    parser.add_argument("--world-size", type=count, metavar="W", help="with --fake: run as rank 0 of W ranks")
    parser.add_argument("--trace-passes", action="store_true", help="find the FX pass or fusion round behind a fault")
    parser.add_argument("-m", dest="is_module", action="store_true", help="SCRIPT is a module, as for `python -m`")
    # One list: argparse would drop a `--` that follows a separate SCRIPT argument.
    parser.add_argument(
        "program",
        nargs=argparse.REMAINDER,
        metavar="SCRIPT [ARG...]",
        help="the script, which needs no change, and its arguments",
    )


def count(text: str) -> int:
    if not (text.isascii() and text.isdigit() and int(text) > 0):
        raise argparse.ArgumentTypeError(f"give a whole number above 0, not {text!r}")
    return int(text)


def run(arguments: argparse.Namespace) -> int:
    program = arguments.program[1:] if arguments.program[:1] == ["--"] else arguments.program
    if not program:
        raise Unreadable("run", "name the script to run, as in `fxlens run -o out.fxl train.py`.")
    if arguments.fake and not arguments.steps:
        raise Unreadable("run", "--fake needs --steps, as in `fxlens run --steps 2 --fake -o out.fxl train.py`.")
    if arguments.world_size and not arguments.fake:
        raise Unreadable("run", "--world-size needs --fake; start real ranks with torchrun.")
    if not arguments.is_module:
        check_script(Path(program[0]), arguments.output)
    check_output(arguments.output)
    mode = f"{'module' if arguments.is_module else 'script'},{'trace' if arguments.trace_passes else 'stages'}"
    if arguments.steps:
        limits.RECORDED_NODES.check("run", 0)  # A bad setting is refused now, in plain words.
        mode += f",steps={arguments.steps}"
    if arguments.fake:
        mode += f",fake,ranks={arguments.world_size or ''}"
    # A new interpreter, so that the script's own viewer.py or planners.py is not shadowed by ours.
    command = [sys.executable, "-P", *(["-u"] if sys.stdout.write_through else [])]  # type: ignore[union-attr]
    command += ["-m", "fxlens.capturing", str(arguments.output), mode, *program]
    if os.name == "posix":  # Elsewhere, exec keeps neither the process nor its exit status.
        os.execv(sys.executable, command)
    return subprocess.call(command)


def check_script(script: Path, out: Path) -> None:
    if not script.is_file():
        raise Unreadable(
            str(script), "this is a folder, not a script." if script.is_dir() else "there is no such file."
        )
    if out.suffix == ".py" or (out.exists() and out.samefile(script)):
        raise Unreadable(str(out), "the capture would overwrite a script; give -o a name such as out.fxl.")


def check_output(out: Path) -> None:
    """Checks that the capture can be written now, and not after an hour of training."""
    folder = destination(out).parent
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise Unavailable(str(folder), f"the capture needs a folder here: {error.strerror}.") from error
    try:
        tempfile.TemporaryFile(dir=folder).close()  # Permission bits mislead for root and on network file systems.
    except OSError as error:
        raise Unavailable(str(folder), f"the capture cannot be written to this folder: {error.strerror}.") from error
