"""Partitioners and passes under capture, `fxlens.check_pass`, and the tools that take their findings."""

import contextlib
import operator

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.passes.infra.partitioner import CapabilityBasedPartitioner, Partition
from torch.fx.passes.infra.pass_base import PassResult
from torch.fx.passes.operator_support import OperatorSupport
from torch.fx.passes.split_module import split_module
from torch.fx.passes.split_utils import split_by_tags
from torch.fx.passes.utils.fuser_utils import fuse_as_graphmodule, fuse_by_partitions

import fxlens
from fxlens.model.stages import Stages
from planners.analysis import analyse
from planners.findings import Severity

aten = torch.ops.aten


def chain(x):
    sin = x.sin()
    cos = sin.cos()
    tanh = cos.tanh()
    return tanh  # noqa: RET504  Dynamo names each node after its variable.


def named(module, *names):
    return [node for node in module.graph.nodes if node.name in names]


def faults(bundle):
    return [finding for finding in analyse(bundle).all_findings() if finding.severity is not Severity.INFO]


def by_tags(module, names):
    for node in module.graph.nodes:
        node.tag = "a" if node.name in names else "b"
    return split_by_tags(module, ["a", "b"])


def by_a_counting_callback(module, names):
    answers = iter([int(name in names) for name in ("sin", "cos", "tanh")])
    return split_module(module, None, lambda node: next(answers))


def by_capability(module, names):
    partitioner = CapabilityBasedPartitioner(module, OperatorSupport())
    return partitioner.fuse_partitions([Partition(7, named(module, *names))])


def by_fusing(module, names):
    return fuse_by_partitions(module, [dict.fromkeys(named(module, *names))])


@pytest.mark.parametrize("names", [("sin", "tanh"), ("sin", "cos")], ids=["refused", "accepted"])
@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("partition", [by_tags, by_a_counting_callback, by_capability, by_fusing])
def test_partitions_are_recorded_from_before_the_rewrite(capturing, partition, compiled, names):
    refused = True
    with contextlib.suppress(AssertionError, RuntimeError), capturing(trace_passes=compiled) as captured:
        if compiled:
            torch.compile(chain, backend=lambda module, _: partition(module, names))(torch.ones(2))
        else:
            partition(torch.fx.symbolic_trace(chain), names)
        refused = False
    (graph,) = captured.graphs
    first = graph.index.node("sin").partition
    assert first is not None
    assert tuple(node.name for node in graph.nodes if node.partition == first) == names
    assert refused == ("tanh" in names)
    found = [(finding.rule, set(finding.nodes)) for finding in faults(captured.bundle)]
    assert found == [("partition-cycle", {"sin", "cos", "tanh"})] * refused


def test_a_refusal_inside_inductor_leaves_no_half_rewritten_graph(capturing):
    def crossed(graph):
        module = graph.owning_module
        fuse_by_partitions(module, [dict.fromkeys(named(module, *each)) for each in (("sin", "exp"), ("cos", "tanh"))])

    with (
        pytest.raises(Exception, match="dependency cycles"),
        torch._inductor.config.patch(post_grad_custom_post_pass=crossed),
        capturing() as captured,
    ):
        torch.compile(lambda x: (x.sin().tanh(), x.cos().exp()))(torch.ones(2))
    assert [finding.rule for finding in faults(captured.bundle)] == ["partition-cycle"]


def test_one_partition_that_is_fused_by_itself(capturing):
    module = torch.fx.symbolic_trace(chain)
    with pytest.raises(AssertionError, match="cycles"), capturing() as captured:
        fuse_as_graphmodule(module, named(module, "sin", "tanh"), "npu")
    assert "partition npu" in faults(captured.bundle)[0].message


@pytest.mark.parametrize(
    "given",
    [
        lambda module: [["sin", "tanh"]],
        lambda module: {"npu": named(module, "sin", "tanh")},
        lambda module: dict.fromkeys(named(module, "sin", "tanh"), 0),
        lambda module: [Partition(3, named(module, "sin", "tanh"))],
        lambda module: lambda node: node.name == "cos",
        lambda module: [node.meta.update(delegation_tag="tag0") for node in named(module, "sin", "tanh")] and None,
    ],
)
def test_partitions_that_are_saved_with_a_graph(given, tmp_path):
    module = torch.fx.symbolic_trace(chain)
    fxlens.save(module, tmp_path / "before.fxl")
    fxlens.save(module, tmp_path / "after.fxl", partitions=given(module))
    (diff,) = fxlens.diff(tmp_path / "before.fxl", tmp_path / "after.fxl").diffs.values()
    assert [finding.rule for finding in diff.appeared] == ["partition-cycle"]
    assert set(diff.counts) == {"partition"}


@pytest.mark.parametrize(
    ("given", "cause"),
    [([["sine"]], "no node 'sine'"), ([["sin"], ["sin"]], "both in"), (["sin"], "collection"), (3, "give a list")],
)
def test_partitions_that_do_not_fit_are_refused(given, cause, tmp_path):
    with pytest.raises(fxlens.Unreadable, match=cause):
        fxlens.save(torch.fx.symbolic_trace(chain), tmp_path / "graph.fxl", partitions=given)


def residual(x, w):
    hidden = x @ w
    return hidden.relu() @ hidden


def relu_in_place(graph):
    for node in graph.find_nodes(op="call_function", target=aten.relu.default):
        node.target = aten.relu_.default


def transposing(graph):
    """Leaves the product's shape on record."""
    product = graph.find_nodes(op="call_function", target=aten.mm.default)[0]
    product.args = product.args[::-1]


def write_first(graph):
    graph.find_nodes(op="call_function", target=aten.sin.default)[0].prepend(*named(graph.owning_module, "add_"))


def fusing_the_ends(graph):
    by_fusing(graph.owning_module, ("sin", "tanh"))


BROKEN = {
    "unsafe-mutation": (residual, [(4, 4), (4, 4)], relu_in_place),
    "stale-metadata": (lambda x, w: (x @ w).sum(), [(2, 4), (4, 2)], transposing),
    "mutation-reordered": (lambda x: (x.sin(), x.add_(1)), [(4,)], write_first),
    "partition-cycle": (chain, [(4,)], fusing_the_ends),
}


def traced(function, shapes):
    return make_fx(function)(*map(torch.ones, shapes))


@pytest.mark.parametrize("rule", BROKEN)
def test_check_pass_fails_with_the_finding(rule):
    function, shapes, broken = BROKEN[rule]
    graph = traced(function, shapes).graph
    assert fxlens.check_pass(graph, torch.fx.Graph.eliminate_dead_code) is graph
    with pytest.raises(AssertionError, match=rf"{broken.__name__} broke the graph.\n\w+ \[{rule}\]") as raised:
        fxlens.check_pass(graph, broken)
    assert [finding.rule for finding in raised.value.findings] == [rule]


def test_check_pass_follows_a_new_graph_and_lets_other_errors_through():
    def rebuilt(module):
        new = traced(residual, [(4, 4), (4, 4)])
        relu_in_place(new.graph)
        return PassResult(new, True)

    module = traced(residual, [(4, 4), (4, 4)])
    with pytest.raises(AssertionError, match="unsafe-mutation"):
        fxlens.check_pass(module, rebuilt)
    with pytest.raises(ZeroDivisionError):
        fxlens.check_pass(module, lambda _: 1 / 0)


@pytest.mark.parametrize("anonymise", [False, True])
@pytest.mark.parametrize("rule", ["unsafe-mutation", "stale-metadata", "partition-cycle"])
def test_two_saved_graphs_give_a_diff_and_a_repro_that_fails_until_mended(rule, anonymise, tmp_path):
    function, shapes, broken = BROKEN[rule]
    module, files = traced(function, shapes), [tmp_path / "before.fxl", tmp_path / "after.fxl"]
    fxlens.save(module, files[0])
    if rule == "partition-cycle":
        fxlens.save(module, files[1], partitions={"secret": ["sin", "tanh"]})
    else:
        broken(module.graph)
        fxlens.save(module, files[1])
    (diff,) = fxlens.diff(*files).diffs.values()
    assert [finding.rule for finding in diff.appeared] == [rule]
    made = fxlens.repro(files, rule=rule, anonymise=anonymise)
    assert not anonymise or "secret" not in made.files.test
    (tmp_path / "repro.fxl").write_bytes(made.files.graph)
    assert [finding.rule for finding in faults(fxlens.load(tmp_path / "repro.fxl"))] == [rule]

    names = {}
    exec(made.files.test, names)
    test = names[f"test_{rule.replace('-', '_')}"]
    with pytest.raises(AssertionError, match=rule):
        test()
    for row in names["GRAPHS"][-1]["nodes"]:
        row.pop("partition", None)
        row["target"] = row.get("target", "").replace("relu_.", "relu.")
        if rule == "stale-metadata" and row["target"] == "aten.mm.default":
            row["args"].reverse()
    test()


@pytest.mark.parametrize("trace_passes", [False, True])
def test_a_backend_that_sets_inplace(capturing, trace_passes):
    def set_inplace(module):
        for node in module.graph.find_nodes(op="call_function", target=torch.nn.functional.relu):
            node.kwargs = {"inplace": True}
        module.recompile()
        return module

    def program(x):
        hidden = x - 2
        return operator.add(torch.nn.functional.relu(hidden), hidden)

    with capturing(trace_passes=trace_passes) as captured:
        result = torch.compile(program, backend=lambda module, _: set_inplace(module))(torch.ones(2))
    assert not torch.equal(result, program(torch.ones(2)))
    (finding,) = faults(captured.bundle)
    assert finding.rule == "unsafe-mutation"
    assert f"{'set_inplace' if trace_passes else 'the backend'} introduced it" in finding.evidence[-1]


def through_inductor(capturing, function, shapes, custom_pass):
    def stop(*_):
        raise KeyboardInterrupt  # Before the slow part, which builds kernels.

    with (
        pytest.raises(KeyboardInterrupt),
        torch._inductor.config.patch(post_grad_custom_post_pass=custom_pass, _pre_fusion_custom_pass=stop),
        capturing(trace_passes=True) as captured,
    ):
        torch.compile(function)(*map(torch.ones, shapes))
    return captured.bundle


@pytest.mark.parametrize("rule", ["unsafe-mutation", "stale-metadata"])
def test_the_pass_inside_inductor_is_named(capturing, rule):
    function, shapes, broken = BROKEN[rule]
    bundle = through_inductor(capturing, function, shapes, broken)
    (finding,) = (finding for finding in faults(bundle) if finding.rule == rule)
    assert f"({broken.__name__}) introduced it" in finding.evidence[-1]


def test_the_graphs_around_a_healthy_custom_pass_are_kept(capturing):
    def cosine_for_sine(graph):
        for node in graph.find_nodes(op="call_function", target=torch.ops.aten.sin.default):
            node.target = torch.ops.aten.cos.default

    bundle = through_inductor(capturing, lambda x: x.sin() + 1, [(4,)], cosine_for_sine)
    [after] = (at for at, graph in enumerate(bundle.graphs) if "cosine_for_sine" in (graph.after_pass or ""))
    targets = [bundle.graphs[at].index.node("sin").target for at in (Stages(bundle).previous(after), after)]
    assert targets == ["aten.sin.default", "aten.cos.default"]
    assert [finding.rule for finding in faults(bundle)] == ["unexplained-crash"]  # That is the interrupt.


def test_check_pass_does_not_let_through_what_it_could_not_check(monkeypatch):
    monkeypatch.setattr("planners.dependency.unsafe_mutation.Contents", None)
    with pytest.raises(RuntimeError, match="could not check this pass"):
        fxlens.check_pass(torch.fx.symbolic_trace(lambda x: x.relu()), lambda module: None)
