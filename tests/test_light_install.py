"""Follows the manual's light install in an environment that has only torch and what torch requires."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import venv
from importlib.metadata import distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import fxlens
from viewer.cli import COMMANDS

ROOT = Path(__file__).parents[1]
# A product alone goes through all of Inductor without a call to the C++ compiler.
STEP = "torch.compile(lambda x: x @ torch.ones(8, 8, requires_grad=True))(torch.ones(4, 8)).sum().backward()"


def with_requirements(name):
    """The names of an installed distribution and of all that it requires."""
    names, waiting = set(), [(name, "")]
    while waiting:
        name, extra = waiting.pop()
        names.add(canonicalize_name(name))
        for needed in map(Requirement, distribution(name).requires or []):
            if not needed.marker or needed.marker.evaluate({"extra": extra}):
                waiting += [(needed.name, one) for one in needed.extras or [""]]
    return names


def link(name, site_packages):
    """Stands in for a download: the files are those that are installed beside the tests."""
    found = distribution(name)
    for top in {file.parts[0] for file in found.files} - {"..", "__pycache__"}:
        if not (site_packages / top).exists():  # CUDA's libraries share one folder.
            (site_packages / top).symlink_to(found.locate_file(top))


@pytest.fixture(scope="module")
def light(tmp_path_factory):
    """Returns a function that runs a program of that environment."""
    folder = tmp_path_factory.mktemp("light")
    venv.create(folder / "env", symlinks=True)
    [site_packages] = folder.glob("env/lib/python*/site-packages")
    for name in with_requirements("torch"):
        link(name, site_packages)

    [line] = re.findall(r"pip install --no-deps [^#\n]*", (ROOT / "docs/how-to/capture.md").read_text(encoding="utf-8"))
    *pip, _checkout, small_package = shlex.split(line)
    assert with_requirements(small_package) == {small_package}
    link(small_package, site_packages)
    source = folder / "checkout"  # A build leaves files in its source.
    for package in ("fxlens", "planners", "viewer", "samples"):
        shutil.copytree(ROOT / package, source / package, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    variables = {name: text for name, text in os.environ.items() if name != "PYTHONPATH"}
    offline = ["--no-index", "--no-build-isolation", "--no-compile", "--quiet"]
    command = [sys.executable, "-m", "pip", "--python", folder / "env/bin/python", *pip[1:], *offline]
    subprocess.run([*command, source, small_package], env=variables, check=True)

    def run(program, *arguments, cwd=folder):
        command = [folder / "env/bin" / program, *arguments]
        return subprocess.run(command, cwd=cwd, env=variables, capture_output=True, text=True, timeout=600)

    return run


def assert_is_whole(path, stages):
    bundle = fxlens.load(path)
    assert {graph.stage for graph in bundle.graphs} == stages
    assert not [note for part in (bundle, *bundle.graphs) for note in part.notes if "No module named" in str(note)]
    return bundle


def test_it_adds_only_msgspec_and_fxlens(light):
    listed = light("python", "-c", "import importlib.metadata as m; print(*(one.name for one in m.distributions()))")
    installed = set(map(canonicalize_name, listed.stdout.split()))
    assert installed - with_requirements("torch") == {"fxlens", "msgspec"}
    assert not installed & {"numpy", "protobuf"}


def test_run_records_every_stage(light, tmp_path):
    (tmp_path / "train.py").write_text(f"import torch\n{STEP}")
    done = light("fxlens", "run", "--trace-passes", "-o", "out.fxl", "train.py", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert not re.search("No module named '(?!numpy)", done.stderr)  # torch itself warns that numpy is missing.
    bundle = assert_is_whole(tmp_path / "out.fxl", {"dynamo", "aot", "post_grad", "pre_fusion", "post_fusion"})
    assert all(graph.wrapper for graph in bundle.graphs if graph.stage == "post_fusion")


def test_capture_and_save_write_their_files(light, tmp_path):
    program = """
import torch, fxlens
with fxlens.capture("out.fxl"):
    torch.compile(lambda x: x.sin(), backend="aot_eager")(torch.ones(2))
fxlens.save(torch.fx.symbolic_trace(lambda x: x.cos()), "saved.fxl")
"""
    done = light("python", "-c", program, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert_is_whole(tmp_path / "out.fxl", {"dynamo", "aot"})
    assert fxlens.load(tmp_path / "saved.fxl").graphs[0].nodes[1].target == "cos"


@pytest.mark.parametrize("command", sorted(COMMANDS.keys() - {"run", "dump"}))
def test_every_other_command_says_what_to_install(light, command):
    done = light("fxlens", command, "out.fxl")
    assert (done.returncode, done.stdout) == (2, "")
    assert re.fullmatch(rf"fxlens: `fxlens {command}` needs the full install.*`pip install .*\n", done.stderr)


def test_the_python_functions_say_what_to_install(light):
    done = light("python", "-c", "import fxlens, inspect; inspect.getmembers(fxlens); print('listed'); fxlens.check")
    assert done.stdout == "listed\n"
    assert re.search(r"ImportError: .*needs the full install.*`pip install ", done.stderr)
