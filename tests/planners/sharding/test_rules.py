import pickle
import subprocess
import sys

import pytest
import torch
from msgspec.structs import replace
from torch.distributed.tensor import Replicate, Shard
from torch.distributed.tensor.debug import CommDebugMode

from benchmarks.fake_mesh import fake_mesh, sharded
from fxlens.model import Mesh
from fxlens.readers import read_sources
from fxlens.readers.source import Source
from fxlens.settings import Settings, apply_settings
from planners import sharding
from planners.sharding.results import totals_by_module
from tests.corpus import SHARDING
from tests.planners.sharding.dumps import checked, dump, found, graph_of

PARTIAL = "p: <f32[8, 8] P(sum)>"
LOCAL = 'local: "f32[8, 8]" = p.to_local()'


@pytest.mark.parametrize("with_mesh", [True, False])
@pytest.mark.parametrize(
    ("name", "mesh", "expected"),
    [
        ("dp_tp", "dp=2,tp=4", []),
        ("partial_handled", "tp=4", []),
        ("sequence_parallel", "tp=4", []),
        ("tp_attention", "tp=4", []),
        ("uneven_shards", "tp=4", []),
        ("dropped_all_reduce", "tp=4", [("placement-mismatch", "partial")]),
        ("unreduced_partial", "tp=4", [("unreduced-partial", "tanh")]),
        ("implicit_redistribution", "tp=4", [("implicit-redistribution", n) for n in ("weights", "activated")]),
    ],
)
def test_a_real_dump_has_the_faults_that_were_written_into_its_program(name, mesh, expected, with_mesh):
    result = checked((SHARDING / f"{name}.txt").read_text(), mesh if with_mesh else None)
    assert found(result) == expected
    assert result.details.checked_ops and not result.details.unchecked


def test_the_edges_carry_the_placements_that_disagree():
    (finding,) = checked((SHARDING / "dropped_all_reduce.txt").read_text()).findings
    labels = {(edge.producer, edge.user): edge.label for edge in finding.edges}
    assert labels == {
        ("hidden", "partial"): "S(1)",
        ("l_down_", "partial"): "S(0)",
        ("partial", "tanh"): "R, not P(sum)",
    }


def test_from_local_gives_the_mesh_away():
    result = checked((SHARDING / "sequence_parallel.txt").read_text(), None)
    assert result.details.mesh == Mesh((4,))
    whole = 2 * 16 * 32 * 4
    assert [(t.collective, t.input_bytes, t.sent_bytes) for t in result.details.transfers] == [
        ("all-gather", whole // 4, whole * 3 // 4),
        ("reduce-scatter", whole, whole * 3 // 4),
    ]
    assert totals_by_module(result.details.transfers)[0] == ("mlp", 1, whole * 3 // 4, 0)


def test_without_a_mesh_bytes_are_unknown():
    result = checked((SHARDING / "implicit_redistribution.txt").read_text(), None)
    assert [transfer.sent_bytes for transfer in result.details.transfers] == [None, None]
    assert "--mesh" in result.not_checked[0].reason


@pytest.mark.parametrize(
    ("recorded", "rule"), [("S(0)", "implicit"), ("S(1)", "implicit"), ("R", "implicit"), ("P(max)", "placement")]
)
def test_an_op_that_must_communicate_may_give_any_strategys_output(recorded, rule):
    result = checked(dump("a: <f32[8, 8] S(0)>, b: <f32[8, 8] S(1)>", f"c: <f32[8, 8] {recorded}> = a + b"))
    assert [finding.rule.partition("-")[0] for finding in result.findings] == [rule]


def test_under_autocast_too_any_strategys_output_is_accepted():
    for recorded in ("S(0)", "S(1)"):
        text = dump("a: <f32[8, 8] S(0)>, b: <bf16[8, 8] S(1)>", f"c: <bf16[8, 8] {recorded}> = a @ b")
        assert found(checked(text)) == [("implicit-redistribution", "c")]


def test_a_wrong_part_of_a_tuple_is_blamed_and_its_user_is_not():
    lines = ["parts = x.chunk(2, 1)", "a: <f32[8, 4] R> = parts[0]", "b: <f32[8, 4] S(0)> = a.relu()"]
    assert found(checked(dump("x: <f32[8, 8] S(0)>", *lines))) == [("placement-mismatch", "a")]


def test_a_redistribute_must_give_what_it_asks_for():
    text = dump(PARTIAL, "y: <f32[8, 8] R> = p.redistribute(placements = [Shard(dim=-1)])")
    assert found(checked(text)) == [("placement-mismatch", "y")]


@pytest.mark.parametrize(("recorded", "expected"), [("S(1)", []), ("R", [("placement-mismatch", "y")])])
def test_fused_attention_is_judged_as_on_an_accelerator(recorded, expected):
    call = "torch._C._nn.scaled_dot_product_attention(q, q, q, dropout_p = 0.1, is_causal = True)"
    result = checked(dump("q: <bf16[2, 8, 16, 8] S(1)>", f"y: <bf16[2, 8, 16, 8] {recorded}> = {call}"))
    assert found(result) == expected and result.details.checked_ops == 1


def test_symbolic_sizes_and_autocast_are_checked():
    inputs = 's0: "Sym(s0)", x: <f32[s0, 32] S(1)>, w: <bf16[32, 16] S(0)>'
    lines = ["y: <bf16[s0, 16] P(sum)> = x @ w", "z: <bf16[s0, 4, 4] R> = y.view(s0, 4, 4)"]
    result = checked(dump(inputs, *lines))
    assert found(result) == [("placement-mismatch", "z")] and not result.not_checked


@pytest.mark.parametrize("recorded", ["S(0)S(2)", "S(0)", "RP(mean)"])
def test_an_invalid_placement_is_reported_once(recorded):
    lines = [f"y: <f32[8, 8] {recorded}> = x.relu()", f"z: <f32[8, 8] {recorded}> = y.relu()"]
    assert found(checked(dump("x: <f32[8, 8] S(0)R>", *lines), "dp=2,tp=2")) == [("invalid-placement", "y")]


def test_tensors_on_a_slice_of_the_mesh_are_valid():
    assert found(checked((SHARDING / "tp_attention.txt").read_text(), "dp=2,tp=4")) == []


def test_operands_on_different_meshes():
    graph = graph_of(dump("a: <f32[8] R>, b: <f32[8] R>", "c: <f32[8] R> = a + b"))
    for node, ranks in zip(graph.nodes, [(0, 1), (0, 2), (0, 1)], strict=False):
        node.outputs = [replace(node.outputs[0], mesh=Mesh((2,), ranks=ranks))]
    assert found(sharding.check(replace(graph))) == [("mesh-mismatch", "c")]


def test_an_op_without_a_rule_is_listed_and_not_called(tmp_path):
    lines = ["y: <f32[8] R> = torch.ops.mylib.fused(x)", f"z: <f32[8] R> = torch.save(x, {str(tmp_path / 'out')!r})"]
    result = checked(dump("x: <f32[8] S(0)>", *lines))
    assert not result.findings and not list(tmp_path.iterdir())
    assert "2 of 2 ops (mylib.fused and torch.save)" in result.not_checked[0].reason


@pytest.mark.parametrize(
    ("lines", "blamed"),
    [
        (['t: "f32[64]" = local.view(-1)', 's: "f32[64]" = t * 0.5', 'y: "f32[64]" = torch._C._nn.gelu(s)'], "y"),
        (['y: "f32[8, 8]" = local.relu_()'], "y"),
        (['y: "f32[8, 8]" = local.softmax(-1)'], "y"),
        (['y: "f32[8, 8]" = local * local'], "y"),
        (["c = local.chunk(2)", 'a: "f32[4, 8]" = c[0]', 'y: "f32[4, 8]" = a.exp()'], "y"),
        (["y: <f32[8, 8] R> = from_local(local, mesh, [Replicate()])"], "y"),
        (['z: "f32[8, 8]" = torch.zeros_like(local)', 'y: "f32[8, 8]" = z.exp()'], None),
        (['y: "b8[8, 8]" = local.isnan()'], None),
        (['t: "f32[8, 8]" = local.t()', 'c: "f32[8, 8]" = t.contiguous()', 'd: "f32[8, 8]" = c.clone()'], None),
        (['t: "f32[8, 8]" = local.t()', 'c: "f32[64]" = t.reshape(-1)', 'y: "f32[64]" = c.relu()'], "y"),
        (['m: "f32[]" = local.mean()', 'y: "f32[]" = m.sqrt()'], "y"),
        (['d: "f32[8, 8]" = torch.nn.functional.dropout(local, 0.1)', 'y: "f32[8, 8]" = d.relu()'], "y"),
        (['y: "i64[8]" = local.argmax(-1)'], "y"),
        (['w: "f32[8, 8]" = torch.ones(8, 8)', 'y: "f32[]" = torch.nn.functional.mse_loss(local, w)'], "y"),
        (['w: "f32[8, 8]" = torch.ones(8, 8)', 'y: "f32[8, 8]" = w.addcmul(local, w)'], None),
        (['y: "f32[8, 8]" = local.cumsum(0)'], None),
        (["torch_op = torch.ops.mylib.all_reduce_(local)", 'y: "f32[8, 8]" = local.relu()'], None),
        (
            [
                "r: \"f32[8, 8]\" = torch.ops._c10d_functional.all_reduce(local, 'sum', '0')",
                'w: "f32[8, 8]" = torch.ops._c10d_functional.wait_tensor(r)',
                'c: "f32[8, 8]" = local.copy_(w)',
                'y: "f32[8, 8]" = local.relu()',
            ],
            None,
        ),
    ],
)
def test_what_may_be_done_to_one_term_of_a_sum(lines, blamed):
    result = checked(dump(f"{PARTIAL}, mesh", LOCAL, *lines))
    assert found(result) == ([("unreduced-partial", blamed)] if blamed else [])


@pytest.mark.parametrize(
    ("placements", "groups", "is_fault"),
    [
        ("RP(sum)", "5", False),
        ("RP(sum)", "1", True),
        ("P(sum)R", "5", True),
        ("RP(sum)", "2", False),
        ("P(sum)P(sum)", "1", True),
        ("P(sum)P(sum)", "51", False),
        ("P(sum)P(sum)", "0", False),
    ],
)
def test_a_reduction_over_the_wrong_mesh_dimension_settles_nothing(placements, groups, is_fault):
    """On this mesh PyTorch names rank 0's dp group 1, its tp group 5, and the whole world 0."""
    lines = ['w0: "f32[8]" = p.to_local()']
    for at, group in enumerate(groups):
        lines.append(f"r{at}: \"f32[8]\" = torch.ops._c10d_functional.all_reduce(w{at}, 'sum', '{group}')")
        lines.append(f'w{at + 1}: "f32[8]" = torch.ops._c10d_functional.wait_tensor(r{at})')
    text = dump(f"p: <f32[8] {placements}>", *lines, f'y: "f32[8]" = w{len(groups)}.relu()')
    result = checked(text, "dp=2,tp=4")
    assert found(result) == [("unreduced-partial", "y")] * is_fault
    assert all("r0 reduces over another mesh dimension" in finding.evidence[-1] for finding in result.findings)


def test_a_row_sharded_embedding_is_a_partial_sum():
    lines = [
        'e: "DTensor(f32[4, 8], MaskP(sum, torch.Size([16, 8]), 0))" = torch.nn.functional.embedding(i, w)',
        'local: "f32[4, 8]" = e.to_local()',
        'y: "f32[4, 8]" = local.tanh()',
    ]
    assert found(checked(dump("i: <i64[4] R>, w: <f32[16, 8] S(0)>", *lines))) == [("unreduced-partial", "y")]


def test_a_redistribution_that_is_undone():
    lines = [
        "whole: <f32[8, 8] R> = x.redistribute(placements = [Replicate()])",
        'local: "f32[8, 8]" = whole.to_local()',
        "again: <f32[8, 8] R> = from_local(local, mesh, [Replicate()])",
        "back: <f32[8, 8] S(0)> = again.redistribute(placements = [Shard(dim=0)])",
    ]
    inputs = "x: <f32[8, 8] S(0)>, mesh"
    assert found(checked(dump(inputs, *lines))) == [("undone-redistribution", "whole", "back")]
    assert found(checked(dump(inputs, *lines, "used: <f32[8, 8] R> = whole.relu()"))) == []


def layers(placements, name):
    inputs = ", ".join(f"{name.format(at)}: <f32[8, 8] {placement}>" for at, placement in enumerate(placements))
    lines = [f"y{at} = {name.format(at)}.relu()" for at in range(len(placements))]
    return [finding.nodes[0] for finding in checked(dump(inputs, *lines)).findings if finding.rule == "unlike-twins"]


def test_a_layer_unlike_its_twins():
    named, bare = "l_self_modules_layers_modules_{}_modules_up_parameters_weight_", "primals_{}"
    assert layers(["S(0)", "S(1)", "S(0)"], named) == [named.format(1)]
    assert layers(["S(0)", "S(0)", "R", "S(0)", "S(0)"], bare) == ["primals_2"]
    assert layers(["S(0)", "S(0)", "S(0)", "S(1)"] * 2, bare) == []
    assert layers(["S(0)", "S(1)", "S(0)"], "l_self_modules_{}_parameters_weight_") == []
    assert layers(["S(0)", "S(1)"] * 3, bare) == []


def test_an_op_that_dtensor_refuses_under_the_users_placements():
    text = dump('x: "f32[8, 6]"', 'y: "f32[8, 2, 3]" = x.view(8, 2, 3)', 'z: "f32[8, 2, 3]" = y.relu()')
    result = checked(text, placements={"x": "S(1)"})
    assert found(result) == [("placement-mismatch", "y")] and "z" not in result.details.placements


def test_the_strides_of_replicated_values_are_followed():
    lines = ['t: "f32[12, 3, 12, 3]" = x.permute(0, 3, 1, 2)', 'y: "f32[12, 3, 12, 10]" = torch._C._nn.linear(t, w, b)']
    text = dump('x: "f32[12, 12, 3, 3]", w: "f32[10, 3]", b: "f32[10]"', *lines)
    strided = text.replace('t: "f32[12, 3, 12, 3]"', 't: "f32[12, 3, 12, 3][108, 1, 9, 3]"')
    with fake_mesh(tp=4) as mesh:
        x, w, b = (
            sharded(mesh, (12, 12, 3, 3), Replicate()),
            sharded(mesh, (10, 3), Shard(1)),
            sharded(mesh, (10,), Replicate()),
        )
        with CommDebugMode() as probe:
            torch.nn.functional.linear(x.permute(0, 3, 1, 2), w, b)
    derived, recorded = (checked(each, placements={"w": "S(1)"}).details.transfers for each in (text, strided))
    assert derived == recorded and len(derived) == probe.get_total_counts() > 0


def test_placements_pass_through_the_modules_of_a_pickle():
    model = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.ReLU(), torch.nn.Linear(16, 8))
    bundle = read_sources([Source.from_bytes("model.pkl", pickle.dumps(torch.fx.symbolic_trace(model)))])
    settings = Settings(inputs="f32[4,8]", mesh="tp=4", placements={"0.*": "S(0)", "2.weight": "S(1)"})
    placements = sharding.check(apply_settings(bundle, settings).graphs[0]).details.placements
    assert [placements[name] for name in ("_0", "_1", "_2")] == [("S(1)",), ("S(1)",), ("P(sum)",)]


def test_a_graph_without_placements_is_not_checked_and_needs_no_torch():
    program = (
        "import sys; from tests.planners.sharding.dumps import *\n"
        "print(checked(dump('x', 'y = x.relu()')).not_checked[0].reason, 'torch' in sys.modules)"
    )
    said = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, cwd=SHARDING.parents[3]
    ).stdout
    assert "--placement" in said and said.endswith("False\n")
