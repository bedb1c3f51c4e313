"""Checks for the dependency rules."""

import graphlib

import torch

from planners.tools.repro.checks.rebuild import Nodes, in_order


def check_cycle(graphs: list[Nodes], nodes: Nodes, names: list[str]) -> None:
    waits_for = {node: set(node.all_input_nodes) - {node} for node in in_order(nodes)}
    try:
        graphlib.TopologicalSorter(waits_for).prepare()
    except graphlib.CycleError as error:
        raise AssertionError("cycle: " + " -> ".join(node.name for node in error.args[1])) from None


def check_partition_cycle(graphs: list[Nodes], nodes: Nodes, names: list[str]) -> None:
    """A node's partition is its `meta["partition"]`. To test a fix, change that."""

    def unit(node: torch.fx.Node) -> str:
        in_one = node.meta.get("partition") is not None and node.meta.get("op") != "placeholder"
        return f"partition {node.meta['partition']}" if in_one else node.name

    waits_for: dict[str, set[str]] = {}
    for node in in_order(nodes):
        waits_for.setdefault(unit(node), set()).update({*map(unit, node.all_input_nodes)} - {unit(node)})
    try:
        graphlib.TopologicalSorter(waits_for).prepare()
    except graphlib.CycleError as error:
        raise AssertionError("partition-cycle: " + " -> ".join(error.args[1])) from None


def check_self_loop(graphs: list[Nodes], nodes: Nodes, names: list[str]) -> None:
    node = nodes[names[0]]
    assert node not in node.all_input_nodes, f"self-loop: {node} depends on itself"


def check_use_before_def(graphs: list[Nodes], nodes: Nodes, names: list[str]) -> None:
    user, order = nodes[names[0]], in_order(nodes)
    late = [node for node in order[order.index(user) + 1 :] if node in user.all_input_nodes]
    assert not late, f"use-before-def: {user} stands before {late}"


def check_dangling_input(graphs: list[Nodes], nodes: Nodes, names: list[str]) -> None:
    user = nodes[names[0]]
    missing = [node for node in user.all_input_nodes if node not in in_order(nodes)]
    assert not missing, f"dangling-input: {user} reads {missing}, which the graph does not hold"


def unfused_order(nodes: Nodes) -> list[str]:
    return [name for node in in_order(nodes) for name in node.meta.get("members") or [node.meta.get("name")]]


def check_mutation_reordered(graphs: list[Nodes], nodes: Nodes, names: list[str]) -> None:
    """Checks the order of mutations.

    The first graph has the intended order, and so do the edges between the members of a fused node.
    """
    parts = {part: needs for name in names for part, needs in (nodes[name].meta.get("members") or {name: []}).items()}
    now = [name for name in unfused_order(nodes) if name in parts]
    early = [name for name, needs in parts.items() if any(now.index(other) > now.index(name) for other in needs)]
    assert not early, f"mutation-reordered: {early} run before members that they wait for"
    intended = [name for name in unfused_order(graphs[0]) if name in parts]
    assert now == intended, f"mutation-reordered: a read and an in-place write run as {now}, not as {intended}"
