import os
import signal
import subprocess
import sys
import textwrap

import pytest

import fxlens
from viewer.cli import main

FXLENS = [sys.executable, "-P", "-m", "viewer.cli"]
COMPILE = "torch.compile(lambda x: x.sin(), backend='eager')(torch.ones(2))"


def run(folder, source, *arguments, launcher=()):
    (folder / "script.py").write_text(textwrap.dedent(source))
    command = [*launcher, *FXLENS, "run", "-o", "out", "script.py", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)


def test_the_script_sees_what_it_sees_under_python(tmp_path):
    for name in ("viewer", "planners", "samples"):
        (tmp_path / f"{name}.py").write_text("OWNER = 'user'")
    source = """
        import atexit, os, sys
        import planners, samples, viewer
        print(viewer.OWNER, planners.OWNER, samples.OWNER, "torch" in sys.modules, "streamlit" in sys.modules)
        print(__name__, __file__, __spec__, sys.argv, sys.path, sorted(os.environ))
        atexit.register(lambda: print(sys.modules["__main__"].viewer.OWNER))
    """
    arguments = ["-o", "theirs", "--", "--trace-passes", "two words"]
    ours = run(tmp_path, source, *arguments)
    plain = subprocess.run([sys.executable, "script.py", *arguments], cwd=tmp_path, capture_output=True, text=True)
    assert ours.stdout == plain.stdout
    assert ours.stdout.startswith("user user user False False")
    assert "caches are bypassed" in ours.stderr
    assert "nothing was compiled" in ours.stderr


@pytest.mark.parametrize(
    ("source", "status"),
    [("raise SystemExit(7)", 7), ("1 / 0", 1), ("def (", 1), ("raise KeyboardInterrupt", -signal.SIGINT)],
)
def test_it_exits_as_the_script_did(tmp_path, source, status):
    done = run(tmp_path, source)
    assert done.returncode == status
    assert status < 0 or "capturing" not in done.stderr


def test_an_exception_that_the_script_turns_into_an_exit_is_recorded(tmp_path):
    source = f"""
        import sys, torch
        {COMPILE}
        try:
            {{}}["batch"]
        except KeyError:
            sys.exit(3)
    """
    assert run(tmp_path, source).returncode == 3
    assert fxlens.load(tmp_path / "out").notes == ["The program stopped with KeyError: 'batch'"]


def test_a_killed_script_leaves_its_graphs(tmp_path):
    done = run(tmp_path, f"import os, torch\nos.chdir('..')\n{COMPILE}\nos.kill(os.getpid(), 9)")
    assert done.returncode == -signal.SIGKILL
    assert [graph.stage for graph in fxlens.load(tmp_path / "out").graphs] == ["dynamo"]


def test_child_processes_are_recorded_too(tmp_path):
    source = f"""
        import multiprocessing, torch
        def work():
            {COMPILE}
        if __name__ == "__main__":
            torch.compile(lambda x: x.cos(), backend="eager")(torch.ones(2))
            for method in ("fork", "spawn"):
                child = multiprocessing.get_context(method).Process(target=work)
                child.start()
                child.join()
    """
    assert run(tmp_path, source).returncode == 0
    assert [graph.nodes[1].target for graph in fxlens.load(tmp_path / "out").graphs] == ["cos", "sin", "sin"]
    assert sorted(os.listdir(tmp_path)) == ["out", "script.py"]


def test_under_torchrun_each_rank_writes_a_file(tmp_path):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--no-python"]
    torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    assert run(tmp_path, f"import torch\n{COMPILE}", launcher=torchrun).returncode == 0
    assert sorted(os.listdir(tmp_path / "out")) == ["rank0.fxl", "rank1.fxl"]
    assert [graph.rank for graph in fxlens.load(tmp_path / "out").graphs] == [0, 1]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["-o", "out.fxl"], "name the script"),
        (["-o", "out.fxl", "missing.py"], "missing.py: there is no such file"),
        (["-o", "script.py", "script.py"], "would overwrite a script"),
        (["-o", "script.py/out.fxl", "script.py"], "needs a folder"),
        (["-o", "/proc/out.fxl", "script.py"], "cannot be written"),
    ],
)
def test_mistakes_are_refused_before_the_script_runs(tmp_path, monkeypatch, capsys, words, cause):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "execv", lambda *_: pytest.fail("the script ran"))
    (tmp_path / "script.py").write_text("pass")
    assert main(["run", *words]) == 2
    assert cause in capsys.readouterr().err


def test_files_of_an_earlier_run_with_more_ranks_are_named(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    for rank in range(4):
        (tmp_path / f"rank{rank}.fxl").touch()
    with fxlens.capture(tmp_path):
        pass
    assert ": rank2.fxl, rank3.fxl." in capsys.readouterr().err
