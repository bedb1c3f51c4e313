import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from fxlens import Unreadable
from tests.viewer.service.worker import jobs
from viewer.service import scratch, worker
from viewer.service.worker.pool import Pool

ROOT = Path(__file__).parents[4]
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@pytest.fixture
def fresh_pool(monkeypatch):
    pool = Pool()
    monkeypatch.setattr(worker, "_pool", pool)
    yield
    pool.close()


def ends(pid):
    deadline = time.monotonic() + 30
    while time.monotonic() < deadline:
        try:
            if Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z":
                return True
        except (FileNotFoundError, ProcessLookupError):
            return True
        time.sleep(0.02)
    return False


def test_one_warm_child_serves_job_after_job(fresh_pool):
    worker.warm()
    first = worker.call(os.getpid)
    assert first != os.getpid()
    assert list(worker.stream(range, 3)) == [0, 1, 2]
    assert worker.call(jobs.chatter) == ""
    with pytest.raises(Unreadable, match=r"^a\.txt, line 3: it is bad\.$"):
        worker.call(jobs.refuse)
    assert worker.call(os.getpid) == first


def test_an_unexpected_error_reaches_the_caller_and_retires_the_child():
    first = worker.call(os.getpid)
    with pytest.raises(ValueError, match="invalid literal"):
        worker.call(int, "x")
    assert worker.call(os.getpid) != first


def test_a_killed_child_is_reported_and_replaced():
    with pytest.raises(Unreadable, match=r"^big\.pkl: .* signal 9"):
        worker.call(jobs.crash, subject="big.pkl")
    assert worker.call(abs, -1) == 1


@on_linux
def test_a_child_that_died_while_idle_costs_no_job():
    idle = worker.call(os.getpid)
    os.kill(idle, 9)
    assert ends(idle)
    time.sleep(0.2)  # Its other thread goes a moment later.
    assert worker.call(abs, -1) == 1


def test_the_time_cap(monkeypatch):
    monkeypatch.setenv("FXLENS_WORKER_SECONDS", "1")
    with pytest.raises(Unreadable, match=r"^slow\.txt: .* more than 1 seconds.*FXLENS_WORKER_SECONDS"):
        worker.call(time.sleep, 600, subject="slow.txt")


@on_linux
def test_the_memory_cap(monkeypatch):
    monkeypatch.setenv("FXLENS_WORKER_MEMORY_MB", "700")
    assert worker.call(jobs.allocate, 20) == 20 << 20
    with pytest.raises(Unreadable, match=r"more than 700 MiB of memory"):
        worker.call(jobs.allocate, 800)


def test_torch_works_under_the_default_cap():
    assert worker.call(jobs.use_torch) == (1, 3)


@on_linux
def test_a_child_that_has_grown_is_retired(fresh_pool):
    grown = worker.call(jobs.grow, 200)
    assert ends(grown)


def test_a_long_job_blocks_no_other(tmp_path):
    slow = worker.stream(jobs.wait_for, tmp_path / "go")
    busy = next(slow)
    assert worker.call(os.getpid) != busy
    (tmp_path / "go").touch()
    assert list(slow) == ["done"]


def test_more_callers_than_children_each_get_their_own_answer(monkeypatch):
    monkeypatch.setenv("FXLENS_WORKERS", "2")
    with ThreadPoolExecutor(5) as threads:
        assert list(threads.map(lambda number: worker.call(str, number), range(10))) == list("0123456789")


@on_linux
def test_abandoning_a_stream_ends_its_work_and_its_files():
    stream = worker.stream(jobs.hold_the_gil)
    child, helper, file = next(stream)
    del stream
    assert ends(child) and ends(helper)
    assert not Path(file).exists()
    assert worker.call(abs, -2) == 2


def test_a_job_leaves_no_file_for_the_next():
    assert not Path(worker.call(jobs.leave_file)).exists()


def test_the_working_folder_is_not_on_the_path(fresh_pool, tmp_path, monkeypatch):
    (tmp_path / "viewer.py").write_text("raise SystemExit(7)")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", f".{os.pathsep}")
    monkeypatch.setenv("FXLENS_COOKIE_SECRET", "hush")
    assert str(tmp_path) not in worker.call(jobs.search_path)
    assert worker.call(os.getcwd) == str(tmp_path)
    assert worker.call(os.getenv, "FXLENS_COOKIE_SECRET") is None


@on_linux
def test_children_die_with_a_killed_server(tmp_path, monkeypatch):
    program = (
        "from tests.viewer.service.worker import jobs; from viewer.service import worker; "
        "stream = worker.stream(jobs.hold_the_gil); print(*next(stream)[:2], flush=True); next(stream)"
    )
    variables = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen([sys.executable, "-c", program], cwd=ROOT, env=variables, stdout=subprocess.PIPE) as server:
        child, helper = map(int, server.stdout.readline().split())
        server.kill()
    assert ends(child) and ends(helper)

    # The next start removes what it left, and nothing of a process that still runs.
    [left] = tmp_path.iterdir()
    assert any(left.iterdir())
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    own = scratch.folder()
    scratch.remove_leftovers()
    assert list(tmp_path.iterdir()) == [own]
