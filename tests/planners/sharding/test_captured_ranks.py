"""Each rank's program is compiled under a fake process group. What it issues when run eagerly is the truth."""

import inspect

import pytest
import torch
import torch.distributed as dist
from msgspec.structs import replace
from torch.distributed._functional_collectives import all_reduce
from torch.distributed.tensor.debug import CommDebugMode

import fxlens
from benchmarks.fake_mesh import fake_group, fake_mesh
from fxlens.model import Bundle
from fxlens.readers import read_paths
from planners.analysis import run_pass
from planners.ranks import compare_ranks
from tests.planners.sharding.dumps import graph_of


def step(x):
    return all_reduce(x * 2, "sum", dist.group.WORLD) + 1


def log_metric(x):
    return all_reduce(x.mean(), "sum", dist.group.WORLD) + 1


def evaluate(x):
    return all_reduce(x.amax(), "sum", dist.group.WORLD) + 1


def local_work(x):
    return x.relu()


def with_break(x, logs):
    x = step(x)
    torch._dynamo.graph_break()
    return log_metric(x) * x if logs else x + 1


def with_flag(x, logs):
    return log_metric(step(x)) if logs else step(x)


def captured(folder, *programs):
    """A program is a list of (function, arguments after the tensor). Gives the graphs, and each rank's count."""
    counts = []
    for rank, program in enumerate(programs):
        torch.compiler.reset()
        with fake_group(len(programs), rank):
            with CommDebugMode() as probe:
                for function, *arguments in program:
                    function(torch.ones(4), *arguments)
            counts.append(probe.get_total_counts())
            with fxlens.capture(folder / f"rank{rank}"):
                for function, *arguments in program:
                    torch.compile(function, backend="aot_eager")(torch.ones(4), *arguments)
    return fxlens.load(folder).graphs, counts


def compared(graphs):
    return compare_ranks(Bundle(graphs))


def as_logs(graphs):
    return [replace(graph, file=f"rank{graph.rank}.log") for graph in graphs]


def marks(result):
    return {(lane.ranks[0], lane.mark) for stage in result.details.stages for lane in stage.lanes}


LOGGING = f"test_captured_ranks.py:{inspect.getsourcelines(log_metric)[1] + 1}"


def test_a_last_function_that_only_one_rank_calls(tmp_path):
    graphs, counts = captured(tmp_path, [(step,), (log_metric,)], [(step,)])
    assert counts == [2, 1]
    result = compared(graphs)
    (finding,) = result.findings
    assert finding.severity == "warning" and not result.not_checked
    assert finding.message.startswith(f"Collective {counts[0]} (group 0): rank 0 issues all-reduce")
    assert LOGGING in finding.message and graphs[finding.graphs[0]].name == "log_metric"

    cut = compared(as_logs(graphs))
    assert not cut.findings and [gap.reason for gap in cut.not_checked] == [finding.message]
    assert all(stage.doubt for stage in cut.details.stages)
    assert marks(result) == marks(cut) == {(0, counts[1]), (1, counts[1])}


@pytest.mark.parametrize("later", [evaluate, local_work])
def test_a_log_that_goes_on_is_not_cut_short(tmp_path, later):
    graphs, counts = captured(tmp_path, [(step,), (later,)], [(step,), (log_metric,), (later,)])
    assert counts[1] == counts[0] + 1
    result = compared(as_logs(graphs))
    (finding,) = result.findings
    assert finding.severity == "warning" and "rank 1 issues" in finding.message and LOGGING in finding.message
    assert marks(result) == {(0, 1), (1, 1)}


def test_printed_graphs_name_the_users_line_and_not_pytorchs():
    printed = []

    def backend(module, _):
        printed.append(graph_of(module.print_readable(print_output=False)))
        return module.forward

    with fake_mesh(world=2):
        for function in (step, log_metric, evaluate):
            torch.compile(function, backend=backend)(torch.ones(4))
    graphs = [
        replace(printed[which], rank=rank, compile_id=f"{frame}/0")
        for rank, program in enumerate([(0, 1, 2), (0, 2)])
        for frame, which in enumerate(program)
    ]
    (finding,) = compared(graphs).findings
    assert finding.severity == "warning" and LOGGING in finding.message


def test_ranks_that_agree_get_no_warning_even_if_stopped_in_mid_compile(tmp_path):
    graphs, counts = captured(tmp_path, [(step,), (local_work,), (log_metric,)], [(step,), (log_metric,)])
    assert counts[0] == counts[1]
    whole, stopped = compared(graphs), compared(graphs[:-1])
    assert not whole.findings and not whole.not_checked
    assert not stopped.findings and stopped.not_checked


def test_the_finding_counts_across_a_graph_break_as_the_lanes_do(tmp_path):
    graphs, counts = captured(tmp_path, [(with_break, True)], [(with_break, False)])
    result = compared(graphs)
    assert result.findings[0].message.startswith(f"Collective {counts[0]} ")
    assert marks(result) == {(0, counts[0] - 1), (1, counts[0] - 1)}


def test_a_recompile_with_other_collectives_is_not_checked(tmp_path):
    graphs, counts = captured(tmp_path, [(with_flag, False), (with_flag, True)], [(with_flag, False)] * 2)
    assert counts == [3, 2]
    result = compared(graphs)
    assert not result.findings and LOGGING in result.not_checked[0].reason
    assert "recompile" in result.not_checked[0].reason


def step_with_norm(x):
    y = step(x)
    return y, y.norm()


def test_a_graph_that_runs_in_place_of_another_gets_no_warning(tmp_path):
    graphs, counts = captured(tmp_path, [(step,), (step_with_norm,)], [(step,), (step,)])
    assert counts[0] == counts[1]
    assert compared(graphs).findings == []


def test_two_captures_keep_their_own_backward_graphs(tmp_path):
    with fake_mesh(tp=2):
        for name in ("before.fxl", "after.fxl"):
            torch.compiler.reset()
            with fxlens.capture(tmp_path / name):
                torch.compile(step, backend="aot_eager")(torch.ones(4, requires_grad=True)).sum().backward()
    bundle = read_paths([tmp_path / "before.fxl", tmp_path / "after.fxl"])
    forward, backward = (
        [at for at, one in enumerate(bundle.graphs) if one.phase == half] for half in ("forward", "backward")
    )
    results = run_pass("sharding", bundle).graphs
    assert len(backward) == 2
    assert [results[at].details.other_phase for at in forward] == backward
