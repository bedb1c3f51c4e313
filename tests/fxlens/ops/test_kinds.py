import importlib
import re
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks.fake_mesh import fake_group
from fxlens.ops import generate, groups, table
from fxlens.ops.kinds import Kind, is_attention, is_distributed, is_random, is_sync, is_unlisted, kind_of, needs_wait

on_torch_2_13 = pytest.mark.skipif(not torch.__version__.startswith("2.13"), reason="The table is made from 2.13.")


def tagged(tag):
    """The bare names of the ATen ops that have the tag on some overload."""
    names = [name.removeprefix("aten.") for name in table.schemas() if name.startswith("aten.")]
    packets = {name: packet for name in names if (packet := getattr(torch.ops.aten, name, None))}
    return {name for name, packet in packets.items() if any(tag in getattr(packet, o).tags for o in packet.overloads())}


@on_torch_2_13
def test_the_stored_parameters_are_the_registry_s():
    stored, installed = table.distributed_parameters(), generate.build_parameters()
    assert {op: list(stored.get(op, ())) for op in installed} == installed


def test_an_op_communicates_if_its_schema_names_a_group_or_a_peer():
    only_look_up_memory = {"symm_mem._rendezvous", "symm_mem.get_remote_tensors"}
    name_no_peer = {"symm_mem._barrier", "symm_mem.nccl_wait_for_signal"}
    for op, parameters in table.distributed_parameters().items():
        has_group = not {"group_name", "process_group", "ranks"}.isdisjoint(parameters)
        # A multicast copy is one-sided: it names a group only to write into the memory of every member.
        has_peer = "memcpy_to_multicast" in op or (
            "peer" in parameters or "tag_list" in parameters or ("tag" in parameters and "ranks" not in parameters)
        )
        if op in name_no_peer:
            assert is_distributed(op)
        elif has_peer:
            assert kind_of(op).kind is Kind.POINT_TO_POINT, op
        else:
            assert (kind_of(op).kind is Kind.COLLECTIVE) == (has_group and op not in only_look_up_memory), op


def test_the_table_lists_every_op_that_pytorch_registers_in_its_namespaces():
    """This holds on any version of PyTorch, so that an upgrade shows which ops to add."""
    generate.register_ops()
    registered = {schema.name.replace("::", ".") for schema in torch._C._jit_get_all_schemas()}
    watched = [op for op in registered if op.partition(".")[0] in (*generate.DISTRIBUTED, "streams")]
    assert len(watched) > 50 and not list(filter(is_unlisted, watched))
    assert not [op for op in watched if not op.startswith("streams.") and table.signature(op) is None]
    assert is_unlisted("symm_mem.four_shot_all_reduce.default")


class Dispatched(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **(kwargs or {}))
        if "c10d" in op.namespace:
            self.calls.append((op, args, result))
        return result


@pytest.fixture
def two_ranks():
    with fake_group(2):
        yield


def halves():
    return [torch.ones(4), torch.ones(4)]


@pytest.mark.parametrize(
    ("collective", "call"),
    [
        ("all-reduce", lambda x: dist.all_reduce(x)),
        ("all-gather", lambda x: dist.all_gather(halves(), x)),
        ("all-gather", lambda x: dist.all_gather_into_tensor(torch.ones(8), x)),
        ("reduce-scatter", lambda x: dist.reduce_scatter(torch.ones(4), [x, torch.ones(4)])),
        ("reduce-scatter", lambda x: dist.reduce_scatter_tensor(torch.ones(2), x)),
        ("all-to-all", lambda x: dist.all_to_all(halves(), [x, torch.ones(4)])),
        ("all-to-all", lambda x: dist.all_to_all_single(torch.ones(4), x)),
        ("broadcast", lambda x: dist.broadcast(x, 0)),
        ("reduce", lambda x: dist.reduce(x, 0)),
        ("gather", lambda x: dist.gather(x, halves(), 0)),
        ("scatter", lambda x: dist.scatter(x, halves(), 0)),
        (None, lambda x: dist.send(x, 1)),
        (None, lambda x: dist.recv(x, 1)),
    ],
)
def test_eager_calls_are_known_by_the_op_that_they_dispatch(two_ranks, collective, call):
    x = torch.ones(4)
    with Dispatched() as mode:
        call(x)
    ((op, args, _),) = mode.calls
    found = kind_of(str(op))
    assert (found.kind, found.collective) == (Kind.COLLECTIVE if collective else Kind.POINT_TO_POINT, collective)
    assert torch.utils._pytree.tree_leaves(args[found.payload])[0] is x
    assert found.awaited_by == "work" and "Work" in str(op._schema.returns[-1].type)


@pytest.mark.parametrize(
    "call",
    [
        lambda x, group: torch.ops._c10d_functional.all_reduce(x, "sum", group),
        lambda x, group: torch.ops._c10d_functional.all_gather_into_tensor(x, 2, group),
        lambda x, group: torch.ops._c10d_functional.all_to_all_single(x, [2, 2], [2, 2], group),
        lambda x, group: torch.ops._dtensor.shard_dim_alltoall(x, 0, 1, group),
    ],
)
def test_an_op_needs_a_wait_if_pytorch_leaves_its_work_pending(two_ranks, call):
    importlib.import_module("torch.distributed.tensor")
    x = torch.ones(4, 4)
    graph = torch.fx.symbolic_trace(lambda x: call(x, dist.group.WORLD.group_name)).graph
    (node,) = (node for node in graph.nodes if node.op == "call_function")
    before = torch._C._distributed_c10d._get_work_registry_size()
    result = call(x, dist.group.WORLD.group_name)
    is_pending = torch._C._distributed_c10d._get_work_registry_size() > before
    torch.ops._c10d_functional.wait_tensor(result)
    assert needs_wait(str(node.target)) == is_pending


@on_torch_2_13
def test_every_op_that_pytorch_tags_as_seeded_is_random():
    seeded = tagged(torch.Tag.nondeterministic_seeded)
    assert len(seeded) > 30
    assert [name for name in sorted(seeded) if not (is_random(name) or is_attention(name))] == []


@on_torch_2_13
def test_the_host_waits_for_every_op_whose_result_depends_on_data():
    dependent = tagged(torch.Tag.data_dependent_output) | tagged(torch.Tag.dynamic_output_shape)
    assert len(dependent) > 10
    assert sorted(dependent - groups.FETCH_OR_TRANSFER) == []


def test_every_stream_op_of_pytorch_is_a_sync():
    importlib.import_module("torch._dynamo.variables.streams")  # It defines them.
    names = [name for name in torch._C._dispatch_get_all_op_names() if name.startswith("streams::")]
    assert names
    assert [name for name in names if not is_sync(f"{name.replace('::', '.')}.default")] == []


def test_a_module_named_streams_is_no_sync():
    class TwoStreams(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.streams = torch.nn.ModuleDict({"joint": torch.nn.Linear(2, 2), "bone": torch.nn.Linear(2, 2)})

        def forward(self, x):
            return self.streams.joint(x) + self.streams.bone(x)

    calls = torch.fx.symbolic_trace(TwoStreams()).graph.find_nodes(op="call_module")
    assert [is_sync(node.target) for node in calls] == [False, False]


def test_only_the_table_tests_a_target_for_a_distributed_namespace():
    """The exceptions are keyed by op, as the shape rules are, or are copied into repro tests that run without us."""
    root = Path(__file__).parents[3]
    allowed = ("fxlens/ops/", "fxlens/inference/collectives.py", "planners/tools/repro/checks/")
    namespace = r"""["'](_?c10d|_dtensor|symm_mem|streams\.)"""
    asks = re.compile(rf"startswith\(\(?{namespace}|{namespace}[\w.]*[\"'] in [\w.]*target")
    files = [path for package in ("fxlens", "planners", "viewer") for path in (root / package).rglob("*.py")]
    asking = [path.relative_to(root).as_posix() for path in files if asks.search(path.read_text(encoding="utf-8"))]
    assert asking and not [name for name in asking if not name.startswith(allowed)]
