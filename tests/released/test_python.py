"""Programs that were written against the first release's Python API keep working."""

import gzip
import importlib
import json
import pickle
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import fxlens
from fxlens.model import Bundle, Edge, Graph, Node, Value
from fxlens.moved import MOVED
from fxlens.readers.formats import outputs_of
from fxlens.readers.protocol import Reader
from fxlens.readers.source import Source
from fxlens.settings import Settings, apply_settings
from planners.analysis import analyse
from tests.released.record import DATA, lost, python_names, recorded, wasteful
from tests.viewer.service.store.test_version_1 import assert_holds

NAMES, IMPORTS = recorded("python"), recorded("imports")
ROOT = Path(__file__).parents[2]
# Keywords that the manual never offered, and that only our own code passes. Their positions are as they were.
RENAMED = {"/GraphAnalysis/parameters/figures", "/PassResult/parameters/figures"}


def required(described, path=""):
    """Every parameter that a caller must give."""
    for name, thing in described.items():
        yield from (f"{path}{name}({key})" for key, one in thing.get("parameters", {}).items() if "default" not in one)
        yield from required(thing.get("members", {}), f"{path}{name}.")


@pytest.mark.parametrize("module", NAMES)
def test_names_keep_their_arguments_defaults_and_attributes(module):
    now = python_names(module, NAMES[module])
    assert [loss for loss in lost(NAMES[module], now) if loss.removesuffix(" is gone") not in RENAMED] == []
    new_members = {name: now[name].get("members", {}).keys() - NAMES[module][name].get("members", {}) for name in now}
    for name, members in new_members.items():
        for member in members:
            del now[name]["members"][member]
    assert set(required(now)) <= set(required(NAMES[module]))


@pytest.mark.parametrize("path", IMPORTS)
def test_an_import_path_keeps_its_names(path):
    """If a module moves, give its old path a row in fxlens/moved.py."""
    module = importlib.import_module(path)
    assert [name for name in IMPORTS[path] if not hasattr(module, name)] == []


@pytest.mark.parametrize("path", MOVED)
def test_an_old_path_offers_the_very_objects_of_the_present_one(path):
    present, taken = importlib.import_module(MOVED[path]), {}
    exec(f"from {path} import *", taken)
    assert all(taken[name] is getattr(present, name) for name in (IMPORTS.get(path) or NAMES.get(path, ())))


@pytest.mark.parametrize("path", ["fxlens.model.subgraphs", "planners.diff", "viewer.worker"])
def test_an_old_path_works_as_the_first_import_and_beside_a_stale_folder(path, tmp_path):
    parent, _, child = path.rpartition(".")
    (tmp_path / child / "__pycache__").mkdir(parents=True)
    name = next(iter(IMPORTS.get(path) or NAMES[path]))
    program = f"import sys, {parent}; {parent}.__path__.append(sys.argv[1]); from {path} import {name}"
    subprocess.run([sys.executable, "-c", program, tmp_path], cwd=ROOT, check=True)


def test_a_program_keeps_its_own_package_of_the_same_name(tmp_path):
    (tmp_path / "planners").mkdir()
    (tmp_path / "planners" / "__init__.py").touch()
    (tmp_path / "planners" / "ordering.py").write_text("MINE = 1")
    subprocess.run(
        [sys.executable, "-c", "import fxlens; from planners.ordering import MINE"], cwd=tmp_path, check=True
    )


def test_the_command_runs_as_a_module():
    command = [sys.executable, "-m", "viewer.cli", "--help"]
    assert "check" in subprocess.run(command, cwd=ROOT, check=True, capture_output=True, text=True).stdout


def test_a_loss_is_noticed():
    then = {"kept": 1, "gone": 2, "list": [{"a": 1}], "short": [1, 2]}
    now = {"kept": 1, "new": 3, "list": [{"a": 2}], "short": [1]}
    assert lost(then, now) == ["/gone is gone", "/list/0/a was 1 and is 2", "/short was [1, 2] and is [1]"]


def test_the_example_of_an_analysis_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert runpy.run_path(str(DATA / "example_analyse.py"))["result"].memory.resident_bytes > 0


def test_the_example_of_a_rule_runs(tmp_path):
    """In a process of its own, because a rule stays registered."""
    fxlens.save(make_fx(lambda x: x.double().sin())(torch.ones(2)), tmp_path / "wide.fxl")
    program = (DATA / "example_rule.py").read_text() + (
        "import fxlens\n"
        "(found,) = double_precision(*fxlens.load('wide.fxl').graphs)\n"
        "print(found.rule, found.severity, *found.nodes, found.message)\n"
    )
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "double-precision warning _to_copy _to_copy widens to float64.\n", done.stderr


def test_the_example_of_a_reader_runs():
    reader = runpy.run_path(str(DATA / "example_reader.py"))
    source = Source.from_bytes("list", b"# edge list\r\na: b\r\nb: a\r\n")
    assert reader["recognises"](source)
    (graph,) = reader["read"](source)
    assert [(finding.rule, sorted(finding.nodes)) for finding in analyse(graph).all_findings()] == [
        ("cycle", ["a", "b"])
    ]
    with pytest.raises(fxlens.Unreadable, match=r"^list, line 2: a line must") as caught:
        list(reader["read"](Source.from_text("list", "# edge list\nnonsense")))
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.source, error.cause[:6], error.line) == ("list", "a line", 2)


def test_mistakes_in_files_and_settings_are_unreadable(tmp_path):
    with pytest.raises(fxlens.Unreadable, match="absent"):
        fxlens.load(tmp_path / "absent")
    for settings in (Settings(inputs="f32["), Settings(mesh="dp"), Settings(declare="=")):
        with pytest.raises(fxlens.Unreadable):
            apply_settings(fxlens.load(DATA / "wasteful.fxl"), settings)


def test_notes_are_given_and_read_as_strings(tmp_path):
    nodes = [Node("a", "call_function", reads=[Edge("a")], outputs=[Value("a")])]
    bundle = Bundle([Graph("mine", "fx", nodes, notes=["Line 3 was skipped."])], "upload", ["Made by a script."])
    assert [finding.rule for finding in analyse(bundle).all_findings()] == ["self-loop"]
    fxlens.save(bundle, tmp_path / "mine.fxl")
    loaded = fxlens.load(tmp_path / "mine.fxl")
    assert json.dumps([loaded.notes, loaded.graphs[0].notes]) == '[["Made by a script."], ["Line 3 was skipped."]]'


def test_a_reader_of_another_package_may_give_notes_as_strings():
    mine = Reader("team", bool, lambda source: [Graph("mine", "fx", [], notes=["Line 3 was skipped."])])
    (graph,) = outputs_of(mine, Source.from_text("list", "a"))
    assert graph.notes == ["Line 3 was skipped."]


@pytest.mark.parametrize("path", sorted(DATA.rglob("*.fxl")), ids=lambda path: path.name)
def test_a_file_opens_whole_and_is_saved_whole(path, tmp_path):
    stored = json.loads(gzip.decompress(path.read_bytes()))["bundle"]
    fxlens.save(fxlens.load(path), tmp_path / "again.fxl")
    assert_holds(fxlens.load(path), stored)
    assert_holds(fxlens.load(tmp_path / "again.fxl"), stored)


def test_an_exported_order_applies():
    module = runpy.run_path(str(DATA / "fx_order.py"))["apply_order"](make_fx(wasteful)(torch.ones(8, 8)))
    assert [node.name for node in module.graph.nodes][1:5] == ["repeat", "sum_1", "repeat_1", "sum_2"]
    assert module(torch.ones(8, 8)) == (64 + 32) * 64


def test_an_exported_repro_still_shows_its_fault():
    names = runpy.run_path(str(DATA / "repro" / "exported_test.py.txt"))
    (test,) = [function for name, function in names.items() if name.startswith("test_")]
    with pytest.raises(AssertionError, match="cycle"):
        test()
    assert [finding.rule for finding in analyse(fxlens.load(DATA / "repro" / "repro.fxl")).all_findings()] == ["cycle"]


@pytest.mark.parametrize("name", recorded("programs")["python -m"])
def test_a_program_of_the_manual_is_still_there(name):
    path = Path(importlib.util.find_spec(name).origin or ROOT.joinpath(*name.split(".")))
    if path.name == "__init__.py" or path.is_dir():
        assert importlib.util.find_spec(f"{name}.__main__")
    else:
        assert 'if __name__ == "__main__":' in path.read_text()
