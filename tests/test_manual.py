"""Runs the commands and the snippets of the README and the manual."""

import importlib
import pickle
import re
import shlex
import shutil
import sys
from argparse import ArgumentParser
from pathlib import Path
from unittest.mock import MagicMock

import networkx as nx
import pytest
import torch
from markdown_it import MarkdownIt

import fxlens
import samples
from docs.scripts import rules
from fxlens.declare import parse_declarations
from fxlens.readers.source import Source
from planners.findings import RULES
from viewer.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
# These start a server or a user's program, or need a link. Their flags are checked here, and their work elsewhere.
ONLY_PARSED = ("view", "serve", "run", "share")


def blocks(*languages):
    return [
        (page, token.content)
        for page in PAGES
        for token in MarkdownIt().parse(page.read_text(encoding="utf-8"))
        if token.type == "fence" and token.info in languages
    ]


def commands():
    for page, block in blocks("", "sh", "console"):
        for line in block.replace("\\\n", " ").splitlines():
            if found := re.match(r"(?:\$ |torchrun .*? )?fxlens (\w.*)", line):
                yield pytest.param(shlex.split(found[1].replace("[--no-source]", ""), comments=True), id=page.name)


def sample(key):
    return next(sample.path for sample in samples.catalogue() if sample.key == key)


class Network(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = torch.nn.Linear(512, 64), torch.nn.Linear(64, 512)

    def forward(self, x):
        return self.down(self.up(x).relu())


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("model.pkl").write_bytes(pickle.dumps(torch.fx.symbolic_trace(Network())))
    Path("graph.pkl").write_bytes(pickle.dumps(torch.fx.symbolic_trace(lambda x, rows: x[rows])))
    return tmp_path


@pytest.mark.parametrize("words", list(commands()))
def test_a_command_works(words, workspace, capsys):
    parser = ArgumentParser()
    importlib.import_module(f"viewer.cli.{words[0]}").add_arguments(parser)
    arguments = parser.parse_args(words[1:])
    if words[0] in ONLY_PARSED:
        return
    given = [value for name, value in vars(arguments).items() if name in ("paths", "first", "second") and value]
    paths = [Path(path) for value in given for path in (value if isinstance(value, list) else [value])]
    assert paths
    for path in paths:
        if not path.exists():  # Content tells the format, so a sample can stand in under any name.
            shutil.copy(sample("fusion_cycle" if words[0] in ("repro", "diff") else "transformer"), path)
    if baseline := getattr(arguments, "baseline", None):
        main(["check", *map(str, paths), "--write-baseline", str(baseline)])
    assert main(words) == 0, capsys.readouterr()


@pytest.mark.parametrize(("page", "code"), blocks("python"), ids=lambda value: getattr(value, "name", ""))
def test_a_snippet_runs(page, code, workspace, monkeypatch):
    if "AutoParallel(" in code or "better_order" in code:
        compile(code, page.name, "exec")
        pytest.skip("It needs a package or a file of the user's; the tests of plans and of exported orders cover it.")
    monkeypatch.setattr("fxlens.capturing.viewing.view", MagicMock())
    monkeypatch.setattr(torch, "compile", lambda model, real=torch.compile: real(model, backend="aot_eager"))
    monkeypatch.setattr("planners.findings.RULES", dict(RULES))
    names = {"torch": torch, "fxlens": fxlens, "nx": nx, "pickle": pickle, "Path": Path, "sys": sys}
    names |= {"model": Network(), "x": torch.randn(2, 512), "gm": torch.fx.symbolic_trace(Network())}
    names |= {"my_pass": torch.fx.Graph.eliminate_dead_code}
    before = {path: path.read_bytes() for path in workspace.iterdir()}
    exec(code, names)
    if "recognises" in names:
        source = Source.from_text("list", "# edge list\na:\nb: a")
        assert names["recognises"](source)
        assert next(names["read"](source)).index.predecessors == [[], [0]]
    elif "double_precision" in names:
        fxlens.save(torch.fx.experimental.proxy_tensor.make_fx(lambda x: x.double().sin())(names["x"]), "wide.fxl")
        assert [finding.nodes for finding in names["double_precision"](*fxlens.load("wide.fxl").graphs)] == [
            ["_to_copy"]
        ]
    else:
        written = [path for path in workspace.iterdir() if path.is_file() and before.get(path) != path.read_bytes()]
        assert written
        assert all(fxlens.load(path).graphs for path in written)


def test_the_declaration_is_valid():
    (declaration,) = [code for page, code in blocks("toml") if page.name == "hazards.md"]
    assert parse_declarations(declaration).ops["table.scatter"].writes == [2]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", page.read_text(encoding="utf-8"))
    assert not [target for target in targets if not (page.parent / target).exists()]


def test_the_page_of_rules_is_up_to_date():
    assert rules.PAGE.read_text(encoding="utf-8") == rules.page(), "Run: python -m docs.scripts.rules"
