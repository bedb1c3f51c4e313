"""Takes real architectures through capture, each format and whole steps, as docs/internals/sweep.md describes.

    python -m benchmarks.sweep [--installed] [--again] [--jobs N] [--folder FOLDER] [WORD...]

It needs benchmarks/requirements.txt, and uses tlparse if that is on the PATH. The files stay in FOLDER, so a
second run only checks them.
"""

import argparse
import importlib.util
import multiprocessing
import os
import shutil
import sys
from pathlib import Path

from benchmarks.sweep import truth
from benchmarks.sweep.cases import CASES, Case

_CHECKOUT = Path(__file__).resolve().parents[2]


def _prefer_installed(parser: argparse.ArgumentParser) -> None:
    sys.path[:] = [*(entry for entry in sys.path if Path(entry).resolve() != _CHECKOUT), str(_CHECKOUT)]
    found = importlib.util.find_spec("fxlens")
    if found is None or found.origin is None or Path(found.origin).resolve().parents[1] == _CHECKOUT:
        parser.error("this Python has no fxlens but the checkout's. Install the wheel, without --editable.")
    print(f"Using {Path(found.origin).parent}", file=sys.stderr)


def _cpu_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _compile(cases: list[Case], folder: Path, jobs: int) -> None:
    """In a process of its own, so that the checks run as a user's do: with no compiler imported."""
    for case in cases:
        shutil.rmtree(folder / case.name, ignore_errors=True)
    os.environ.update(
        TORCHINDUCTOR_CACHE_DIR=str(folder / "inductor"),
        TORCHINDUCTOR_FX_GRAPH_CACHE="0",
        TORCHINDUCTOR_AUTOGRAD_CACHE="0",
        TORCHINDUCTOR_COMPILE_THREADS="1",
        OMP_NUM_THREADS="1",
    )
    if not cases[0].is_steps:
        os.environ["TORCH_COMPILE_DEBUG"] = "1"
    from benchmarks.sweep.compiling import compile_all, record_all

    (record_all if cases[0].is_steps else compile_all)(cases, folder, jobs)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*", metavar="WORD", help="only the cases whose name holds one, such as llama")
    parser.add_argument("--folder", type=Path, default=_CHECKOUT / "benchmarks" / ".cache" / "sweep")
    parser.add_argument("--again", action="store_true", help="also compile the cases that the folder holds")
    parser.add_argument("--installed", action="store_true", help="test the installed fxlens, not the checkout's")
    parser.add_argument("--only", choices=("compile", "check"), help="do one half of the work")
    parser.add_argument("--jobs", type=int, default=_cpu_count(), metavar="N", help="cases at once; default: one a CPU")
    options = parser.parse_args()
    if options.jobs < 1:
        parser.error("--jobs must be at least 1.")
    if options.installed:
        _prefer_installed(parser)
    folder = options.folder.resolve()
    cases = [case for case in CASES if any(word in case.name for word in options.words or [""])]
    if not cases:
        parser.error(f"no case has such a name. The first is {CASES[0].name}.")
    missing = [case for case in cases if options.again or not (folder / case.name / truth.FILE).exists()]
    for is_steps in (True, False) if options.only != "check" else ():  # They set PyTorch up differently.
        if group := [case for case in missing if case.is_steps == is_steps]:
            compiler = multiprocessing.get_context("fork").Process(target=_compile, args=(group, folder, options.jobs))
            compiler.start()
            compiler.join()
    if options.only == "compile":
        return int(not all((folder / case.name / truth.FILE).exists() for case in cases))
    from benchmarks.sweep.agreement import GUESSED
    from benchmarks.sweep.checking import check_all
    from benchmarks.sweep.tables import tables

    outcomes = check_all(cases, folder, options.jobs)
    print(tables(outcomes))
    return int(any(failure.check != GUESSED for outcome in outcomes for failure in outcome.failures))


if __name__ == "__main__":
    sys.exit(main())
