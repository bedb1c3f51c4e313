import ast
import pickle
import subprocess
import sys

import msgspec
import pytest
import torch
from msgspec.structs import replace

import fxlens
from fxlens.model import Bundle, Call, Mesh, Name, Seq, SourceLine, Value
from fxlens.model.graph import Declarations, ModuleRecord, OpDeclaration
from planners.analysis import analyse, passes
from planners.findings import Finding, Severity
from planners.tools.repro import pytest_source, reproduce
from planners.tools.repro.anonymise import Anonymiser
from planners.tools.repro.checks.rebuild import opaque, resolve
from planners.tools.repro.minimise import minimise
from planners.tools.repro.oracle import Oracle
from tests.corpus import SCHEDULER
from tests.planners.dependency.graphs import fx_graph
from tests.planners.sharding.dumps import dump, graph_of
from viewer.cli import main


def repro_of(bundle, rule, anonymous=False):
    analysis = analyse(bundle)
    placed = [(at, finding) for at, result in enumerate(analysis.graphs) for finding in result.findings]
    placed += [(finding.graphs[0], finding) for finding in analysis.spanning.findings]
    return reproduce(bundle, analysis, *next(pair for pair in placed if pair[1].rule == rule), anonymous)


def load_test(repro):
    names = {}
    exec(pytest_source(repro), names)
    return names, names[f"test_{repro.finding.rule.replace('-', '_')}"]


def deep(x, weight, bias):
    for _ in range(3334):
        x = x + torch.addmm(bias, x, weight).relu()
    return x


def test_a_cycle_in_10_000_nodes_comes_out_in_at_most_ten(tmp_path):
    module = torch.fx.symbolic_trace(deep)
    nodes = list(module.graph.nodes)
    assert len(nodes) > 10_000
    product, _, total = loop = nodes[6000:6003]
    product.update_arg(1, total)
    module.recompile()
    (tmp_path / "graph.pkl").write_bytes(pickle.dumps(module))
    assert main(["repro", str(tmp_path / "graph.pkl"), "-o", str(tmp_path / "out")]) == 0

    bundle = fxlens.load(tmp_path / "out" / "repro.fxl")
    assert len(bundle.graphs[0].nodes) <= 10
    errors = [finding for finding in analyse(bundle).all_findings() if finding.severity == "error"]
    assert [(finding.rule, set(finding.nodes)) for finding in errors] == [("cycle", {node.name for node in loop})]
    run = subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=tmp_path / "out", capture_output=True, text=True)
    assert run.returncode == 1 and "AssertionError: cycle: " in run.stdout


@pytest.mark.parametrize(
    ("rule", "text"),
    [
        ("cycle", "x; p x; a p b; b a; q b; output q"),
        ("self-loop", "x; p x; a p a; q a; output q"),
        ("use-before-def", "x; p x; a p b; b x; q a; output q"),
        ("dangling-input", "x; p x; a p gone; q a; output q"),
    ],
)
def test_the_test_fails_on_the_fault_and_passes_once_it_is_fixed(rule, text):
    repro = repro_of(Bundle([fx_graph(text)]), rule)
    assert "q" not in repro.graph.index.position
    names, test = load_test(repro)
    with pytest.raises(AssertionError, match=f"^{rule}: "):
        test()
    nodes = names["rebuild"](names["GRAPHS"][0])
    with pytest.raises(RuntimeError):
        nodes["a"].graph.lint()
    next(row for row in names["GRAPHS"][0]["nodes"] if row["name"] == "a")["args"].pop()
    test()


@pytest.mark.parametrize(("folder", "rule"), [("self_loop", "self-loop"), ("fusion_cycle", "cycle")])
def test_the_repro_of_a_scheduler_fault_names_the_fusion_and_fails(folder, rule):
    repro = repro_of(fxlens.load(SCHEDULER / folder), rule, anonymous=True)
    assert "fusion" in " ".join(repro.finding.evidence)
    with pytest.raises(AssertionError, match=f"^{rule}: "):
        load_test(repro)[1]()


def test_a_moved_read_needs_both_stages():
    read, write = "r:aten.sin.default v", "w:aten.relu_.default x"
    before = fx_graph(f"x; u x; v:aten.t.default x; {read}; {write}; output r", stage="aot")
    after = fx_graph(f"x; u x; v:aten.t.default x; {write}; {read}; output r", stage="post_grad")
    repro = repro_of(Bundle([before, after]), "mutation-reordered")
    assert [[node.name for node in graph.nodes[1:-1]] for graph in repro.bundle.graphs] == [list("vrw"), list("vwr")]
    with pytest.raises(AssertionError, match=r"^mutation-reordered: "):
        load_test(repro)[1]()


def test_a_fault_in_a_subgraph_is_lifted_out():
    repro = repro_of(Bundle([fx_graph("x; y x", subgraphs={"body": fx_graph("x; a a; b a")})]), "self-loop")
    assert [node.name for node in repro.graph.nodes] == ["a"] and not repro.graph.subgraphs


def test_dtensor_itself_judges_a_placement():
    graph = fx_graph("x; w; a:aten.neg.default x; y:aten.mm.default a w; output y", mesh=Mesh((2,)))
    for node, word in zip(graph.nodes, ["S(1)", "S(0)", "S(1)", "R"], strict=False):
        node.outputs[0].placements = (word,)
    names, test = load_test(repro_of(Bundle([graph]), "placement-mismatch"))
    with pytest.raises(AssertionError, match=r"DTensor gives \(Partial"):
        test()
    next(row for row in names["GRAPHS"][0]["nodes"] if row["name"] == "y")["placements"] = ("P(sum)",)
    test()


@pytest.mark.parametrize("name", ["l_self_modules_layers_modules_{}_modules_up_parameters_weight_", "primals_{}"])
def test_a_layer_unlike_its_twins_passes_once_it_is_sharded_like_them(name):
    inputs = ", ".join(f"{name.format(at)}: <f32[8, 8] S({int(at == 2)})>" for at in range(6))
    graph = graph_of(dump(inputs, *(f"y{at} = {name.format(at)}.relu()" for at in range(6))), mesh="tp=4")
    names, test = load_test(repro_of(Bundle([graph]), "unlike-twins"))
    with pytest.raises(AssertionError, match=r"^unlike-twins: "):
        test()
    next(row for row in names["GRAPHS"][0]["nodes"] if row["name"] == name.format(2))["placements"] = ("S(0)",)
    test()


def test_the_search_finds_far_nodes_that_no_edge_leads_to():
    graph = fx_graph(";".join(f"n{at}" for at in range(5000)))
    needed, asked = {"n3", "n2500", "n4990"}, []
    assert minimise([graph], {"n2500"}, lambda names: asked.append(1) or needed <= names, 60) == (needed, True)
    assert len(asked) < 100


def secretive(secret):
    graph = fx_graph(f"{secret}_x; {secret}_a {secret}_x {secret}_b; {secret}_b {secret}_a; output {secret}_b")
    x, a, b, _ = graph.nodes
    a.target, b.op, b.target = f"{secret}.{secret}.default", "call_module", f"{secret}.block"
    a.args += [secret, Name(secret), Seq([Call(secret, [secret], {secret: secret})])]
    a.kwargs = {secret: float("nan")}
    a.module, a.source, a.origins = secret, SourceLine(secret, 1, secret, secret), [secret]
    x.outputs = [Value(x.name, dtype=secret, shape=(f"2*{secret}",), device=secret, storage=secret)]
    graph.name = graph.file = graph.stage = graph.after_pass = graph.compile_id = secret
    graph.notes, graph.dims, graph.mesh = [secret], {secret: 3}, Mesh((2,), (secret,))
    graph.modules = {b.target: ModuleRecord(f"{secret}.Block", {secret: secret}, {secret: secret})}
    graph.declarations = Declarations(ops={f"{secret}.{secret}": OpDeclaration(syncs=True)})
    return graph


def test_the_cause_and_not_the_message_says_whether_a_fault_is_the_same(monkeypatch):
    wanted = Finding("rule", Severity.WARNING, ["x"], "It reads 3 values.", cause="data")
    oracle = Oracle(next(iter(passes())), 0, wanted)
    reworded, other = replace(wanted, message="One value is read."), replace(wanted, cause="order")
    monkeypatch.setattr(oracle, "_run", lambda graphs: [(0, other), (0, reworded)])
    assert oracle.find([]) is reworded


def test_no_private_text_survives():
    graph = secretive("hush")
    repro = repro_of(Bundle([graph], "hush", ["hush"]), "cycle", anonymous=True)
    assert "hush" not in msgspec.json.encode(repro).decode() + pytest_source(repro)
    graph.subgraphs = {"hush": secretive("hush")}
    assert b"hush" not in msgspec.json.encode(Anonymiser([graph]).graph(graph))


def test_text_from_the_upload_never_becomes_code():
    def code(secret):
        tree = ast.parse(pytest_source(repro_of(Bundle([secretive(secret)]), "cycle")))
        data = [
            part for part in tree.body if isinstance(part, ast.Assign) and part.targets[0].id in ("FAULT", "GRAPHS")
        ]
        assert [type(ast.literal_eval(part.value)) for part in data] == [dict, list]
        return [ast.dump(part) for part in tree.body if part not in data]

    odd = "'''\"\"\"'),print(1),('\\{é}"
    assert code(odd) == code("plain")
    with pytest.raises(AssertionError, match=r"^cycle: "):
        load_test(repro_of(Bundle([secretive(odd)]), "cycle"))[1]()


def test_only_tensor_functions_are_resolved():
    for target in (
        "os.getcwd",
        "builtins.print",
        "torch.load",
        "torch.os.getcwd",
        "aten.save.default",
        "operator.call",
    ):
        assert resolve("call_function", target) is opaque
    assert resolve("call_function", "aten.add.Tensor") is torch.ops.aten.add.Tensor
    assert resolve("call_function", "torch._C._nn.linear") is torch.nn.functional.linear
    assert resolve("call_method", "relu") is torch.Tensor.relu
