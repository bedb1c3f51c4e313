"""Finds the nodes whose recorded shape or dtype a pass has left at odds with their inputs."""

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from fxlens.model import Graph, Node, Ref, Value
from fxlens.model.arguments import map_references, spell_call
from fxlens.model.sizes import evaluate, format_type
from fxlens.ops import effects

_MANY = 500
_FLOATS = ("f16", "bf16", "f32", "f64")
_ARITHMETIC = ("add", "sub", "mul", "div", "truediv", "neg", "relu", "sin", "cos", "tanh", "exp", "sigmoid", "clone")


def with_implied_types(before: Graph, after: Graph, earlier_names: Mapping[str, str] | None = None) -> Graph:
    """Sets `implied` on the nodes of `after` that are at odds with their inputs, and were not in `before`.

    Only the nodes that changed are run, on fake tensors. If there is none, torch is not imported.
    """
    if before.kind != "fx" or after.kind != "fx":
        return after
    known = {_signature(before, node) for node in before.nodes if _is_typed_call(node)}
    changed = [node for node in after.nodes if _is_typed_call(node) and _signature(after, node) not in known]
    if len(changed) > _MANY:  # New sizes throughout, say. A record that a pass forgot is one that was there before.
        old_types = {format_type(value) for value in before.index.values.values()}
        changed = [node for node in changed if format_type(node.outputs[0]) in old_types]
    implied = _mismatches(after, [node for node in changed if not _is_plainly_right(after, node)])
    # What was at odds already is not this pass's doing, and may be right: autocast changes dtypes unseen.
    names = {name: name if earlier_names is None else earlier_names.get(name, "") for name in implied}
    excused = _mismatches(before, [before.index.node(name) for name in names.values() if name in before.index.position])
    implied = {name: value for name, value in implied.items() if names[name] not in excused}
    if not implied:
        return after
    nodes = [replace(node, implied=implied[node.name]) if node.name in implied else node for node in after.nodes]
    return replace(after, nodes=nodes)


def _is_typed_call(node: Node) -> bool:
    return node.op.startswith("call_") and bool(node.outputs) and node.outputs[0].shape is not None


def _signature(graph: Graph, node: Node) -> str:
    def typed(ref: Ref) -> Ref:
        value = graph.index.values.get(ref.name)
        return Ref(f"{format_type(value)}{[*map(format_type, value.items)]}{value.scalar}" if value else "?")

    kwargs = {key: map_references(arg, typed) for key, arg in node.kwargs.items()}
    call = spell_call(node.target, [map_references(arg, typed) for arg in node.args], kwargs)
    return f"{call}{format_type(node.outputs[0])}"


def _is_plainly_right(graph: Graph, node: Node) -> bool:
    """Spares the import of torch for the commonest edit: arithmetic among floats of one type."""
    effect, result = effects(node, graph.modules), node.outputs[0]
    if not (effect and node.reads and result.dtype in _FLOATS):
        return False
    inputs = (graph.index.values.get(edge.value) for edge in node.reads)
    is_arithmetic = any(word.rstrip("_") in _ARITHMETIC for word in node.target.split("."))
    return is_arithmetic and all(value and format_type(value) == format_type(result) for value in inputs)


def _mismatches(graph: Graph, nodes: Iterable[Node]) -> dict[str, Value]:
    """Runs each node on its recorded inputs, and returns the results that differ from the record."""
    values = graph.index.values
    # A node of the probe may be both run and an input of another, so the one that is run gets a name of its own.
    probes = {f"{node.name}'": node for node in nodes if all(edge.value in values for edge in node.reads)}
    if not probes:
        return {}
    from fxlens.inference.interpreter import infer

    needed = dict.fromkeys(edge.value for node in probes.values() for edge in node.reads)
    inputs = [Node(name, "placeholder", name, outputs=[values[name]]) for name in needed]
    calls = [replace(node, name=name, outputs=[Value(name)]) for name, node in probes.items()]
    results = infer(replace(graph, nodes=[*inputs, *calls], subgraphs={}, notes=[]), {}).index.values
    casts_unseen = any("autocast" in node.target for node in graph.nodes)
    found = {}
    for name, node in probes.items():
        recorded, result = node.outputs[0], results[name]
        if result.shape is None or recorded.shape is None:
            continue
        sizes = [[evaluate(size, graph.dims) for size in shape] for shape in (recorded.shape, result.shape)]
        differ = (one != other and None not in (one, other) for one, other in zip(*sizes, strict=False))
        if len(sizes[0]) != len(sizes[1]) or any(differ) or (recorded.dtype != result.dtype and not casts_unseen):
            found[node.name] = Value(node.name, result.kind, result.dtype, result.shape)
    return found
