"""A virtual environment with the programs and a wheel of the checkout, and the processes that run in it."""

import contextlib
import os
import shutil
import signal
import site
import subprocess
import sys
import sysconfig
import tempfile
import venv
from collections.abc import Iterator
from pathlib import Path

_CHECKOUT = Path(__file__).resolve().parents[2]
_REQUIREMENTS = Path(__file__).with_name("requirements.txt")
_IN_THE_WHEEL = ("fxlens", "planners", "viewer", "samples")
_MOST_SECONDS = 1800


class Failed(Exception):
    """A command that should have worked did not."""


class Environment:
    def __init__(self, folder: Path) -> None:
        self._root = folder / "venv"
        self.python, self.fxlens = (str(self._root / "bin" / name) for name in ("python", "fxlens"))
        self._variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | {
            "HF_HOME": str(folder / "huggingface"),
            "HF_HUB_OFFLINE": "1",
            "HF_DATASETS_OFFLINE": "1",
            "GLOO_SOCKET_IFNAME": "lo",
            "OMP_NUM_THREADS": "1",
        }

    def install(self) -> None:
        """PyTorch and fxlens's other dependencies are those of this Python, which is left as it is."""
        installed = self._root / "requirements.txt"
        if not installed.exists() or installed.read_text() != _REQUIREMENTS.read_text():
            venv.create(self._root, clear=True, symlinks=True)
            packages = sysconfig.get_path("purelib", "venv", {"base": str(self._root)})
            Path(packages, "outer.pth").write_text("\n".join(site.getsitepackages()))
            self._pip("-r", str(_REQUIREMENTS))
            shutil.copy(_REQUIREMENTS, installed)
        with tempfile.TemporaryDirectory() as copy:  # In the checkout, setuptools would reuse a stale build folder.
            for name in _IN_THE_WHEEL:
                shutil.copytree(_CHECKOUT / name, Path(copy, name), ignore=shutil.ignore_patterns("__pycache__"))
            for name in ("pyproject.toml", "README.md"):
                shutil.copy(_CHECKOUT / name, copy)
            for name in _IN_THE_WHEEL:
                for earlier in self._root.glob(f"lib/*/site-packages/{name}"):
                    shutil.rmtree(earlier)
            self._pip(copy)

    def _pip(self, *what: str) -> None:
        options = ["--quiet", "--no-deps", "--ignore-installed"]
        command = [sys.executable, "-m", "pip", "--python", self.python, "install", *options, *what]
        if subprocess.call(command, env=self._variables):
            raise Failed(f"pip could not install {' '.join(what)}.")

    @contextlib.contextmanager
    def started(self, command: list[str], log: Path, **variables: str) -> Iterator["subprocess.Popen[bytes]"]:
        """Starts a command in the folder of `log`, and leaves none of its processes behind."""
        with log.open("wb") as output:
            process = subprocess.Popen(
                command,
                cwd=log.parent,
                env=self._variables | variables,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        try:
            yield process
        finally:
            process.send_signal(signal.SIGTERM)  # torchrun passes it on to the ranks, and then kills them.
            process.wait()

    def run(self, command: list[str], log: Path) -> None:
        with self.started(command, log) as process:
            finish(process, log)

    def answer(self, folder: Path, *words: str) -> str:
        """Returns what a command of fxlens prints. Its status is 1 for a finding, and 2 for a failure."""
        done = subprocess.run([self.fxlens, *words], cwd=folder, env=self._variables, capture_output=True, text=True)
        if done.returncode not in (0, 1) or "Traceback" in done.stderr:
            raise Failed(f"`fxlens {' '.join(words)}` failed: {done.stderr.strip()}")
        return done.stdout


def finish(process: "subprocess.Popen[bytes]", log: Path) -> None:
    try:
        status = process.wait(_MOST_SECONDS)
    except subprocess.TimeoutExpired:
        raise Failed(f"the program did not end; see {log}.") from None
    if status:
        raise Failed(f"the program ended with status {status}; see {log}.")
