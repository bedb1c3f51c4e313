"""The `fxlens` command."""

import argparse
import importlib
import io
import os
import sys
import warnings
from collections.abc import Sequence

from fxlens.errors import FxlensError
from fxlens.limits import collect_rarely
from viewer import NEEDS_FULL_INSTALL, is_fully_installed

COMMANDS = {
    "view": "open the dashboard",
    "check": "look for faults in files, and print the findings and the memory",
    "run": "run a script, and record the graphs that it compiles or its whole training steps",
    "fit": "find the largest batch size, or other value, with which a script fits in memory",
    "dump": "save what each rank of a job under `fxlens run` is doing, without ending the job",
    "plan": "predict a recorded step's peak memory after a change, or find a change that makes it fit",
    "order": "search for the node order with the lowest peak memory",
    "diff": "show what changed between two graphs, stages or runs",
    "repro": "cut a graph down to the smallest that shows a finding",
    "report": "write the findings and the memory as one HTML file that works offline",
    "share": "share files for review and print the link, or manage your shares",
    "serve": "run the team server",
}
"""Modules of this package, each with `add_arguments(parser)` and `run(arguments) -> int`."""


def main(argv: Sequence[str] | None = None) -> int:
    # Python's parser warns about odd text in an upload, and calls that text `<unknown>`.
    warnings.filterwarnings("ignore", module="<unknown>")
    collect_rarely()
    words = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(
        prog="fxlens",
        description="Find out why a PyTorch job crashed, hung or ran out of memory.",
        epilog="Record a job with `fxlens run`, and open the file with `fxlens view` or `fxlens check`.",
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        if words[:1] == [name]:  # Only the chosen command is imported.
            # This is checked now, because most imports come late, and some in a child process.
            if name not in ("run", "dump") and not is_fully_installed():
                print(f"fxlens: `fxlens {name}` {NEEDS_FULL_INSTALL}", file=sys.stderr)
                return 2
            module = importlib.import_module(f"{__name__}.{name}")
            module.add_arguments(command)
    arguments = parser.parse_args(words)
    if sys.stdout is None:  # It was closed, as by `>&-`.
        sys.stdout = open(os.devnull, "w")  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):  # In a notebook, or under `redirect_stdout`, it is not.
        sys.stdout.reconfigure(errors="backslashreplace")  # A CI log may be ASCII, and a graph's names are not.
    try:
        status: int = module.run(arguments)
        sys.stdout.flush()  # A closed pipe then fails here, and not while Python exits.
        return status
    except FxlensError as error:
        print(f"fxlens: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        _discard_output()
        return 141
    except OSError as error:
        _discard_output()
        print(f"fxlens: {error.filename or 'input or output failed'}: {error.strerror or error}.", file=sys.stderr)
        return 2


def _discard_output() -> None:
    """Python flushes stdout once more as it exits, and would fail again."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
