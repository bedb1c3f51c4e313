"""Checks for the stream, device and workspace rules. They follow the graph's syncs, and need no GPU."""

import re
from collections.abc import Iterator
from typing import Any

import torch

from planners.tools.repro.checks.rebuild import Nodes, in_order, op_of, rebuild


def declared(node: torch.fx.Node) -> dict[str, Any]:
    ops = node.meta.get("graph", {}).get("declared", {}).get("ops", {})
    return dict(ops.get(node.meta.get("declared_as"), {}))


def calls_of(node: torch.fx.Node) -> list[torch.fx.Node]:
    """Returns the calls that a node stands for. AOTAutograd wraps each sync in a subgraph."""
    if op_of(node) != "control_deps":
        return [node]
    return in_order(rebuild(node.meta["graph"]["subgraphs"][node.args[1].meta["target"]]))


def blocks_the_host(node: torch.fx.Node) -> bool:
    op, operands = op_of(node), [other.meta for other in node.all_input_nodes]
    fetches = r"item|tolist|_local_scalar_dense|equal|allclose|(is_)?nonzero(_numpy)?|argwhere|masked_select|bincount"
    if re.fullmatch(f"{fetches}|_?unique.*", op) or declared(node).get("syncs") or (op, len(node.args)) == ("where", 1):
        return True
    if op in ("index", "getitem"):
        return any(index.get("dtype") in ("bool", "uint8") or index.get("device") == "cpu" for index in operands[1:])
    if op == "repeat_interleave":
        return node.kwargs.get("output_size") is None and not any(isinstance(arg, int) for arg in node.args[1:2])
    places = {other.meta["device"] == "cpu" for other in (node, *node.all_input_nodes) if "device" in other.meta}
    is_async = node.kwargs.get("non_blocking") or any(arg is True for arg in node.args[1:])
    return op in ("to", "cpu", "cuda", "_to_copy", "copy", "device_put") and len(places) > 1 and not is_async


def happens_before(nodes: Nodes) -> Iterator[tuple[torch.fx.Node, set[Any], set[Any]]]:
    """Yields each node, with what its stream or the host is known to have waited for just before and just after it."""
    done: dict[Any, set[Any]] = {"host": set()}

    def known(*key: Any) -> set[Any]:
        return done.setdefault(key, {key})  # The caller may have left work on any stream or event.

    for node in in_order(nodes):
        for call in calls_of(node):
            op, args, stream = op_of(call), call.args, known("stream", node.meta.get("stream", 0))
            devices = {other.meta.get("device", "cpu") for other in (call, *call.all_input_nodes)}
            if op == "record_event":
                done["event", args[0]] = known("stream", args[1]) | done["host"]
                continue
            if op in ("wait_event", "sync_dealloc"):
                waiter, awaited = known("stream", args[1]), known("event", args[0])
            elif op == "wait_stream":
                waiter, awaited = known("stream", args[0]), known("stream", args[1])
            elif op in ("synchronize_event", "synchronize_stream"):
                waiter, awaited = done["host"], known(op.removeprefix("synchronize_"), args[0])
            elif op in ("synchronize_device", "synchronize"):
                waiter, awaited = done["host"], set().union(*done.values())
            elif call.op == "call_function":
                on_host = devices == {"cpu"} and any("device" in other.meta for other in call.all_input_nodes)
                waiter, awaited = done["host"] if on_host and not declared(call).get("writes") else stream, {node}
            else:
                continue
            before = waiter | done["host"]
            waiter |= before | awaited
            if blocks_the_host(call):
                done["host"] |= waiter
            yield node, before, set(waiter)


def is_ordered(nodes: Nodes, names: list[str]) -> bool:
    first, second = (nodes[name] for name in names)
    return any(node is second and first in before for node, before, _ in happens_before(nodes))


def check_stream_race(graphs: list[Nodes], nodes: Nodes, names: list[str]) -> None:
    assert is_ordered(nodes, names), f"stream-race: no event or wait orders {names[0]} before {names[1]}"


def check_host_read_before_sync(graphs: list[Nodes], nodes: Nodes, names: list[str]) -> None:
    assert is_ordered(nodes, names), f"host-read-before-sync: the host runs {names[1]} without waiting for {names[0]}"


def check_redundant_sync(graphs: list[Nodes], nodes: Nodes, names: list[str]) -> None:
    idle = [node for node, before, after in happens_before(nodes) if node is nodes[names[0]] and before == after]
    assert not idle, f"redundant-sync: {names[0]} waits for nothing new"


def check_missing_wait(graphs: list[Nodes], nodes: Nodes, names: list[str]) -> None:
    collective, user = (nodes[name] for name in names)
    order = in_order(nodes)
    holders = {collective}
    for node in order[order.index(collective) : order.index(user)]:
        if holders & set(node.all_input_nodes):
            holders.add(node)
    assert "wait_tensor" in map(op_of, holders), f"missing-wait: {user} runs before any wait for {collective}"


def check_device_mismatch(graphs: list[Nodes], nodes: Nodes, names: list[str]) -> None:
    node = nodes[names[0]]
    tensors = [other.meta for other in (*node.all_input_nodes, node) if "device" in other.meta]
    devices = {meta["device"] for meta in tensors if meta["device"] != "cpu" or meta.get("shape") != ()}
    record = node.meta["graph"]
    rank = record.get("declared", {}).get("ranks", {}).get(record.get("rank"), {})
    if not declared(node):
        assert len(devices) <= 1, f"device-mismatch: {node} mixes {sorted(devices)}"
    if declared(node).get("uses_current_device") or "cuda" in map(str, node.kwargs.values()):
        order, entered = in_order(nodes), [rank.get("current", rank.get("owns"))]
        for earlier in order[: order.index(node)]:
            if "exchange" in op_of(earlier).lower() or op_of(earlier) == "set_device":
                entered = [*entered, f"cuda:{earlier.args[0]}"] if isinstance(earlier.args[0], int) else entered[:-1]
        devices = set(entered[-1:])
    foreign = devices - {"cpu", rank["owns"]} if "owns" in rank else set()
    assert not foreign, f"device-mismatch: {node} runs on {sorted(foreign)}, but its rank owns {rank['owns']}"


def check_workspace_starved(graphs: list[Nodes], nodes: Nodes, names: list[str]) -> None:
    workspace = nodes[names[0]].meta["graph"]["declared"]["workspace"]
    size = workspace.get("effective_bytes", workspace.get("requested_bytes"))
    starved = [node for node in in_order(nodes) if declared(node).get("workspace_bytes", 0) > size]
    assert not starved, f"workspace-starved: {starved} need more than the {size} bytes of workspace"
