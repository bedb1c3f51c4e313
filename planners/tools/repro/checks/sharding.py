"""Checks for the sharding rules. DTensor itself is asked, on meta tensors and a fake process group."""

import contextlib
import math
import re
from collections.abc import Iterator
from typing import Any

import torch
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, init_device_mesh
from torch.distributed.tensor.debug import CommDebugMode
from torch.distributed.tensor.placement_types import _StridedShard
from torch.testing._internal.distributed.fake_pg import FakeStore

from planners.tools.repro.checks.rebuild import Nodes, in_order, op_of


def mesh_shape(node: torch.fx.Node) -> tuple[int, ...]:
    """Returns the shape of a node's mesh. Where no mesh is recorded, each of its dimensions has two ranks."""
    sharded = [other.meta for other in (node, *node.all_input_nodes) if "placements" in other.meta]
    recorded = next((meta["mesh"] for meta in sharded if "mesh" in meta), node.meta["graph"].get("mesh"))
    return tuple(recorded or [2] * len(sharded[0]["placements"]))


@contextlib.contextmanager
def fake_mesh(shape: tuple[int, ...]) -> Iterator[Any]:
    torch.distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=math.prod(shape))
    try:
        yield init_device_mesh("cpu", shape)
    finally:
        torch.distributed.destroy_process_group()


def placement(word: str) -> Any:
    numbers = [int(number) for number in re.findall(r"-?\d+", word)]
    if word.startswith("_S"):
        return _StridedShard(numbers[0], split_factor=numbers[1])
    if word.startswith("S"):
        return Shard(numbers[0])
    return Replicate() if word == "R" else Partial(next(iter(re.findall("avg|max|min|product", word)), "sum"))


def example(node: torch.fx.Node, mesh: Any) -> Any:
    """Returns the node's recorded value. A value that is not recorded, such as a tuple, is computed."""
    if "val" not in node.meta:
        return run(node, mesh) if node.op == "call_function" else mesh
    whole = node.meta["val"]
    if "placements" not in node.meta:
        return whole
    placements, sizes = [placement(word) for word in node.meta["placements"]], list(whole.shape)
    for ranks, part in zip(mesh.shape, placements, strict=True):
        if hasattr(part, "dim"):
            sizes[part.dim] = -(-sizes[part.dim] // ranks)
    return DTensor.from_local(whole.new_empty(sizes), mesh, placements, shape=whole.shape, stride=whole.stride())


def run(node: torch.fx.Node, mesh: Any) -> Any:
    args, kwargs = torch.fx.map_arg((node.args, node.kwargs), lambda other: example(other, mesh))
    if op_of(node) in ("redistribute", "prim_redistribute"):
        wanted = kwargs.get("placements", args[-1])
        kinds = {"Shard": Shard, "Replicate": Replicate, "Partial": Partial}
        return args[0].redistribute(mesh, [kinds[kind.split(".")[-1]](*rest) for kind, *rest in wanted])
    return node.target(*args, **kwargs)


def check_invalid_placement(graphs: list[Nodes], nodes: Nodes, names: list[str]) -> None:
    node = nodes[names[0]]
    words, dimensions = node.meta["placements"], len(mesh_shape(node))
    others = {len(other.meta["placements"]) for other in in_order(nodes) if "placements" in other.meta}
    assert others | {dimensions} == {len(words)}, f"invalid-placement: {node} has {words}, unlike its mesh"
    rank = len(node.meta.get("shape", ()))
    beyond = [word for word in words if "S" in word[:2] and not -rank <= placement(word).dim < rank]
    assert not beyond, f"invalid-placement: {node} has {rank} dimensions, so it cannot be {beyond}"


def check_placement_mismatch(graphs: list[Nodes], nodes: Nodes, names: list[str]) -> None:
    node = nodes[names[0]]
    with fake_mesh(mesh_shape(node)) as mesh:
        given, recorded = run(node, mesh).placements, tuple(placement(word) for word in node.meta["placements"])
    assert given == recorded, f"placement-mismatch: DTensor gives {given} for {node}, but {recorded} is recorded"


def check_implicit_redistribution(graphs: list[Nodes], nodes: Nodes, names: list[str]) -> None:
    node = nodes[names[0]]
    with fake_mesh(mesh_shape(node)) as mesh, CommDebugMode() as probe:
        run(node, mesh)
    assert not probe.get_total_counts(), f"implicit-redistribution: {node} runs {dict(probe.get_comm_counts())}"


def check_unreduced_partial(graphs: list[Nodes], nodes: Nodes, names: list[str]) -> None:
    reached = list(nodes[names[0]].all_input_nodes)
    for node in reached:
        if op_of(node) in ("to_local", "prim_to_local"):
            words = node.all_input_nodes[0].meta.get("placements", ())
            assert "P" not in "".join(words), f"unreduced-partial: {names[0]} reads {node}, a local part of {words}"
        elif not op_of(node).startswith(("all_reduce", "reduce_scatter")):
            reached += [other for other in node.all_input_nodes if other not in reached]


def check_mesh_mismatch(graphs: list[Nodes], nodes: Nodes, names: list[str]) -> None:
    operands = [other.meta for other in nodes[names[0]].all_input_nodes if "mesh" in other.meta]
    meshes = {(meta["mesh"], meta.get("mesh_names"), meta.get("mesh_ranks")) for meta in operands}
    assert len(meshes) <= 1, f"mesh-mismatch: {names[0]} takes tensors on {meshes}"


def check_undone_redistribution(graphs: list[Nodes], nodes: Nodes, names: list[str]) -> None:
    first, last = (nodes[name] for name in names)
    start, middle, end = (node.meta.get("placements") for node in (first.all_input_nodes[0], first, last))
    assert middle == start or end not in (start, None), f"undone-redistribution: {start} becomes {middle} and goes back"


def check_unlike_twins(graphs: list[Nodes], nodes: Nodes, names: list[str]) -> None:
    odd, usual = ([placement(word) for word in nodes[name].meta.get("placements", ())] for name in names)
    assert odd == usual, f"unlike-twins: {names[0]} is {odd}, but its twin {names[1]} is {usual}"


def solver_view(node: torch.fx.Node) -> dict[str, Any]:
    """What an index of the solver's variables means for a node."""
    facts = node.meta.get("sharding", {})
    producers = [other.meta.get("sharding", {}).get("strategies", []) for other in node.args if hasattr(other, "meta")]
    return {
        "strategies": facts.get("strategies"),
        "chosen": facts.get("chosen", node.meta.get("placements")),
        "wanted inputs": [planned.get("wanted") for planned in facts.get("inputs", [])],
        "outputs of the producers' strategies": [[outputs for _, outputs in strategies] for strategies in producers],
    }


def check_cluster_mismatch(graphs: list[Nodes], nodes: Nodes, names: list[str]) -> None:
    linked, root = (solver_view(nodes[name]) for name in names)
    for what in linked:
        assert linked[what] == root[what], f"cluster-mismatch: {names} are linked, but differ in {what}"


def collectives(nodes: Nodes) -> dict[str, list[Any]]:
    """Lists each group's collectives, with their reduce op and their input's dtype and size."""
    groups: dict[str, list[Any]] = {}
    for node in in_order(nodes):
        if "c10d" in node.meta.get("target", "") and op_of(node) != "wait_tensor":
            *words, group = [arg for arg in node.args if isinstance(arg, str)] or [""]
            values = [other.meta["val"] for other in node.all_input_nodes if "val" in other.meta]
            sizes = [(value.dtype, op_of(node) == "all_to_all_single" or value.numel()) for value in values]
            groups.setdefault(group, []).append((op_of(node), words, sizes, node.args[1:3]))
    return groups


def check_collective_mismatch(graphs: list[Nodes], nodes: Nodes, names: list[str]) -> None:
    ranks = [collectives(graph) for graph in graphs]
    for group in collectives(nodes):
        members = [rank[group] for rank in ranks if group in rank]
        # A rank that was cut down to no collective at all still belongs to the group.
        members = members if len(members) > 1 else [rank.get(group, []) for rank in ranks]
        calls = [[call[:3] for call in member] for member in members]
        assert all(call == calls[0] for call in calls), f"collective-mismatch: group {group!r} runs {calls}"
        for step in zip(*members, strict=True):
            if step[0][0] == "all_to_all_single" and len(step) == len(step[0][3][0]):
                expected, sent = zip(*(call[3] for call in step), strict=True)
                assert list(map(list, zip(*sent, strict=True))) == list(map(list, expected)), (
                    f"collective-mismatch: the ranks send {sent} but expect {expected}"
                )
