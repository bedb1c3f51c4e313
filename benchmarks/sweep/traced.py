"""Compiles the sweep's cases, and programs that write in place, with --trace-passes. Any finding is a false alarm.

    python -m benchmarks.sweep.traced [--jobs N] [WORD...]

It needs benchmarks/requirements.txt, except for the cases whose name holds `mutating`.
"""

import argparse
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import fxlens
from benchmarks.sweep.cases import CASES, Case
from benchmarks.sweep.compiling import run_step, skip_kernels
from benchmarks.sweep.forks import Crash, in_forks
from benchmarks.sweep.models import specimen_of
from benchmarks.sweep.mutating import PROGRAMS
from fxlens.model.notes import NoteKind
from planners.analysis import analyse
from planners.findings import Severity


class _Outcome(NamedTuple):
    graphs: int
    after_a_pass: int
    alarms: list[str]


def _trace(case: Case) -> _Outcome:
    with tempfile.TemporaryDirectory() as folder:
        with fxlens.capture(path := Path(folder, "traced.fxl"), trace_passes=True):
            if case.name in PROGRAMS:
                PROGRAMS[case.name]()
            else:
                with specimen_of(case) as specimen:
                    run_step(case, specimen, "inductor")
        bundle = fxlens.load(path)
    analysis = analyse(bundle)
    findings = [each for each in analysis.all_findings() if each.severity is Severity.ERROR or "stale" in each.rule]
    alarms = [" ".join([f"[{each.rule}]", each.message, *each.evidence]) for each in findings]
    alarms += [str(note) for note in bundle.notes if note.kind is NoteKind.CAPTURE_FAILED]
    alarms += [gap.reason for each in analysis.graphs for gap in each.not_checked if gap.pass_name == "dependency"]
    return _Outcome(len(bundle.graphs), sum(bool(graph.after_pass) for graph in bundle.graphs), alarms)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*", metavar="WORD", help="only the cases whose name holds one, such as llama")
    parser.add_argument("--jobs", type=int, default=1, metavar="N", help="cases at once")
    options = parser.parse_args()
    everything = [*(Case(name, ()) for name in PROGRAMS), *CASES]
    cases = [case for case in everything if any(word in case.name for word in options.words or [""])]
    if not cases:
        parser.error(f"no case has such a name. The first is {everything[0].name}.")
    skip_kernels()
    failed = 0
    for case, result in in_forks("trace", _trace, cases, options.jobs):
        if isinstance(result, Crash):
            print(f"{case.name}: did not compile: {result.reason}")
        else:
            print(
                f"{case.name}: {result.graphs} graphs, {result.after_a_pass} after a pass", *result.alarms, sep="\n  "
            )
        failed += isinstance(result, Crash) or bool(result.alarms)
    print(f"{len(cases) - failed} of {len(cases)} cases are free of false alarms.")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
