import multiprocessing
import os
import signal

from benchmarks.sweep import truth
from benchmarks.sweep.cases import CASES
from benchmarks.sweep.checking import check_all
from benchmarks.sweep.forks import Crash, in_forks
from benchmarks.sweep.tables import tables


def test_a_case_that_raises_or_is_killed_costs_no_other(capfd):
    raises, killed, *healthy = cases = CASES[:5]

    def work(case):
        if case == raises:
            raise ValueError("no such layer\nand a long story")
        if case == killed:
            os.kill(os.getpid(), signal.SIGKILL)
        return case.name * 10_000  # More than a pipe holds.

    assert dict(in_forks("compile", work, cases, jobs=2)) == {
        raises: Crash("ValueError: no such layer"),
        killed: Crash("its process ended with status -9"),
        **{case: case.name * 10_000 for case in healthy},
    }
    assert "compile 5/5" in capfd.readouterr().err


def test_cases_run_side_by_side():
    pair = multiprocessing.get_context("fork").Barrier(2, timeout=60)
    assert sorted(place for _, place in in_forks("check", lambda _: pair.wait(), CASES[:4], jobs=2)) == [0, 0, 1, 1]


def test_unfinished_cases_are_failures(tmp_path):
    crashed, damaged, _ = cases = CASES[:3]
    for case, file, text in ((crashed, truth.CRASH_FILE, "out of luck"), (damaged, truth.FILE, "{")):
        (tmp_path / case.name).mkdir()
        (tmp_path / case.name / file).write_text(text)
    outcomes = check_all(cases, tmp_path, jobs=2)
    causes = [failure.detail.partition(":")[0] for outcome in outcomes for failure in outcome.failures]
    assert causes == ["the compile crashed", "the check crashed", "the case was not compiled"]
    assert "out of luck" in tables(outcomes) and "| all | **0 of 3** |" in tables(outcomes)
