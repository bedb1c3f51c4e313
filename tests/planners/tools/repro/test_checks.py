"""Each check of a generated test fails on its fault, and passes on the same graph put right."""

import pytest
from msgspec.structs import replace

from fxlens.model import Bundle, Mesh
from fxlens.model.graph import Declarations, OpDeclaration, WorkspaceDeclaration
from fxlens.readers import read_sources
from fxlens.readers.source import Source
from fxlens.settings import Settings, apply_settings
from planners.analysis import analyse
from planners.findings import Finding, Severity
from planners.tools.repro import Repro, pytest_source, reproduce
from tests.planners.dependency.graphs import fx_graph
from tests.planners.streams.texts import RANK_1, READ, text_of

RECORD, WAIT = "record:streams.record_event.default x", "wait:streams.wait_event.default x"
SYNC = "sync:streams.synchronize_stream.default x"
REDUCE = "a:_c10d_functional.all_reduce.default x"


def graph(text, fields=None, **facts):
    """`facts` holds, by node name, its constant arguments, its stream and what is known of its value."""
    made = fx_graph(text, **(fields or {}))
    for node in made.nodes:
        known = {"device": "cuda:0", **facts.get(node.name, {})}
        node.stream = known.pop("stream", None)
        if "args" in known:
            node.args, node.reads = known.pop("args"), []
        node.args += known.pop("more", [])
        node.outputs = [replace(value, **known) for value in node.outputs]
    return made


def streams(text):
    return [graph(text, b={"stream": 1}, record={"args": [7, 0]}, wait={"args": [7, 1]})]


def copy_to_host(text):
    host, sync = {"device": "cpu"}, {"args": [0]}
    return [graph(text, a={**host, "more": ["cpu", True]}, b=host, sync=sync, sync2=sync)]


def workspace(size):
    declared = Declarations(ops={"aten.add": OpDeclaration(workspace_bytes=8)}, workspace=WorkspaceDeclaration(size))
    return [graph("x; a x", {"declarations": declared})]


def sharded(text, **words):
    return [graph(text, {"mesh": Mesh((2,))}, **{name: {"placements": (word,)} for name, word in words.items()})]


def ranks(*ops):
    return [graph(f"x; {REDUCE}", a={"more": [op, "0"]}) for op in ops]


def meshes(other):
    return [graph("x; y; a x y", x={"mesh": Mesh((2,), None, (0, 1))}, y={"mesh": Mesh((2,), None, other)})]


COPY, LOCAL = "x; a:prims.device_put.default x", "x; local:to_local x; a:aten.relu.default local"
CASES = {
    "stream-race": ("a b", streams(f"x; {RECORD}; a x; {WAIT}; b a"), streams(f"x; a x; {RECORD}; {WAIT}; b a")),
    "host-read-before-sync": ("a b", copy_to_host(f"{COPY}; b a; {SYNC}"), copy_to_host(f"{COPY}; {SYNC}; b a")),
    "redundant-sync": (
        "sync",
        copy_to_host(f"{COPY}; {SYNC.replace('sync:', 'sync2:')}; {SYNC}"),
        copy_to_host(f"{COPY}; {SYNC}"),
    ),
    "missing-wait": (
        "a b",
        [graph(f"x; {REDUCE}; b a")],
        [graph(f"x; {REDUCE}; w:_c10d_functional.wait_tensor.default a; b w")],
    ),
    "device-mismatch": ("a", [graph("x; y; a x y", y={"device": "cpu"})], [graph("x; y; a x y")]),
    "workspace-starved": ("a", workspace(1), workspace(8)),
    "invalid-placement": ("x", sharded("x", x="S(2)"), sharded("x", x="S(1)")),
    "implicit-redistribution": (
        "a",
        sharded("x; a:aten.relu.default x", x="P(sum)"),
        sharded("x; a:aten.relu.default x", x="S(0)"),
    ),
    "unreduced-partial": ("a", sharded(LOCAL, x="P(sum)"), sharded(LOCAL, x="R")),
    "cluster-mismatch": ("x y", sharded("x; y", x="R", y="S(0)"), sharded("x; y", x="R", y="R")),
    "unlike-twins": ("x y", sharded("x; y", x="S(1)", y="S(0)"), sharded("x; y", x="S(0)", y="S(0)")),
    "collective-mismatch": ("a", ranks("sum", "max"), ranks("sum", "sum")),
    "undone-redistribution": (
        "a b",
        sharded("x; a:redistribute x; b:redistribute a", x="S(0)", a="R", b="S(0)"),
        sharded("x; a:redistribute x; b:redistribute a", x="S(0)", a="R", b="S(1)"),
    ),
    "mesh-mismatch": ("a", meshes((2, 3)), meshes((0, 1))),
}


@pytest.mark.parametrize("rule", CASES)
def test_fails_on_the_fault_only(rule):
    nodes, faulty, fixed = CASES[rule]

    def run(graphs):
        names = {}
        exec(pytest_source(Repro(Bundle(graphs), 0, Finding(rule, Severity.ERROR, nodes.split(), ""), 0, True)), names)
        names[f"test_{rule.replace('-', '_')}"]()

    with pytest.raises(AssertionError, match=f"^{rule}: "):
        run(faulty)
    run(fixed)


@pytest.mark.parametrize(
    "lines",
    [
        ["h:cpu = gpu.to(device(type='cpu'), torch.float32, True)", READ],
        ["t:gpu = gpu[mask]", "s = streams.synchronize_stream(0)"],
        ["t:gpu = gpu.repeat_interleave(ints)", "s = streams.synchronize_stream(0)"],
        ["a = torch.ops.higher_order.auto_functionalized_v2(k.scale.default, _all_bases = [peer])"],
        ["a:gpu = torch.mm(gpu, gpu)"],
    ],
)
def test_a_repro_fails_however_its_fault_is_spelled(lines):
    declare = (
        RANK_1 if "scale" in lines[0] else '[workspace]\neffective_bytes = 1\n[ops."aten.mm"]\nworkspace_bytes = 8'
    )
    bundle = apply_settings(read_sources([Source.from_text("graph.txt", text_of(*lines))]), Settings(declare=declare))
    analysis = analyse(bundle)
    (finding,) = analysis.all_findings()
    names = {}
    exec(pytest_source(reproduce(bundle, analysis, 0, finding, anonymous=True)), names)
    with pytest.raises(AssertionError, match=f"^{finding.rule}: "):
        names[f"test_{finding.rule.replace('-', '_')}"]()
