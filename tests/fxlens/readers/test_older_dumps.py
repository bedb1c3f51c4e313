"""Scheduler dumps of PyTorch 2.0 to 2.7. The peaks are measured by make_older_dumps.py."""

from pathlib import Path

import pytest

from fxlens.readers import read_sources
from fxlens.readers.source import Source
from planners.analysis import analyse
from planners.completeness import omissions
from planners.memory import memory_profile

DATA = Path(__file__).with_name("older_data")


def text_of(name: str) -> str:
    return (DATA / f"{name}.txt").read_text()


def read(dump: str, name: str = "ir_post_fusion.txt", **others: str):
    files = {name: dump, **{f"{stem}.py": text for stem, text in others.items()}}
    return read_sources([Source.from_text(name, text) for name, text in files.items()])


def rules(bundle) -> list[str]:
    return [finding.rule for finding in analyse(bundle).all_findings() if finding.severity == "error"]


@pytest.mark.parametrize("name", ["norms_2_5", "held_2_5", "plain_2_3", "fused_names", "gathers", "groups"])
def test_a_healthy_dump_has_no_error_and_is_whole(name):
    bundle = read(text_of(name), "ir_pre_fusion.txt" if name == "groups" else "ir_post_fusion.txt")
    assert (rules(bundle), omissions(bundle, analyse(bundle))) == ([], [])


def test_readers_that_were_dead_code_keep_nothing_alive():
    assert memory_profile(read(text_of("norms_2_5")).graphs[0]).peak_bytes == 131_584


def test_an_older_dump_that_stops_between_two_nodes_is_still_cut_off():
    blocks = text_of("norms_2_5").strip().split("\n\n\n")
    assert len(blocks) == 10
    for count in range(1, len(blocks)):
        [graph] = read("\n\n\n".join([*blocks[:count], ""])).graphs
        assert "cut off" in graph.notes[0], count


def test_words_after_a_dump_do_not_make_it_cut_off():
    [graph] = read(text_of("norms_2_5") + "Is this order right?\nThanks").graphs
    assert len(graph.nodes) == 10 and not any("cut off" in note for note in graph.notes)


def test_a_gather_that_is_not_waited_for_is_still_found():
    unwaited = text_of("gathers").replace(
        "op7.node.kernel = torch.ops._c10d_functional.wait_tensor", "op7.node.kernel = aten.neg_"
    )
    assert rules(read(unwaited)) == ["missing-wait"]


def test_a_known_release_is_predicted_by_its_own_rule_of_reuse():
    profile = memory_profile(read(text_of("held_2_5"), fx_graph_runnable="# torch version: 2.5.1\n").graphs[0])
    assert profile.peak_bytes == 99_328
    assert "PyTorch 2.5 or older" in profile.notes[-1]


def test_a_dump_of_unknown_age_says_what_older_releases_need():
    profile = memory_profile(read(text_of("held_2_5")).graphs[0])
    assert profile.peak_bytes < 99_328
    assert "Up to 2.8" in profile.notes[-1] and "needs 97 KiB" in profile.notes[-1]


def test_an_estimate_that_cannot_be_known_is_none():
    profile = memory_profile(read(text_of("plain_2_3"), output_code=text_of("plain_2_3_code")).graphs[0])
    assert (profile.peak_bytes, profile.inductor_peak_bytes) == (36_864, None)
