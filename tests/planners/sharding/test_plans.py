import json

import pytest

import fxlens
from fxlens.capturing.sharding_plan import save_sharding_plan
from planners import sharding
from tests.corpus import SAMPLES
from tests.planners.sharding.dumps import found, graph_of


@pytest.fixture
def plan():
    return json.loads(SAMPLES["wrong_cluster"].path.read_text())


def node(plan, name):
    return next(entry for entry in plan["nodes"] if entry["name"] == name)


def check(plan):
    return sharding.check(graph_of(json.dumps(plan)))


def test_producers_that_offer_the_same_in_another_order(plan):
    result = check(plan)
    assert found(result) == [("cluster-mismatch", "mm_2", "mm"), ("cluster-mismatch", "mm_4", "mm")]
    assert [edge.label for edge in result.findings[0].edges] == ["R, S(0), S(1)", "R, S(1), S(0)", "linked"]
    assert [(each.cause, each.collective) for each in result.details.transfers] == [("planned", "all-reduce")] * 3


def test_a_linked_node_that_chose_otherwise(plan):
    plan["cluster_links"] = {"relu_1": "relu", "relu_2": "relu"}
    assert found(check(plan)) == []
    node(plan, "relu_2")["chosen"] = 1
    assert found(check(plan)) == [("cluster-mismatch", "relu_2", "relu")]


def test_a_strategy_that_dtensor_does_not_have(plan):
    plan["cluster_links"] = {}
    last = node(plan, "mm_5")
    last["strategies"][last["chosen"]]["output"] = "R"
    assert ("placement-mismatch", "mm_5") in found(check(plan))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda plan: plan.update(version=2), "version 2"),
        (lambda plan: plan.pop("mesh"), "mesh"),
        (lambda plan: plan["mesh"].update(shape=[0]), "at least one"),
        (lambda plan: plan["cluster_links"].update(mm="nobody"), "nobody"),
        (lambda plan: plan["cluster_links"].update(nobody="mm"), "nobody"),
        (lambda plan: node(plan, "mm").update(chosen=99), "strategy 99"),
        (lambda plan: node(plan, "mm").update(name="t"), "named t"),
    ],
)
def test_a_damaged_plan_is_refused(plan, damage, cause):
    damage(plan)
    with pytest.raises(fxlens.Unreadable, match=cause):
        check(plan)


def test_a_plan_that_is_cut_short(plan):
    with pytest.raises(fxlens.Unreadable, match="cut short"):
        graph_of(json.dumps(plan)[:900])


def test_the_writer_says_what_it_needs(tmp_path):
    with pytest.raises(TypeError, match="no mesh"):
        save_sharding_plan(object(), tmp_path / "plan.json")


def test_a_written_plan_reads_back(tmp_path):
    from samples.scripts import wrong_cluster

    wrong_cluster.main(tmp_path / "plan.json")
    graph = fxlens.load(tmp_path / "plan.json").graphs[0]
    product = graph.index.node("mm_3")
    assert product.outputs[0].placements == ("P(sum)",) and product.sharding.cluster_root == "mm_1"
    assert [edge.wanted for edge in product.sharding.inputs] == [("S(1)",), ("S(0)",)]


def solution(part="S(0)"):
    def edge(name, source, wanted):
        return [{"name": name, "src_placement": source, "dst_placement": wanted, "comm_cost": float("inf")}]

    tensor = {"shape": [8, 8], "dtype": "float32"}
    nodes = [
        {
            "name": "w",
            "op": "placeholder",
            "placement": "S(1)",
            "placeholder_kind": "param",
            "module_path": "up.weight",
        },
        {"name": "sort", "op": "aten.sort.default", "placement": "(S(0), S(0))", "inputs": edge("w", "S(1)", "S(0)")},
        {
            "name": "part",
            "op": "<built-in function getitem>",
            "placement": part,
            "inputs": edge("sort", "S(0)", "S(0)"),
        },
        {"name": "y", "op": "aten.relu.default", "placement": "R", "inputs": edge("part", "S(0)", "R")},
    ]
    output = {"name": "output", "op": "output", "inputs": [{"name": "y"}]}
    return {"mesh": {"shape": [4], "dim_names": None}, "nodes": [*(entry | tensor for entry in nodes), output]}


def test_autoparallels_solution():
    graph = graph_of(json.dumps(solution()))
    assert [part.placements for part in graph.index.values["sort"].items] == [("S(0)",)] * 2
    assert (graph.nodes[0].module, graph.nodes[2].target) == ("up", "operator.getitem")
    result = sharding.check(graph)
    assert found(result) == []
    # A rank keeps a quarter of its shard in an all-to-all, and sends all of it to the three others in a gather.
    shard = 8 * 8 * 4 // 4
    assert [(t.collective, t.sent_bytes) for t in result.details.transfers] == [
        ("all-to-all", shard * 3 // 4),
        ("all-gather", shard * 3),
    ]
    assert found(check(solution("S(1)"))) == [("placement-mismatch", "part")]
