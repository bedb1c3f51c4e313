"""Rules and readers of a separately installed package, through the real command and a real team server."""

import json
import re
import subprocess

import pytest
from playwright.sync_api import expect

from fxlens import fxl
from fxlens.model import Bundle, Graph
from fxlens.model.runs import Run
from tests.browser.driver import FXLENS, new_page
from tests.browser.review_steps import create_link, upload
from tests.plugin_package import EDGE_LIST, HEARTBEAT, PRINTED, install, variables_with
from tests.viewer.sharing.team import team_server

WIDENING = """
class widen(torch.nn.Module):
    def forward(self, x: "f32[4][1]cpu"):
        wide: "f64[4][1]cpu" = torch.ops.aten._to_copy.default(x, dtype = torch.float64);  x = None
        return wide
"""
FAULTY = """
from fxlens.model import Graph, Node
from fxlens.readers.protocol import reader
from planners.findings import Finding, Severity, rule

@rule("raises", Severity.ERROR)
def raises(graph):
    raise KeyError("no such setting")

@rule("invents", Severity.ERROR)
def invents(graph):
    yield Finding.at(["nowhere"], "It is made up.")

@rule("cycle", Severity.ERROR)
def clashes(graph):
    yield Finding.at([], "It took the name.")

@reader(lambda source: 1 / 0)
def cannot_tell(source):
    yield

@reader(lambda source: source.text.startswith("typed"))
def wrong_type(source):
    yield Graph("typed", "fx", [Node(7, "call_function")])
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugins")
    for name, text in {"heartbeat": HEARTBEAT, "edges": EDGE_LIST, "wide": WIDENING, "typed": "typed"}.items():
        (folder / f"{name}.txt").write_text(text)
    return folder


@pytest.fixture(scope="module")
def installed(folder):
    return install(folder)


def fxlens(folder, variables, *arguments):
    done = subprocess.run([*FXLENS, *arguments], cwd=folder, env=variables, capture_output=True, text=True, timeout=120)
    assert "Traceback" not in done.stderr
    return done


def test_the_how_to_prints_what_it_shows(folder, installed):
    done = fxlens(folder, installed, "check", "heartbeat.txt", "--format", "sarif", "-o", "found.sarif")
    assert (done.returncode, done.stdout) == (1, PRINTED)
    [result] = json.loads((folder / "found.sarif").read_text())["runs"][0]["results"]
    place = result["locations"][0]["physicalLocation"]
    assert (place["artifactLocation"]["uri"], place["region"]["startLine"]) == ("data.py", 41)
    assert result["properties"] == {"ranks": [1]}


def test_runs_alone_come_through_every_format(folder, installed):
    found = json.loads(fxlens(folder, installed, "check", "heartbeat.txt", "--json").stdout)
    assert (found["graphs"], found["not_checked"], [run["rank"] for run in found["runs"]]) == ([], [], [0, 1])
    assert [(one["ranks"], one["sources"]) for one in found["findings"]] == [([1], ["data.py:41"])]
    markdown = fxlens(folder, installed, "check", "heartbeat.txt", "--format", "markdown").stdout
    assert "look at: rank 1\nsource: data.py:41\n" in markdown
    assert fxlens(folder, installed, "report", "heartbeat.txt", "-o", "report.html").returncode == 0
    assert "data.py:41" in (folder / "report.html").read_text()
    assert "not a recorded run" in fxlens(folder, installed, "order", "heartbeat.txt").stderr


def test_the_examples_run_beside_ours_and_runs_come_last(folder, installed):
    chosen = ["--select", "double-precision,cycle,rank-behind", "--json"]
    found = json.loads(fxlens(folder, installed, "check", "heartbeat.txt", "edges.txt", "wide.txt", *chosen).stdout)
    assert [[(one["rule"], sorted(one["nodes"])) for one in graph["findings"]] for graph in found["graphs"]] == [
        [("cycle", ["a", "b"])],
        [("double-precision", ["wide"])],
    ]
    assert [one["graphs"] for one in found["findings"]] == [[3]]


def test_a_broken_plugin_is_named_and_costs_no_other_result(folder):
    site = folder / "broken"
    record = site / "broken-1.0.dist-info"
    record.mkdir(parents=True)
    (record / "METADATA").write_text("Name: broken\nVersion: 1.0\n")
    (record / "entry_points.txt").write_text("[fxlens.plugins]\nfaulty = faulty\nmissing = not_installed\n")
    (site / "faulty.py").write_text(FAULTY)
    variables = variables_with(site)
    missing = "The plug-in missing (not_installed) could not be imported: ModuleNotFoundError"

    printed = fxlens(folder, variables, "check", "wide.txt").stdout
    for sentence in (
        missing,
        "The rule raises of faulty failed: KeyError",
        "names nowhere, which is not a node",
        "The rule cycle of faulty did not run",
        "The reader of faulty could not tell whether a file is its own: ZeroDivisionError",
    ):
        assert sentence in printed
    [checked] = [line for line in printed.splitlines() if line.startswith("Checked:")]
    assert "memory" in checked and "plug-ins" not in checked

    for arguments, sentence in (
        (["typed.txt"], "typed.txt: the reader of faulty failed: ValidationError: Expected `str`, got `int`"),
        (["edges.txt"], missing),
        (["wide.txt", "--select", "its-rule"], missing),
    ):
        done = fxlens(folder, variables, "check", *arguments)
        assert done.returncode == 2
        assert sentence in done.stderr


def test_a_team_server_reads_checks_and_shares_with_them(browser, folder, installed):
    variables = {"PYTHONPATH": installed["PYTHONPATH"]}
    with team_server(folder / "shares.db", env=variables) as server:
        page = new_page(browser)
        upload(page, server.url, folder / "heartbeat.txt")
        page.goto(create_link(page))
        page.locator(".fx-findings").get_by_text("rank-behind").click()
        details = page.get_by_test_id("finding-details")
        for text in ("rank 1", "data.py:41", "A rank has finished fewer steps"):
            expect(details).to_contain_text(text)
        expect(page.locator(".fx-findings")).not_to_contain_text(re.compile("Not checked|Incomplete"))
        tabs = page.locator(".st-key-panel_tabs")
        expect(tabs).not_to_contain_text("Memory")
        for title in ("Why", "Diff", "Nodes", "Code", "Declare"):
            tabs.get_by_text(title, exact=True).click()
            expect(page.locator(f".st-key-panel_{title.lower()}")).to_be_visible()
            expect(page.get_by_text("a bug in fxlens")).to_have_count(0)

        # A memory snapshot knows no ops.
        fxl.write(Bundle([Graph("snapshot", "fx", [], run=Run("memory_snapshot"))]), folder / "snapshot.fxl")
        upload(page, server.url, folder / "snapshot.fxl")
        expect(page.locator(".st-key-panel_tabs")).to_be_visible()
        expect(page.get_by_text("a bug in fxlens")).to_have_count(0)
