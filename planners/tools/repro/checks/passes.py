"""Checks for what a pass has done to a graph's results. They run its ops, on random inputs."""

from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from planners.tools.repro.checks.rebuild import Nodes, check_pattern, in_order, opaque


def random_like(node: torch.fx.Node) -> torch.Tensor:
    """Returns the same numbers for an input of the same name. Integers are small, in case they are indices."""
    generator = torch.Generator().manual_seed(sum(map(ord, node.name)))
    example = node.meta.get("val", torch.empty(4, 4))
    numbers = torch.randn(example.shape, generator=generator)
    return (numbers if example.is_floating_point() else numbers > 0).to(example.dtype)


def results_of(nodes: Nodes) -> dict[str, Any]:
    """Runs a graph. It returns each result as it was made, and each input and the output as they are at the end."""
    live: dict[torch.fx.Node, Any] = {}
    seen: dict[str, Any] = {}
    for node in in_order(nodes):
        args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), live.__getitem__)
        if node.op == "call_function" and callable(node.target):
            live[node] = node.target(*args, **kwargs)
            seen[node.name] = [each.clone() for each in tree_leaves(live[node]) if torch.is_tensor(each)]
        else:
            seen[node.name] = live[node] = random_like(node) if node.op == "placeholder" else args
    return seen


def check_unsafe_mutation(graphs: list[Nodes], nodes: Nodes, names: list[str]) -> None:
    """The first graph is from before the pass. The node that needs the old contents must get the same from both."""
    victim = nodes[names[-1]].name
    try:
        expected, found = results_of(graphs[0]), results_of(nodes)
    except (NotImplementedError, RuntimeError, TypeError):  # An op that torch lacks, or that needs real inputs.
        expected = found = {}
    if victim not in expected:
        check_pattern(graphs, nodes, names)
        return
    message = f"unsafe-mutation: {names[0]} changes {victim}"
    torch.testing.assert_close(found[victim], expected[victim], equal_nan=True, msg=message)


def check_stale_metadata(graphs: list[Nodes], nodes: Nodes, names: list[str]) -> None:
    node = nodes[names[0]]
    if node.target is opaque or not callable(node.target) or any("val" not in n.meta for n in node.all_input_nodes):
        check_pattern(graphs, nodes, names)
        return
    args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), lambda source: source.meta["val"])
    recorded, implied = ((each.dtype, each.shape) for each in (node.meta["val"], node.target(*args, **kwargs)))
    assert recorded == implied, f"stale-metadata: {node} is recorded as {recorded}, but its inputs give {implied}"
