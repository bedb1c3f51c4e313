"""`fxlens repro`."""

import argparse
import re
from pathlib import Path

from fxlens.errors import Unavailable, Unreadable
from fxlens.wording import listed
from viewer.api import repro
from viewer.cli.options import add_paths, add_settings, settings_from, write_files
from viewer.text import printable

_TEST_SIGNATURE = b"A graph that fxlens cut down"
_REPORT_SIGNATURE = b"Found by fxlens."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_paths(parser)
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        required=True,
        metavar="OUT",
        help="the folder for the graph, its test and a bug report; or NAME.fxl, and the other two go beside it",
    )
    parser.add_argument(
        "--anonymise", "--anonymize", action="store_true", help="replace names, source lines and custom ops"
    )
    which = parser.add_argument_group("which finding (default: the worst, in the first graph that has it)")
    which.add_argument("--rule", metavar="RULE", help="a finding of this rule")
    which.add_argument("--node", metavar="NAME", help="a finding that concerns this node")
    which.add_argument("--graph", metavar="STAGE|N", help="a finding in this stage, or in the Nth graph")
    add_settings(parser)


def run(arguments: argparse.Namespace) -> int:
    which = {"rule": arguments.rule, "node": arguments.node, "graph": arguments.graph}
    found = repro(arguments.paths, settings=settings_from(arguments), anonymise=arguments.anonymise, **which)
    files = found.files
    graph, test, report = _destinations(arguments.output)
    _check_ours(test, _TEST_SIGNATURE)
    _check_ours(report, _REPORT_SIGNATURE)
    write_files({graph: files.graph, test: files.test, report: files.report}, arguments)
    print(files.summary, *(printable(f"  {path}") for path in (graph, test, report)), sep="\n")
    others = (other for other in found.others if other.nodes != found.finding.nodes)
    if rest := [f"--rule {other.rule} --node {other.nodes[0]}" for other in others]:
        print(printable(f"Other findings: {listed(list(dict.fromkeys(rest)))}"))
    return 0


def _destinations(output: Path) -> tuple[Path, Path, Path]:
    """Returns the paths of the graph, the test and the report."""
    if output.suffix not in (".fxl", ".py") or output.is_dir():
        return output / "repro.fxl", output / "test_repro.py", output / "repro.md"
    beside = output.with_name(f"test_{re.sub(r'[^0-9A-Za-z]', '_', output.stem)}.py")
    return output.with_suffix(".fxl"), output if output.suffix == ".py" else beside, output.with_suffix(".md")


def _check_ours(path: Path, signature: bytes) -> None:
    """Refuses to overwrite a file that fxlens did not write. The user named OUT, but not the files beside it."""
    try:
        ours = not path.exists() or signature in path.read_bytes()
    except OSError as error:
        raise Unavailable(str(path), f"cannot be written. {error.strerror}.") from error
    if not ours:
        raise Unreadable(str(path), "fxlens did not write this file, so it was not overwritten.")
