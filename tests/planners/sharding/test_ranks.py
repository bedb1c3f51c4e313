import pytest
from msgspec.structs import replace

import fxlens
from fxlens.model import Bundle, Edge, Graph, Node, Value
from planners.analysis import run_pass
from planners.ranks import compare_ranks
from tests.corpus import SHARDING
from tests.planners.sharding.dumps import dump, graph_of


def rank(number, *steps, **facts):
    """A step is `GROUP [ROWS [DTYPE]]` for an all-reduce that is waited for at once, `GROUP&` for one that is not."""
    lines, late = [], []
    for at, step in enumerate(steps):
        group, rows, dtype = [*step.split(), None, None][:3]
        tensor = f'"{dtype or "f32"}[{rows or 8}]"'
        lines.append(f"x{at}: {tensor} = x.clone()")
        lines.append(
            f"c{at}: {tensor} = torch.ops._c10d_functional.all_reduce.default(x{at}, 'sum', '{group.rstrip('&')}')"
        )
        (late if "&" in group else lines).append(f"w{at} = torch.ops._c10d_functional.wait_tensor.default(c{at})")
    graph = graph_of(dump('x: "f32[8]"', *lines, *late))
    return replace(graph, **{"rank": number, "stage": "aot", "compile_id": "0/0", **facts})


def compared(*graphs):
    return compare_ranks(Bundle(list(graphs)))


def verdicts(*graphs):
    return [(finding.severity.value, *finding.nodes, *finding.graphs) for finding in compared(*graphs).findings]


def test_real_logs_with_two_collectives_swapped():
    result = compared(*fxlens.load(SHARDING / "ranks_swapped").graphs)
    assert [finding.nodes for finding in result.findings] == [["all_reduce_1"]]
    assert [(lane.ranks, lane.mark) for lane in result.details.stages[0].lanes] == [([0], 1), ([1], 1)]


@pytest.mark.parametrize("odd", ["a 9", "a 8 bf16"])
def test_the_minority_is_blamed_and_the_rest_fold_into_one_lane(odd):
    graphs = [rank(number, "a", odd if number == 0 else "a", "a") for number in range(4)]
    assert verdicts(*graphs) == [("error", "c1", 0, 1)]
    assert [lane.ranks for lane in compared(*graphs).details.stages[0].lanes] == [[0], [1, 2, 3]]


def test_ranks_that_differ_only_later_count_towards_the_majority():
    graphs = [rank(0, "0 9"), rank(1, "0"), rank(2, "0"), rank(2, "0 s0", compile_id="0/1")]
    [finding] = compared(*graphs).findings
    assert finding.ranks == [0] and "while ranks 1 and 2 issue" in finding.message
    graphs = [rank(0, "0 9", "0 2"), rank(1, "0 9", "0 3"), *(rank(number, "0", "0") for number in (2, 3, 4))]
    assert [finding.ranks for finding in compared(*graphs).findings] == [[0, 1]]


@pytest.mark.parametrize(("other", "is_fault"), [("0 1", False), ("0 2", True)])
def test_ranks_may_recompile_for_a_new_shape_at_different_times(other, is_fault):
    programs = {0: ["0", "0", "0 1"], 1: ["0", other, "0"]}
    graphs = [
        rank(number, step, compile_id=f"0/{at}") for number, steps in programs.items() for at, step in enumerate(steps)
    ]
    assert bool(compared(*graphs).findings) == is_fault


def test_each_rank_is_marked_at_its_own_collective():
    lanes = compared(rank(0, "0 9"), rank(1, "0"), rank(2, "b", "b", "0")).details.stages[0].lanes
    assert [lane.calls[lane.mark].collective.group for lane in lanes] == ["0", "0", "0"]


def test_the_finding_counts_across_groups_as_the_lanes_do():
    result = compared(rank(0, "a", "b", "0"), rank(1, "a", "b", "0 9"))
    assert result.findings[0].message.startswith("Collective 3 (group 0)")
    assert [lane.mark for lane in result.details.stages[0].lanes] == [2, 2]


def test_a_recompile_with_the_same_collectives_leaves_no_doubt():
    result = compared(rank(0, "0"), rank(1, "0"), rank(1, "0 s0", compile_id="0/1"))
    assert not result.findings and not result.not_checked


def test_every_rank_belongs_to_the_default_group():
    assert verdicts(rank(0, "0"), rank(1)) == [("error", "c0", 0, 1)]


@pytest.mark.parametrize(
    "graphs",
    [
        pytest.param([(0, "1", "1"), (1, "1", "1"), (2, "2 4"), (3, "2 4"), (4,)], id="pipeline stages"),
        pytest.param([(0, "3", "1 4"), (1, "3", "2 3"), (2, "4", "1 4"), (3, "4", "2 3")], id="uneven shards"),
        pytest.param([(0, "a s0"), (1, "a 8")], id="a symbolic size"),
    ],
)
def test_ranks_that_differ_for_good_reason(graphs):
    result = compared(*(rank(*steps) for steps in graphs))
    assert not result.findings and not result.not_checked and result.details.stages


def test_only_like_graphs_are_compared():
    both = [rank(0, "0", "0 4"), rank(1, "0", "0 4")]
    assert verdicts(*both, rank(0, "0 2", phase="backward")) == []
    assert verdicts(*both, rank(0, "0 2", stage="post_grad")) == []
    assert verdicts(*both, rank(1, "0 2", compile_id="0/1")) == []
    assert verdicts(*both, rank(1, "0 2", compile_id="1/0")) == []
    assert verdicts(both[0], rank(1, "0"), rank(1, "0 4", compile_id="1/0")) == []
    assert verdicts(both[0], rank(1), rank(1, "0", "0 4", compile_id="1/0")) == []


@pytest.mark.parametrize("later", ["1/0", "0/0 part 2", "aot 1", "run 2: 0/0"])
def test_a_later_graph_is_no_recompile(later):
    """One rank issues in two graphs what the other issues in one."""
    assert verdicts(rank(0, "0", "0 4"), rank(1, "0"), rank(1, "0 4", compile_id=later)) == []
    assert verdicts(rank(0, "0", "0 4"), rank(1, "0"), rank(1, "0 2", compile_id=later)) != []


def test_only_a_graph_that_was_compared_says_so():
    graphs = [rank(0, "0"), rank(1, "0"), rank(0, "0", stage="post_grad")]
    results = run_pass("sharding", Bundle(graphs)).graphs
    assert ["compared across ranks" in result.not_checked[0].reason for result in results] == [True, True, False]


def test_a_fault_is_reported_at_its_first_stage_only():
    graphs = [rank(number, f"a {4 + number}", stage=stage) for stage in ("post_grad", "aot") for number in (0, 1)]
    assert verdicts(*graphs) == [("error", "c0", 3, 2)]


def test_a_deadlock_across_groups():
    ring = [rank(0, "a", "b"), rank(1, "b", "c"), rank(2, "c", "a")]
    assert verdicts(*ring) == [("error", "c0", 0, 2, 1)]
    assert verdicts(*ring[:2], rank(2, "a", "c")) == []
    assert verdicts(rank(0, "a&", "b"), rank(1, "b", "a")) == [("warning", "c0", 0, 1)]


@pytest.mark.parametrize(("expects", "faults"), [("[5, 1]", 0), ("[4, 1]", 1)])
def test_an_all_to_all_may_differ_in_size_but_not_in_its_splits(expects, faults):
    def exchange(number, rows, splits):
        line = f"y = torch.ops._c10d_functional.all_to_all_single.default(x, {splits}, '0')"
        return replace(graph_of(dump(f'x: "f32[{rows}, 4]"', line)), rank=number)

    assert len(verdicts(exchange(0, 7, "[2, 3], [2, 5]"), exchange(1, 4, f"{expects}, [3, 1]"))) == faults


def test_scheduler_dumps_name_no_groups():
    def scheduled(number, *ops):
        nodes = [
            Node(
                f"op{at}", "ExternKernelSchedulerNode", f"_c10d_functional.{op}.default", reads=[Edge("arg", met=True)]
            )
            for at, op in enumerate(ops)
        ]
        inputs = [Value("arg", dtype="f32", shape=(8,))]
        return Graph("forward", "scheduler", nodes, "post_fusion", rank=number, inputs=inputs)

    first = scheduled(0, "all_reduce_", "all_gather_into_tensor")
    assert verdicts(first, scheduled(1, "all_gather_into_tensor", "all_reduce_")) == [("error", "op0", 1, 0)]
    unsure = compared(first, scheduled(1, "all_reduce_"))
    assert not unsure.findings and "post-grad" in unsure.not_checked[0].reason
    assert unsure.details.stages[0].doubt == unsure.not_checked[0].reason
    assert verdicts(first, scheduled(1, "all_reduce_"), rank(0, "0"), rank(1, "0")) == [("error", "op1", 0, 1)]


def test_broadcasts_from_different_ranks_name_their_sources():
    line = "c: \"f32[8]\" = torch.ops._c10d_functional.broadcast.default(x, {}, '0')"
    graphs = [replace(graph_of(dump('x: "f32[8]"', line.format(at))), rank=at, stage="aot") for at in range(2)]
    (finding,) = compared(*graphs).findings
    assert "broadcast (from rank 0)" in finding.message and "broadcast (from rank 1)" in finding.message
