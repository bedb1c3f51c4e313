import pytest
import torch.distributed as dist
from msgspec.structs import replace
from torch.distributed.tensor import Replicate, Shard

from benchmarks import sharding_differential, sharding_transformers
from benchmarks.fake_mesh import fake_mesh, sharded
from fxlens.model import Mesh
from planners import sharding
from planners.facts.placements import oracle
from planners.findings import Severity
from tests.corpus import SHARDING, truth
from tests.planners.sharding.dumps import checked, dump, found, graph_of


def test_random_programs_get_dtensors_placements_and_collectives():
    tally = sharding_differential.run(range(36), sharding_differential.Tally())
    assert tally.differences == []
    assert tally.collectives > 20 and tally.unchecked < tally.ops / 10


@pytest.mark.parametrize("name", truth(SHARDING))
def test_the_collectives_of_a_dump_are_those_that_ran_in_each_node(name):
    ran = truth(SHARDING)[name]
    transfers = checked((SHARDING / f"{name}.txt").read_text(), ran["mesh"]).details.transfers
    names = {
        "all-reduce": "all_reduce",
        "all-gather": "all_gather_into_tensor",
        "reduce-scatter": "reduce_scatter_tensor",
    }
    assert sorted((transfer.node, names[transfer.collective]) for transfer in transfers) == sorted(
        (node, op) for node, ops in ran["collectives"].items() for op in ops
    )


def test_a_sequence_parallel_transformer_is_healthy_until_faults_are_planted():
    with fake_mesh(tp=4) as mesh:
        model = sharding_transformers.parallel_decoder(mesh, sequence_parallel=True, layers=1)
        cases = list(sharding_transformers.forward_and_backward("", mesh, *model))
    for _, graph in cases:
        result = sharding.check(graph)
        assert [finding for finding in result.findings if finding.severity is Severity.ERROR] == []
        assert result.details.checked_ops > 50 and not result.details.unchecked
    for name, errors in sharding_transformers.planted_faults(cases, 20):
        assert errors == [[name]]


def test_the_callers_process_group_is_left_alone_and_nothing_is_printed(capfd):
    oracle.forget()
    with fake_mesh(tp=4) as mesh:
        world = dist.group.WORLD
        assert checked((SHARDING / "implicit_redistribution.txt").read_text()).findings
        assert dist.group.WORLD is world
        product = sharded(mesh, (8, 32), Replicate()) @ sharded(mesh, (32, 64), Shard(1))
        assert product.softmax(-1).device_mesh is mesh
    assert checked((SHARDING / "dp_tp.txt").read_text(), "dp=2,tp=4").details.checked_ops
    assert not dist.is_initialized() and capfd.readouterr() == ("", "")


@pytest.mark.parametrize("method", ["add", "type_as", "to", "view_as", "expand_as"])
def test_operands_on_two_meshes_are_reported_only_where_dtensor_refuses_them(method):
    with fake_mesh(dp=2, tp=2) as mesh:
        one, other = (sharded(mesh[name], (8,), Replicate()) for name in ("dp", "tp"))
        try:
            getattr(one, method)(other)
            expected = []
        except (RuntimeError, ValueError):
            expected = [("mesh-mismatch", "c")]
    graph = graph_of(dump("a: <f32[8] R>, b: <f32[8] R>", f"c: <f32[8] R> = a.{method}(b)"))
    for node, ranks in zip(graph.nodes, [(0, 2), (0, 1), (0, 2)], strict=False):
        node.outputs = [replace(node.outputs[0], mesh=Mesh((2,), ranks=ranks))]
    assert found(sharding.check(replace(graph))) == expected
