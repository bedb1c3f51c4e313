"""Tells a backward graph which of its saved inputs are views, as only its forward FX graph shows."""

from collections.abc import Sequence

from msgspec.structs import replace

from fxlens.model import Graph, Node, Value, references
from fxlens.model.identity import CompileKey
from fxlens.model.saved_tensors import FROM_FORWARD, training_pairs
from fxlens.model.scheduler import is_constant
from fxlens.model.sizes import storage_bytes
from fxlens.ops import effects


def with_saved_views(graphs: Sequence[Graph]) -> list[Graph]:
    """Links saved views to their bases, so that a transposed weight costs nothing and a slice as much as its base."""
    linked = list(graphs)
    for forward, backward in training_pairs(graphs):
        if graphs[forward].kind == "fx":
            linked[backward] = _linked(graphs[forward], graphs[backward])
    lowered: dict[CompileKey, list[Graph]] = {}
    for graph in linked:
        if graph.kind == "fx" and graph.phase == "backward":
            lowered.setdefault(graph.compile, []).append(graph)
    return [_with_views_of_inputs(graph, lowered.get(graph.compile, [])) for graph in linked]


def _with_views_of_inputs(graph: Graph, lowered: list[Graph]) -> Graph:
    """Links the saved views of a backward scheduler graph that has no storages from the forward's wrapper.

    Only views of inputs carry over, since Inductor chooses for itself which of the other tensors get a buffer.
    """
    if graph.kind != "scheduler" or graph.phase != "backward" or any(value.storage for value in graph.inputs):
        return graph
    given = [value for value in graph.inputs if not is_constant(value)]
    fitting = [fx.index.values for fx in lowered if all(value.name in fx.index.values for value in given)]
    bases = {}
    for value in given:
        stated = {base for values in fitting if (base := values[value.name].storage)}
        if len(stated) == 1 and not (base := stated.pop()).startswith(FROM_FORWARD):
            bases[value.name] = base
    inputs = [replace(value, storage=bases[value.name]) if value.name in bases else value for value in graph.inputs]
    return replace(graph, inputs=inputs) if bases else graph


def _linked(forward: Graph, backward: Graph) -> Graph:
    """Links saved inputs to the forward graph, in which they have the same names."""
    saved = [
        node for node in backward.nodes if node.role == "saved" and node.outputs and node.outputs[0].shape is not None
    ]
    saved = [node for node in saved if not node.name.startswith("rng_state_output")]  # The one kind that is renamed.
    if not saved or not forward.nodes or any(node.outputs[0].storage for node in saved):
        return backward
    values, returned = forward.index.values, set(references(forward.nodes[-1].args))
    returned &= values.keys()
    if not all(node.name in returned and _same_type(values[node.name], node.outputs[0]) for node in saved):
        return backward  # It is another model's.
    bases = _bases(forward)
    linked = {node.name: _stored_in(node, bases[node.name]) for node in saved if node.name in bases}
    return replace(backward, nodes=[linked.get(node.name, node) for node in backward.nodes])


def _same_type(first: Value, second: Value) -> bool:
    """Whether two values have one type, apart from symbolic sizes, which the two graphs may spell differently."""
    if first.shape is None or second.shape is None or len(first.shape) != len(second.shape):
        return False
    sizes = zip(first.shape, second.shape, strict=True)
    return first.dtype == second.dtype and all(a == b for a, b in sizes if isinstance(a, int) and isinstance(b, int))


def _bases(forward: Graph) -> dict[str, Node]:
    """Maps each value to the node that owns its storage."""
    bases: dict[str, Node] = {}
    for node in forward.nodes:
        bases[node.name] = bases.get(_viewed(node, forward) or "", node)
    return bases


def _viewed(node: Node, graph: Graph) -> str | None:
    item = 0
    if node.target == "operator.getitem" and node.reads and node.args and isinstance(key := node.args[-1], int):
        if (at := graph.index.producer.get(node.reads[0].value)) is None:
            return None
        node, item = graph.nodes[at], key
    effect = effects(node)
    # AOTAutograd leaves no reshape. Those in its graphs are views that Inductor has renamed.
    return effect.alias_of(item) if effect and effect.condition in (None, "viewable") else None


def _stored_in(node: Node, base: Node) -> Node:
    whole = base.outputs[0]
    if base.op == "placeholder":
        return replace(node, outputs=[replace(node.outputs[0], storage=base.name)])
    size = storage_bytes(whole.dtype, whole.shape, whole.stride)
    return replace(node, outputs=[replace(node.outputs[0], storage=FROM_FORWARD + base.name, storage_bytes=size)])
