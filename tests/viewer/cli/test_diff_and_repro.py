import json
import re

import pytest

import fxlens
from planners.analysis import analyse
from tests.corpus import SCHEDULER
from tests.planners.dependency.graphs import fx_graph
from viewer.cli import main
from viewer.report.bug_report import as_markdown


def run(capsys, *words):
    status = main(list(map(str, words)))
    printed = capsys.readouterr()
    return status, printed.out + printed.err


def test_check_explains_the_self_loop(capsys):
    _, text = run(capsys, "check", SCHEDULER / "self_loop")
    assert "kept a weak dependency on buf2, which it produces itself" in text
    assert "the graph before fusion is acyclic" in text


def test_check_names_the_fusion(capsys):
    assert "the fusion of op0 and op2 into op0_op2" in run(capsys, "check", SCHEDULER / "fusion_cycle")[1]


def test_diff_of_two_files_and_of_two_stages_agree(capsys):
    folder = SCHEDULER / "fusion_cycle"
    for words in (
        [folder / "ir_pre_fusion.txt", folder / "ir_post_fusion.txt"],
        [folder],
        [folder, "--from", "pre_fusion", "--to", "post_fusion"],
    ):
        status, text = run(capsys, "diff", *words, "--json")
        [pair] = json.loads(text)["graphs"]
        assert (status, pair["counts"]) == (0, {"fused": 1})
        assert [finding["rule"] for finding in pair["findings"]["appeared"]] == ["cycle"]


def test_a_diff_sets_the_exit_code_only_if_something_changed(capsys):
    assert run(capsys, "diff", SCHEDULER / "self_loop", SCHEDULER / "self_loop", "--exit-code")[0] == 0
    status, text = run(capsys, "diff", SCHEDULER / "self_loop", "--exit-code")
    assert status == 1 and "fuses op1, op2, op3 and op4" in text


def test_a_graph_without_a_counterpart_is_a_change(capsys):
    both, one = SCHEDULER / "self_loop", SCHEDULER / "self_loop" / "ir_post_fusion.txt"
    status, text = run(capsys, "diff", both, one, "--exit-code")
    assert status == 1 and re.search(f"Only in {re.escape(str(both))}: .*before fusion$", text)
    found = json.loads(run(capsys, "diff", one, both, "--json")[1])
    assert (found["changed"], len(found["only_before"]), len(found["only_after"])) == (True, 0, 1)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["diff", SCHEDULER / "self_loop" / "ir_pre_fusion.txt"], "no two stages"),
        (["diff", SCHEDULER / "self_loop", "--from", "aot"], "no graph has the stage"),
        (["repro", SCHEDULER / "self_loop" / "ir_pre_fusion.txt", "-o", "out"], "nothing to cut down"),
        (["repro", SCHEDULER / "self_loop", "--rule", "cycle", "-o", "out"], "It has self-loop at"),
    ],
)
def test_mistakes_get_one_sentence(capsys, words, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    status, text = run(capsys, *words)
    assert status == 2 and cause in text and text.count("\n") == 1
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("theirs", ["test_small.py", "small.md"])
def test_repro_overwrites_neither_its_input_nor_a_file_of_the_user(capsys, tmp_path, theirs):
    fxlens.save(fx_graph("x; a a"), tmp_path / "bug.fxl")
    (tmp_path / theirs).write_text("import fxlens")
    assert run(capsys, "repro", tmp_path / "bug.fxl", "-o", tmp_path / "bug.fxl")[0] == 2
    assert run(capsys, "repro", tmp_path / "bug.fxl", "-o", tmp_path / "small.fxl")[0] == 2
    assert (tmp_path / theirs).read_text() == "import fxlens"
    for _ in range(2):
        assert run(capsys, "repro", tmp_path / "bug.fxl", "-o", tmp_path / "other.fxl")[0] == 0
    assert (tmp_path / "test_other.py").exists()


def test_a_bug_report_keeps_names_as_text():
    name = '```"]<img>@someone'
    graph = fx_graph(f"x; {name} x b; b {name}")
    report = as_markdown(graph, analyse(graph).graphs[0].findings[0])
    assert "someone" not in re.sub(r"(?ms)^(`{3,})\w+\n.*?^\1$", "", report)
    drawing = report.split("```mermaid\n")[1].split("```")[0]
    assert drawing.count("==>") == 2 and "<img" not in drawing


def test_a_finding_that_is_gone_from_a_cut_file_does_not_pass_for_fixed(capsys, tmp_path):
    whole, cut = SCHEDULER / "fusion_cycle" / "ir_post_fusion.txt", tmp_path / "cut.txt"
    cut.write_text(whole.read_text().partition("op1.unmet_dependencies")[0])
    _, text = run(capsys, "diff", whole, cut)
    assert "Gone: error [cycle]" in text and f"Incomplete: {cut}: " in text
    incomplete = json.loads(run(capsys, "diff", whole, cut, "--json")[1])["incomplete"]
    assert incomplete["after"] and not incomplete["before"]
