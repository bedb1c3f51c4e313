"""Finds the ops of PyTorch whose tensors lie on different devices."""

from collections.abc import Iterator
from itertools import combinations

from fxlens.model import Graph, Node, Seq, ValueKind, references
from fxlens.ops import groups, op_name
from fxlens.ops.kinds import is_distributed
from planners.facts.devices import HOST, device_use, same_device
from planners.facts.side_effects import accessed_values


def mixed_operands(graph: Graph) -> Iterator[tuple[int, dict[str, str]]]:
    """Yields the position of each op that mixes devices, with the device of each tensor that counts."""
    use = device_use(graph)
    if graph.kind != "fx" or len(use.recorded) < 2:
        return
    values = graph.index.values
    for position, node in enumerate(graph.nodes):
        # Only what the file records: a device that was worked out from an operand would repeat that operand's fault.
        placed = {edge.value: values[edge.value].device for edge in node.reads if edge.value in values}
        if len(set(placed.values()) - {None}) < 2 or (effect := use.effect(node)) is None:
            continue
        if (
            is_distributed(node.target)
            or op_name(node).startswith(groups.ANY_DEVICE_PREFIXES)
            or node.op == "call_module"
        ):
            continue
        if use.copy_ends(node) and not _assigns_by_tensor(graph, node):
            continue
        if graph.run is not None and HOST in placed.values() and node.outputs[0].kind is not ValueKind.UNKNOWN:
            continue  # It ran, so PyTorch allows it this host tensor.
        free = _may_be_on_the_host(graph, node)
        counted = {
            name: device
            for name in accessed_values(graph, node, effect) or ()
            if (device := placed.get(name))
            and device != "meta"
            and not (device == HOST and (name in free or (values[name].shape == () and name not in effect.writes)))
        }
        for names in _used_together(node) or [list(counted)]:
            together = {name: counted[name] for name in names if name in counted}
            if any(not same_device(*pair) for pair in combinations(set(together.values()), 2)):
                yield position, together
                break


def _may_be_on_the_host(graph: Graph, node: Node) -> set[str]:
    if op_name(node).startswith(groups.HOST_INTEGER_PREFIXES):
        values = (graph.index.values.get(edge.value) for edge in node.reads)
        return {value.name for value in values if value and (value.dtype or "i").startswith(("i", "u"))}
    return set(references(node.args[1:2])) if op_name(node) in groups.INDEXING else set()


def _used_together(node: Node) -> list[list[str]]:
    """Groups the tensors that a foreach op uses together, one from each list. Any other op has no groups."""
    if not op_name(node).startswith("_foreach_"):
        return []
    lists = [arg.items for arg in node.args if isinstance(arg, Seq)]
    return [list(references(items)) for items in zip(*lists, strict=False)] or [[]]


def _assigns_by_tensor(graph: Graph, node: Node) -> bool:
    """Whether an assignment is an index_put, as `x[indices] = y` is, and not a copy like `x[a:b] = y`."""
    indices = (graph.index.values.get(name) for name in references(node.args[1:2]))
    return op_name(node) == "setitem" and any(index and index.shape for index in indices)
