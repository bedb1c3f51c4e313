"""What running a node does: whose contents it reads, and which side effects fix its place in the order."""

from collections.abc import Iterator
from enum import Flag, auto

from fxlens.model import EdgeKind, Graph, Node, ValueKind, references
from fxlens.ops import FUNCTIONALISED, Effects, declaration_of, groups, op_arguments, op_key, op_name
from fxlens.ops.kinds import (
    is_attention,
    is_collective_kernel,
    is_distributed,
    is_explicit_wait,
    is_fence,
    is_random,
    is_random_kernel,
    is_random_module,
    is_stream_op,
    is_wait,
    prints_or_asserts,
)
from planners.facts.aliasing import storages


class SideEffect(Flag):
    NONE = 0
    RANDOM = auto()
    """It draws from the random generator, so a new order would hand it other numbers."""
    COLLECTIVE = auto()
    VISIBLE = auto()
    """It prints or asserts."""
    BARRIER = auto()
    """It changes how later nodes run, or waits for earlier ones. Nothing may cross it."""


SEQUENCES = (SideEffect.RANDOM, SideEffect.COLLECTIVE, SideEffect.VISIBLE)
"""The nodes with one of these side effects keep their order among themselves."""
UNKNOWN_OP = SideEffect.RANDOM | SideEffect.COLLECTIVE | SideEffect.VISIBLE


def is_asynchronous(graph: Graph) -> bool:
    """Whether a host read or a copy may be what orders the work of two streams."""
    return any(
        node.stream
        or is_stream_op(node.target)
        or node.kwargs.get("non_blocking") is True
        or (op_name(node) in ("copy", "copy_", "device_put", "to") and any(arg is True for arg in node.args))
        for node in graph.nodes
    )


def may_be_random(graph: Graph, node: Node) -> bool:
    if node.op == "call_module" and (record := graph.modules.get(node.target)):
        return is_random_module(record.type)
    name = op_key(node.target).rpartition(".")[2]
    return is_random(name) or (is_attention(name) and _has_dropout(node))


def fx_side_effects(graph: Graph, at: int, is_known: bool, asynchronous: bool) -> SideEffect:
    node = graph.nodes[at]
    if node.op == "call_module" and is_known:
        return SideEffect.RANDOM if may_be_random(graph, node) else SideEffect.NONE
    name = op_name(node)
    if is_fence(node.target) or (asynchronous and name in groups.FETCH_OR_TRANSFER):
        return SideEffect.BARRIER
    if not is_known:
        return UNKNOWN_OP if _gives_tensors(graph, at) else SideEffect.BARRIER
    if is_distributed(node.target) or is_explicit_wait(node.target):
        return SideEffect.COLLECTIVE
    if may_be_random(graph, node):
        return SideEffect.RANDOM
    return SideEffect.VISIBLE if prints_or_asserts(name) else SideEffect.NONE


def scheduler_side_effects(node: Node) -> SideEffect:
    """Returns a scheduler node's side effects.

    Inductor's own edges cover writes in place. Its generated loops take their random seeds as data.
    """
    kinds = SideEffect.NONE
    for part in node.members or [node]:
        types = " ".join(value.buffer.type or "" for value in part.outputs if value.buffer)
        words = part.target.split(".")
        name = words[1] if len(words) > 1 else ""
        if name and is_fence(part.target):
            kinds |= SideEffect.BARRIER
        elif is_collective_kernel(types) or (is_distributed(part.target) and not is_wait(part.target)):
            kinds |= SideEffect.COLLECTIVE
        elif is_random(name) or is_random_kernel(types):
            kinds |= SideEffect.RANDOM
        elif is_attention(name) and "for_cpu" not in name and "backward" not in name:
            kinds |= SideEffect.RANDOM  # A scheduler node does not show the dropout rate. The CPU kernel has none.
        elif prints_or_asserts(name) or "Effectful" in types:
            kinds |= SideEffect.VISIBLE
    return kinds


def _has_dropout(node: Node) -> bool:
    return node.kwargs.get("dropout_p", 0) != 0 or any(isinstance(arg, float) and arg > 0 for arg in node.args)


def _gives_tensors(graph: Graph, at: int) -> bool:
    """Whether an unknown call gives tensors that are used. If it does not, it is there for its side effect."""
    users = [graph.nodes[user] for user in graph.index.successors[at]]
    if any(value.kind in (ValueKind.TENSOR, ValueKind.TUPLE) for value in graph.nodes[at].outputs):
        return bool(users)
    return any(user.target == "operator.getitem" for user in users)


def accessed_values(graph: Graph, node: Node, effect: Effects | None) -> list[str] | None:
    """Returns the tensors whose contents a node reads, or None if it runs nothing, like a view or a size."""
    if node.op in ("placeholder", "get_attr", "output"):
        return None
    found = storages(graph)
    names = [edge.value for edge in node.reads if edge.keeps_alive and edge.kind is not EdgeKind.WEAK]
    if graph.kind == "scheduler":
        return None if node.op.startswith("Nop") or node.target == "MultiOutput" else names
    name = op_name(node)
    if effect is not None and not effect.writes:
        result = node.name
        is_view = found.of.get(result, result) != result or (result in found.parts and effect.aliases)
        takes_a_part = names and names[0] in found.parts and name in ("getitem", "getattr")
        if takes_a_part or is_view or (not effect.results.strip("-") and name not in groups.READ_VALUES):
            return None
    if effect is not None and (name.startswith(groups.SHAPE_FIRST_PREFIXES) or name.endswith("_like")):
        others = set(references([*node.args[1:], *node.kwargs.values()]))
        names = [name for at, name in enumerate(names) if at or name in others]
    elif effect is not None and name in groups.SHAPE_SECOND:
        names = names[:1]
    return [name for name in names if name in found.parts or found.of.get(name) in found.owners]


def declared_writes(graph: Graph, node: Node) -> Iterator[str]:
    """Yields the arguments that a custom op is declared to write. A functionalised call writes to copies of them."""
    if node.target not in FUNCTIONALISED and (declared := declaration_of(node, graph.declarations)):
        arguments = op_arguments(node)
        yield from references(arguments[at] for at in declared.writes or () if at < len(arguments))
