import json

import pytest

from tests.corpus import SCHEDULER, inductor_peak, measured_peak, post_fusion_dump, simulator_file
from viewer.cli import main

TOWERS = post_fusion_dump("towers")
BEFORE, AFTER = inductor_peak("towers"), inductor_peak("towers, reordered")


def order(capsys, *words):
    assert main(["order", *map(str, words), "--json"]) == 0
    return json.loads(capsys.readouterr().out)["graphs"]


@pytest.mark.parametrize("file", [TOWERS, simulator_file("towers")], ids=["dump", "simulator"])
def test_towers_of_unequal_size_gain_over_inductors_best(capsys, file):
    (found,) = order(capsys, file, "--model", "inductor", "--time-limit", 60)
    assert (found["peak_bytes_before"], found["peak_bytes"]) == (BEFORE, AFTER)
    assert found["optimal"] is True
    assert found["lower_bound_bytes"] == found["peak_bytes"]
    assert len(set(found["order"])) == 52


def test_the_text_shows_the_gain_in_real_memory_too(capsys):
    assert main(["order", str(TOWERS), "--model", "inductor"]) == 0
    printed = capsys.readouterr().out
    assert f"Inductor's estimate falls by {(BEFORE - AFTER) // 1024} KiB ({1 - AFTER / BEFORE:.1%})" in printed
    assert "\n  Real memory " in printed
    assert all(method in printed for method in ("baseline", "lpmf", "bfs", "dfs"))


def test_a_cycle_gives_nulls_and_a_self_loop_does_not(capsys):
    files = [post_fusion_dump(case) for case in ("fusion_cycle", "self_loop")]
    cycle, loop = order(capsys, *files)
    assert [cycle[key] for key in ("peak_bytes_before", "peak_bytes", "lower_bound_bytes", "order")] == [None] * 4
    assert loop["order"] == ["op0", "op1_op2_op3_op4"]


def test_export_writes_the_order_that_was_printed(capsys, tmp_path):
    (found,) = order(capsys, TOWERS, "--export", tmp_path / "better.py")
    script = {}
    exec((tmp_path / "better.py").read_text(), script)
    assert script["ORDER"] == found["order"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([TOWERS, "--graph", "0"], "no graph has the stage or number '0'"),
        ([TOWERS, post_fusion_dump("mutation")], "choose one graph"),
        ([SCHEDULER / "self_loop" / "ir_pre_fusion.txt"], "only an order of the post-fusion graph"),
        ([post_fusion_dump("fusion_cycle")], "has a cycle"),
    ],
)
def test_an_export_that_cannot_work_is_refused(capsys, tmp_path, words, cause):
    assert main(["order", *map(str, words), "--export", str(tmp_path / "order.py")]) == 2
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "order.py").exists()


@pytest.mark.parametrize("choice", ["2", "post_fusion"])
def test_a_graph_is_chosen_by_its_number_from_one_or_by_its_stage(capsys, choice):
    found = order(capsys, SCHEDULER / "self_loop" / "ir_pre_fusion.txt", TOWERS, "--graph", choice, "--time-limit", 0)
    assert [graph["order"] is not None for graph in found] == [False, True]


def test_the_real_peak_of_the_recorded_order_is_the_measured_one(capsys):
    (found,) = order(capsys, TOWERS, "--time-limit", 0)
    assert found["peak_bytes_before"] == measured_peak("towers")
