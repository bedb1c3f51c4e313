import pytest
import torch
from msgspec.structs import replace
from torch.fx.experimental.proxy_tensor import make_fx

import fxlens
from fxlens.model import Bundle, EdgeKind, SourceLine
from fxlens.model.stages import Stages
from planners import dependency
from planners.facts.provenance import counterparts, nodes_at_line, source_lines
from planners.findings import Severity
from tests.corpus import SCHEDULER
from tests.planners.dependency import real
from tests.planners.dependency.graphs import fused, fx_graph, operation, scheduler_graph

HEALTHY, LOOPED = "x; a x; b a", "x; a b; b a"


def findings_of(*graphs):
    results = [dependency.check(graph) for graph in graphs]
    dependency.check_bundle(Bundle(list(graphs)), results)
    return [result.findings for result in results]


def traced(text, after_pass=None):
    return fx_graph(text, stage="post_grad", after_pass=after_pass)


def test_the_pass_that_made_a_cycle_is_named_in_every_later_graph():
    found = findings_of(traced(HEALTHY, "cse"), traced(LOOPED, "dedupe"), traced(LOOPED))
    for [finding] in found[1:]:
        assert finding.severity is Severity.ERROR
        assert finding.evidence[-1] == "dedupe introduced it: the graph after cse is acyclic."


def test_a_fault_that_a_later_pass_repairs_is_no_error():
    _, [finding], last = findings_of(traced(HEALTHY, "cse"), traced("x; b a; a x", "patterns"), traced(HEALTHY))
    assert finding.severity is Severity.INFO and not last


def test_stages_chain_within_a_rank_a_compile_and_a_phase():
    def graph(stage, phase=None, **fields):
        return fx_graph("x", stage=stage, phase=phase, **{"compile_id": "0/0", **fields})

    graphs = [
        graph("post_grad", "backward"),
        graph("dynamo"),
        graph("aot", "forward"),
        graph("aot", "backward"),
        graph("post_grad", "forward"),
        graph("post_grad", "forward", rank=1),
        graph("post_grad", "forward", compile_id="1/0"),
        graph(None),
    ]
    stages = Stages(Bundle(graphs))
    assert [stages.previous(at) for at in range(len(graphs))] == [3, None, 1, 1, 2, None, None, None]
    assert sorted(stages.later(1)) == [0, 2, 3, 4]


def updates(x):
    x = x.clone()
    early = x.sin()
    row = x[0]
    other_row, column = x[1].exp(), x[:, 1].neg()
    shaped = x.view(-1)
    row.add_(1)
    late = x.cos()
    return early, late, shaped.tan(), other_row, column


@pytest.mark.parametrize(
    ("moved", "behind"),
    [("sin", "add_"), ("cos", "view"), ("view", "cos"), ("sin", "view"), ("exp", "add_"), ("neg", "add_")],
)
def test_a_move_is_reported_exactly_when_it_changes_the_result(moved, behind):
    x = torch.randn(2, 2)
    module = make_fx(updates)(x)
    before = replace(real.read(module), stage="before_post_grad")
    nodes = {node.name: node for node in module.graph.nodes}
    nodes[behind].append(nodes[moved])
    module.graph.lint()
    module.recompile()
    changed = not all(map(torch.equal, module(x), updates(x)))
    _, found = findings_of(before, replace(real.read(module), stage="post_grad"))
    assert [(f.rule, set(f.nodes)) for f in found] == [("mutation-reordered", {moved, "add_"})] * changed


@pytest.mark.parametrize(
    "use",
    [
        *(lambda x, y, name=name: getattr(y, name)(x) for name in ("type_as", "view_as", "expand_as", "to", "add")),
        lambda x, y: torch.randint_like(x, 1),
        lambda x, y: x.is_floating_point(),
        lambda x, y: x.shape,
        lambda x, y: x.new_tensor(x),
        lambda x, y: x.tolist(),
        lambda x, y: x.double(),
        lambda x, y: x.mul_(2),
    ],
)
def test_only_a_use_of_the_contents_must_keep_its_side_of_a_write(use):
    module = torch.fx.symbolic_trace(lambda x, y: (use(x, y), x.add_(1)))

    def outcome(stage):
        module.recompile()
        graph = real.read(module, inputs="f32[2],f64[2]")
        return replace(graph, stage=stage), str(module(torch.ones(2), torch.ones(2, dtype=torch.float64)))

    *_, moved, write, _ = module.graph.nodes
    before, result = outcome("dynamo")
    write.append(moved)
    after, new_result = outcome("pre_grad")
    _, found = findings_of(before, after)
    assert len(found) == (new_result != result)
    assert all(("reads" in finding.message) == (moved.name != "mul_") for finding in found)


@pytest.mark.parametrize(("keeps_weak_edges", "rule"), [(True, "use-before-def"), (False, "mutation-reordered")])
def test_a_scheduler_write_moved_ahead_of_a_read_gives_one_finding(keeps_weak_edges, rule):
    [before] = fxlens.load(SCHEDULER / "self_loop" / "ir_pre_fusion.txt").graphs
    nodes = [before.index.node(name) for name in ("op0", "op1", "op3", "op2", "op4")]
    if not keeps_weak_edges:
        nodes = [replace(node, reads=[e for e in node.reads if e.kind is not EdgeKind.WEAK]) for node in nodes]
    _, [finding] = findings_of(before, replace(before, nodes=nodes, stage="post_fusion"))
    assert (finding.rule, set(finding.nodes)) == (rule, {"op2", "op3"})
    assert "arg0_1" in finding.message


def test_two_files_are_stages_only_if_they_hold_versions_of_one_graph():
    def history(first, second):
        _, [finding] = findings_of(replace(first, file="old.fxl"), replace(second, file="new.fxl"))
        return finding.evidence[-1]

    told = "It first appears in new.fxl: old.fxl is acyclic."
    assert history(fx_graph(HEALTHY), fx_graph(LOOPED)) == told
    assert history(fx_graph("x; p x; q p; r q"), fx_graph(LOOPED)) != told
    parts = operation(0), operation(1, 0), operation(2, 1)
    assert history(scheduler_graph(*parts), scheduler_graph(fused(parts[0], parts[2]), parts[1])) == told


def test_two_programs_that_look_alike_give_no_error(tmp_path):
    fxlens.save(make_fx(lambda x: x.relu() * 2)(torch.ones(2)), tmp_path / "one.fxl")
    fxlens.save(make_fx(lambda x: x.relu_() * 2)(torch.ones(2)), tmp_path / "other.fxl")
    _, [finding] = findings_of(*fxlens.load(tmp_path / "one.fxl", tmp_path / "other.fxl").graphs)
    assert finding.severity is Severity.WARNING and "a fault only if a pass made" in finding.message
    assert findings_of(*fxlens.load(tmp_path / "other.fxl", tmp_path / "one.fxl").graphs) == [[], []]


def test_members_in_the_wrong_order():
    reader, writer = operation(0), operation(1, weak=[0])
    assert findings_of(scheduler_graph(fused(reader, writer))) == [[]]
    [[finding]] = findings_of(scheduler_graph(fused(writer, reader)))
    assert finding.rule == "mutation-reordered"


def test_provenance_leads_from_a_fused_node_to_the_code_and_back():
    line = SourceLine("model.py", 7)
    dynamo, post_grad = fx_graph("x; y x; a y", stage="dynamo"), fx_graph("p; a p; b a; c b", stage="post_grad")
    dynamo.nodes[1].source = post_grad.nodes[1].source = line
    parts = [replace(operation(0), origins=["a"]), replace(operation(1, 0), origins=["b"]), operation(2, 1)]
    pre, post = (
        scheduler_graph(*parts, stage="pre_fusion"),
        scheduler_graph(fused(*parts[:2]), parts[2], stage="post_fusion"),
    )
    bundle = Bundle([dynamo, post_grad, pre, post])
    assert counterparts(bundle, 3, "op0_op1") == [(0, ["y"]), (1, ["a", "b"]), (2, ["op0", "op1"])]
    assert counterparts(bundle, 0, "y") == [(1, ["a"]), (2, ["op0"]), (3, ["op0_op1"])]
    assert source_lines(bundle, 3, "op0_op1") == [line]
    assert nodes_at_line(bundle, "model.py", 7) == [(0, ["y"]), (1, ["a"]), (2, ["op0"]), (3, ["op0_op1"])]
    # The Dynamo graph's `a` is another node than the post-grad graph's.
    assert counterparts(bundle, 0, "a") == []
