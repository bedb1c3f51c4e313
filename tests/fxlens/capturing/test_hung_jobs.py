"""`fxlens run` on jobs that really hang on gloo, and on programs that get SIGTERM."""

import os
import signal
import subprocess
import sys
import time

import pytest

import fxlens
from fxlens.capturing import guard
from planners.analysis import analyse
from viewer.cli import main

JOB = """\
import os, pathlib, time, torch, torch.distributed as dist, torch.testing._internal.distributed.fake_pg
torch.set_num_threads(1)
rank = int(os.environ["RANK"])
dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=rank, world_size=3)
pair = dist.new_group([1, 2], group_desc="pair")
dist.new_group([0, 1, 2], backend="fake")  # torchtitan makes one for each mesh dimension that it does not use.
x = torch.ones(4)
dist.all_gather([torch.ones(4) for _ in range(3)], x)
dist.scatter(x, [torch.ones(4) for _ in range(3)] if rank == 0 else None)
dist.all_to_all_single(torch.ones(6), torch.ones(3 + 3 * rank), [1, 2, 3], [1 + rank] * 3)
def reach(stage):
    pathlib.Path(f"{stage}_{rank}").touch()
reach("stalled")
if rank == 2:
    while not os.path.exists("go"): time.sleep(0.05)
if rank > 0:
    dist.all_reduce(x, group=pair)
dist.barrier()
reach("circle")
if rank > 0:
    dist.irecv(x, src=3 - rank).wait()
dist.barrier()
"""


def start(folder, script, **environment):
    (folder / "job.py").write_text(script)
    command = [sys.executable, "-m", "viewer.cli", "run", "-o", "out", "job.py"]
    root = os.path.dirname(os.path.dirname(fxlens.__file__))
    environment = os.environ | {"PYTHONPATH": root} | environment
    return subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True)


def await_ranks(folder, stage, ranks):
    while len(list(folder.glob(f"{stage}_*"))) < len(ranks):
        assert all(rank.poll() is None for rank in ranks)
        time.sleep(0.1)
    time.sleep(2.5)  # A shorter wait is no hang.


def test_a_hung_job_is_dumped_goes_on_and_is_dumped_again_by_sigterm(tmp_path):
    ranks = [start(tmp_path, JOB, RANK=str(rank), WORLD_SIZE="3") for rank in range(3)]
    try:
        await_ranks(tmp_path, "stalled", ranks)
        assert main(["dump", str(tmp_path / "out")]) == 0
        [stall] = analyse(fxlens.load(tmp_path / "out")).all_findings()
        (tmp_path / "go").touch()
        await_ranks(tmp_path, "circle", ranks)
        for rank in ranks:
            rank.terminate()
        assert [rank.wait(60) for rank in ranks] == [-signal.SIGTERM] * 3
    finally:
        for rank in ranks:
            rank.kill()
            rank.communicate()
    assert stall.message == (
        "Rank 2 never reached all-reduce 1 of pair (job.py:17); it is at job.py:15. Ranks 0 and 1 wait for it."
    )
    [circle] = analyse(fxlens.load(tmp_path / "out")).all_findings()
    assert (circle.ranks, circle.cause) == ([1, 2], "circle") and "job.py:21" in circle.message


KILL = "os.kill(os.getpid(), signal.SIGTERM); time.sleep(0.3); print('went on')"
PROGRAMS = {
    "default": f"print(signal.getsignal(signal.SIGTERM), signal.set_wakeup_fd(-1), flush=True); {KILL}",
    "handler": f"print(signal.signal(signal.SIGTERM, lambda *_: print('handled'))); {KILL}",
    "exits": f"signal.signal(signal.SIGTERM, lambda *_: sys.exit(7)); {KILL}",
    "ignored": f"signal.signal(signal.SIGTERM, signal.SIG_IGN); {KILL}",
    "restored": f"signal.signal(signal.SIGTERM, signal.signal(signal.SIGTERM, print)); {KILL}",
    "asyncio": "import asyncio; loop = asyncio.new_event_loop(); loop.add_signal_handler(15, loop.stop)\n"
    f"loop.call_soon(os.kill, os.getpid(), 15); loop.run_forever(); loop.close(); print('stopped', flush=True); {KILL}",
    "child": "import multiprocessing as mp; child = mp.get_context('fork').Process(target=time.sleep, args=[60])\n"
    "child.start(); child.terminate(); child.join(); time.sleep(0.3); print(child.exitcode)",
}


@pytest.mark.parametrize("program", PROGRAMS.values(), ids=PROGRAMS)
def test_sigterm_does_to_a_program_what_it_does_without_capture(tmp_path, program):
    captured = start(tmp_path, f"import os, signal, sys, time\n{program}")
    plain = subprocess.run([sys.executable, "job.py"], cwd=tmp_path, stdout=subprocess.PIPE, text=True, timeout=60)
    assert (captured.communicate(timeout=60)[0], captured.returncode) == (plain.stdout, plain.returncode)


@pytest.mark.parametrize(("disposition", "is_killed"), [(guard.FATAL, True), (guard.HANDLED, False)])
def test_the_guard_kills_only_a_program_that_sigterm_should_have_ended(disposition, is_killed):
    script = "import sys; from fxlens.capturing import guard; guard.GRACE_SECONDS = 0; guard.guard(int(sys.argv[1]))"
    with subprocess.Popen(["sleep", "60"]) as program:
        command = [sys.executable, "-c", script, str(program.pid)]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as guarding:
            guarding.stdin.write(disposition + bytes([signal.SIGTERM]))
            assert guarding.stdout.read(1) == bytes([signal.SIGTERM])
            if is_killed:
                guarding.wait(60)
        program.terminate()
    assert program.returncode == (-signal.SIGKILL if is_killed else -signal.SIGTERM)


STOPPED = """\
import multiprocessing, os, signal, sys, torch, torch.distributed as dist
def train(rank):
    dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=rank, world_size=2)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    for step in range(3):
        if (rank, step) == (1, 2):
            STOP
        dist.all_reduce(torch.ones(4))
for rank in range(2):
    multiprocessing.get_context("fork").Process(target=train, args=[rank]).start()
"""


@pytest.mark.parametrize(
    ("stop", "blamed"),
    [("signal.raise_signal(signal.SIGTERM)", []), ("signal.raise_signal(signal.SIGINT)", []), ("1 / 0", [[1]])],
)
def test_a_rank_is_blamed_for_leaving_only_if_no_signal_told_it_to(tmp_path, stop, blamed):
    start(tmp_path, STOPPED.replace("STOP", stop)).communicate(timeout=120)
    bundle = fxlens.load(tmp_path / "out")
    findings = analyse(bundle).all_findings()
    assert len(bundle.runs) == 2 and [finding.ranks for finding in findings] == blamed
    assert all("raised ZeroDivisionError" in each.message and "exception" in each.fix for each in findings)


def test_sigterm_while_a_rank_saves_its_exception_loses_nothing(tmp_path):
    script = (
        "import signal\nclass Late(Exception):\n    def __str__(self): signal.raise_signal(15); return ''\nraise Late"
    )
    start(tmp_path, script, RANK="0", WORLD_SIZE="2").communicate(timeout=60)
    assert "Rank 0 raised Late at job.py:4." in analyse(fxlens.load(tmp_path / "out")).spanning.details["ranks"].scope


IN_A_BLOCK = """\
import multiprocessing, os, signal, fxlens, torch, torch.distributed as dist
def train(rank):
    dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=rank, world_size=2)
    with fxlens.capture("healthy"):
        assert signal.set_wakeup_fd(-1) == -1
        dist.all_reduce(torch.ones(4))
    with fxlens.capture("out"):
        dist.all_reduce(torch.ones(4) * (1 / (1 - rank)))
for rank in range(2):
    multiprocessing.get_context("fork").Process(target=train, args=[rank]).start()
"""


def test_the_capture_of_a_block_saves_its_recorder_if_it_raises(tmp_path):
    (tmp_path / "job.py").write_text(IN_A_BLOCK)
    root = os.path.dirname(os.path.dirname(fxlens.__file__))
    subprocess.run([sys.executable, "job.py"], cwd=tmp_path, env=os.environ | {"PYTHONPATH": root}, timeout=120)
    assert fxlens.fxl.loads((tmp_path / "healthy" / "rank0.fxl").read_bytes()).graphs == []
    [finding] = analyse(fxlens.load(tmp_path / "out")).all_findings()
    assert finding.message.startswith("Rank 1 never reached all-reduce 2 of the default group (job.py:8); it raised")
