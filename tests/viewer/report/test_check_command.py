import json
import re
import shutil

import pytest
from markdown_it import MarkdownIt
from msgspec.structs import replace

from fxlens.model import Bundle
from fxlens.model.stages import final_stages
from tests.viewer.sharing.graphs import HEALTHY, MARKUP, SELF_LOOP, SOURCE, chain, marked_up, node, saved
from viewer.cli import main
from viewer.text.phrases import graph_labels


@pytest.fixture
def check(capsys):
    def run(*arguments):
        status = main(["check", *map(str, arguments)])
        out, err = capsys.readouterr()
        return status, out + err

    return run


def test_a_finding_is_printed_with_its_evidence_and_fix(check):
    [finding] = json.loads(check(SELF_LOOP, "--json")[1])["graphs"][0]["findings"]
    status, text = check(SELF_LOOP)
    assert status == 1
    assert f"error [self-loop] {finding['message']}" in text
    assert all(line in text for line in [*finding["evidence"], finding["fix"]])
    assert text.endswith("1 error.\n")


def test_not_checked_differs_from_clean(check):
    status, text = check(HEALTHY)
    [checked] = re.findall("^Checked: (.*)", text, re.MULTILINE)
    assert status == 0
    assert "dependency" in checked and "sharding" not in checked
    assert "\n  sharding: " in text.partition("Not checked")[2]


def test_many_graphs_and_findings_stay_short(check, tmp_path):
    path = saved(tmp_path, *(chain(40, loops=range(30), compile_id=f"{number}/0") for number in range(50)))
    text = check(path)[1]
    assert text.count("error [self-loop]") == 10
    assert "20 more self-loop" in text and "all 50 graphs" in text and "38 more" in text
    assert check(path, "--all")[1].count("error [self-loop]") == 30


def test_an_upload_cannot_control_the_terminal(check, tmp_path):
    text = check(saved(tmp_path, marked_up()))[1]
    assert r"\x1b[2J" in text
    assert not re.search("[\x00-\x09\x0b-\x1f]|^# heading", text, re.MULTILINE)


def test_markdown_keeps_markup_as_text(check, tmp_path):
    page = MarkdownIt().render(check(saved(tmp_path, marked_up()), "--format", "markdown")[1])
    assert set(re.findall(r"<(\w+)", page)) <= {"h2", "h3", "p", "pre", "code", "ul", "li"}
    assert "**bold** [a](x)" in page
    assert "onerror" not in re.sub(r"<code.*?</code>", "", page, flags=re.DOTALL)


def test_sarif_points_at_the_source_line(check, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    graph = chain(loops=[0, 1])
    graph.nodes[2].source = replace(SOURCE, file=str(tmp_path / "my net.py"))
    status, text = check(saved(tmp_path, graph), "--format", "sarif", "-o", "out.sarif", "--max-peak", "1")
    [run] = json.loads((tmp_path / "out.sarif").read_text())["runs"]
    places = [result["locations"][0]["physicalLocation"] for result in run["results"]]
    assert (status, text.count("error [self-loop]")) == (1, 2)
    assert [result["ruleId"] for result in run["results"]] == ["self-loop", "self-loop", "max-peak"]
    assert [(place["artifactLocation"]["uri"], place["region"]["startLine"]) for place in places] == [
        (f"file://{SOURCE.file}", 41),
        ("my%20net.py", 41),
        ("graph.fxl", 1),
    ]
    assert {"self-loop", "max-peak"} <= {rule["id"] for rule in run["tool"]["driver"]["rules"]}
    assert "Not checked: sharding" in json.dumps(run["invocations"])


def test_sarif_makes_no_link_or_tag_of_a_name(check, tmp_path):
    [result] = json.loads(check(saved(tmp_path, marked_up()), "--format", "sarif")[1])["runs"][0]["results"]
    text = result["message"]["text"]
    assert "](" not in text and "<img" not in text
    assert MARKUP in text.replace("\u2060", "")


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        (["--select", "cycle,self-loop"], 1, "1 error."),
        (["--select", "cycle"], 0, "1 ignored."),
        (["--ignore", "self-loop"], 0, "1 ignored."),
        (["--select", "selfloop"], 2, "Did you mean self-loop?"),
        (["--max-peak", "lots"], 2, "not a size"),
        (["--baseline", SELF_LOOP], 2, "this is not a baseline"),
        (["--baseline", "absent.json"], 2, "No such file"),
    ],
)
def test_flags_choose_the_rules_and_a_wrong_one_is_named(check, flags, status, words):
    found, text = check(SELF_LOOP, *flags)
    assert found == status
    assert words in text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_baseline_hides_only_what_it_recorded(check, tmp_path, encoding):
    baseline = tmp_path / "known.json"
    assert check(saved(tmp_path, chain(loops=[0, 1])), "--write-baseline", baseline)[0] == 0
    baseline.write_text(baseline.read_text(), encoding=encoding, newline="\r\n")

    status, text = check(saved(tmp_path, chain(loops=[0]), name="renamed.fxl"), "--baseline", baseline)
    assert status == 0
    assert "1 in the baseline. 1 of the baseline no longer found." in text
    status, text = check(saved(tmp_path, chain(loops=[0, 2])), "--baseline", baseline, "--json")
    assert (status, [finding["nodes"] for finding in json.loads(text)["graphs"][0]["findings"]]) == (1, [["n2"]])


def test_an_input_is_never_overwritten(check, tmp_path):
    path = saved(tmp_path, chain())
    assert check(path, "-o", path)[0] == 2
    assert check(path)[0] == 0


def test_declarations_and_a_baseline_are_never_overwritten(check, tmp_path):
    facts, known = tmp_path / "facts.toml", tmp_path / "known.json"
    facts.write_text("rank = 0")
    assert check(SELF_LOOP, "--write-baseline", known, "-o", known)[0] == 2
    assert check(SELF_LOOP, "--baseline", known, "-o", known)[0] == 2
    assert check(SELF_LOOP, "--baseline", known)[0] == 0
    assert check(SELF_LOOP, "--declare", facts, "-o", facts)[0] == 2
    assert main(["report", str(SELF_LOOP), "--declare", str(facts), "-o", str(facts)]) == 2
    assert main(["order", str(SELF_LOOP), "--declare", str(facts), "--export", str(facts)]) == 2
    assert facts.read_text() == "rank = 0"


def test_sarif_points_at_a_file_that_exists(check, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "dumps").mkdir()
    shutil.copy(HEALTHY, "dumps")
    shutil.make_archive("dumps", "zip", "dumps")
    for path, uri in [("dumps", f"dumps/{HEALTHY.name}"), ("dumps.zip", "dumps.zip")]:
        [result] = json.loads(check(path, "--format", "sarif", "--max-peak", "1")[1])["runs"][0]["results"]
        assert result["locations"][0]["physicalLocation"]["artifactLocation"]["uri"] == uri


def test_graphs_that_share_a_title_are_numbered():
    graphs = [chain(compile_id=one, rank=1, stage="post_grad") for one in ("0/0", "0/0", "1/0")]
    assert graph_labels(Bundle(graphs)) == [
        "rank 1 · 0/0 · chain · post-grad #1",
        "rank 1 · 0/0 · chain · post-grad #2",
        "rank 1 · 1/0 · chain · post-grad",
    ]


def test_the_budget_covers_resident_inputs_and_peak(check, tmp_path):
    path = saved(tmp_path, chain())
    assert check(path, "--max-peak", "3KiB")[0] == 0
    status, text = check(path, "--max-peak", "3071")
    assert status == 1
    assert "1 B too much. The first node over is n1." in text


def test_an_unknown_peak_or_a_lower_bound_does_not_pass_the_budget(check, tmp_path):
    graph = chain()
    graph.nodes[2] = node("n1", "n0", shape=("s0",))
    path = saved(tmp_path, graph)
    assert re.search("peak at least .* a lower bound", check(path)[1])
    status, text = check(path, "--max-peak", "1GiB")
    assert status == 1
    assert "could not be confirmed" in text
    assert check(path, "--max-peak", "1GiB", "--dim", "s0=8")[0] == 0

    for one in graph.nodes[:-1]:
        one.outputs[0].shape = None
    status, text = check(saved(tmp_path, graph), "--max-peak", "1GiB", "--json")
    assert (status, json.loads(text)["budget"]["graphs"][0]["status"]) == (1, "unknown")


def test_the_budget_judges_the_last_stage_of_each_compile():
    graphs = [
        chain(compile_id="0/0", stage="dynamo"),
        chain(compile_id="0/0", stage="aot", phase="forward"),
        chain(compile_id="0/0", stage="aot", phase="backward"),
        chain(compile_id="0/0", stage="post_grad", phase="forward"),
        chain(compile_id="1/0", stage="dynamo"),
        chain(file="one.txt", stage="dynamo"),
        chain(file="other.txt", stage="post_grad"),
    ]
    assert final_stages(Bundle(graphs)) == [2, 3, 4, 5, 6]
