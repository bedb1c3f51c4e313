"""Finds the ops of PyTorch whose tensors lie on different devices."""

from collections.abc import Iterator

from fxlens.model import Graph, Node, references
from fxlens.ops import op_name
from planners.device_use import HOST, device_use, same_device, touched_values
from planners.streams.steps import is_collective

_TAKE_HOST_INDICES = {"index", "_unsafe_index", "index_put", "index_put_", "_index_put_impl_", "getitem", "setitem"}
_TAKE_HOST_TENSORS = (
    *("_foreach_", "_fused_", "_amp_", "_nested_", "_cudnn_", "miopen_", "_scaled_dot_product_", "_flash_attention_"),
    *("_efficient_attention_", "_pack_padded", "_pad_packed", "pack_padded", "pad_packed", "lstm", "gru", "rnn_"),
    *("ctc_loss", "_ctc_loss", "tensor_split", "set_", "diagonal_scatter", "as_strided_scatter", "_assert"),
)
"""By prefix: these take lengths, seeds or whole lists on the host by design, or are copies."""


def mixed_operands(graph: Graph) -> Iterator[tuple[int, dict[str, str]]]:
    """The position of each such op, with the device of each tensor that counts."""
    use = device_use(graph)
    if graph.kind != "fx" or len(use.recorded) < 2:
        return
    values = graph.index.values
    for position, node in enumerate(graph.nodes):
        # Only what the file records: a device that was worked out from an operand would repeat that operand's fault.
        placed = {edge.value: values[edge.value].device for edge in node.reads if edge.value in values}
        if len(set(placed.values()) - {None}) < 2 or (effect := use.effect(node)) is None:
            continue
        if is_collective(node.target) or op_name(node).startswith(_TAKE_HOST_TENSORS) or node.op == "call_module":
            continue
        if use.copy_ends(node) and not _assigns_by_tensor(graph, node):
            continue
        free = set(references(node.args[1:2])) if op_name(node) in _TAKE_HOST_INDICES else set()
        counted = {
            name: device
            for name in touched_values(graph, node, effect) or ()
            if (device := placed.get(name))
            and device != "meta"
            and not (device == HOST and (name in free or (values[name].shape == () and name not in effect.writes)))
        }
        if any(not same_device(one, other) for one in set(counted.values()) for other in set(counted.values())):
            yield position, counted


def _assigns_by_tensor(graph: Graph, node: Node) -> bool:
    """`x[a:b] = y` copies, but `x[indices] = y` is an index_put."""
    indices = (graph.index.values.get(name) for name in references(node.args[1:2]))
    return op_name(node) == "setitem" and any(index and index.shape for index in indices)
