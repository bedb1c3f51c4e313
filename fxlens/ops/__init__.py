"""The one place that says what an op is. It needs no torch.

`effects` says what a node views and writes, `kinds` whether its op communicates, waits, synchronises or is random,
and `groups` holds the other named sets of ops. `declaration_of` finds what a user has declared about a custom op.
"""

from collections.abc import Mapping
from functools import lru_cache

from msgspec import Struct

from fxlens.model import Arg, Name, Node, Ref, Seq, references
from fxlens.model.graph import Declarations, ModuleRecord, OpDeclaration
from fxlens.ops import spellings
from fxlens.ops.table import Place, Signature

FUNCTIONALISED = ("higher_order.auto_functionalized", "higher_order.auto_functionalized_v2")
_WITH_EFFECTS = "higher_order.with_effects"


class Effects(Struct, frozen=True, gc=False):
    """What a node does to memory. Arguments are known by the names of their values."""

    aliases: tuple[str | None, ...] = ()
    """For each result, the value whose memory it shares, or None if it is new. Empty if all are new."""
    writes: tuple[str, ...] = ()
    condition: str | None = None
    """Set where the result is an alias only sometimes: viewable, contiguous, same type or basic index.

    `planners.facts.aliasing` decides it from the types and strides.
    """
    results: str = "T"
    """A letter for each result: T is a tensor, L a list of tensors, - neither; ? if the overload decides."""
    pointwise: bool = False

    def alias_of(self, item: int) -> str | None:
        """Returns the value that result number `item` shares memory with. All parts of a split share one."""
        if len(self.aliases) == 1 and len(self.results) == 1:
            return self.aliases[0]
        return self.aliases[item] if 0 <= item < len(self.aliases) else None


def effects(node: Node, modules: Mapping[str, ModuleRecord] | None = None) -> Effects | None:
    """Returns what a node views and writes, or None if its op is unknown. A call_module node needs `modules`."""
    if node.op == "call_function" and "out" not in node.kwargs and (fixed := _whatever_the_arguments(node.target)):
        return fixed
    if node.op == "call_function" and not node.kwargs and node.args and _always_views_first(node.target):
        return Effects((first.name if isinstance(first := node.args[0], Ref) else None,))
    record = modules.get(node.target) if modules and node.op == "call_module" else None
    found = _signature(node, record)
    if found is None:
        return None
    if "batch_p2p_ops" in node.target:
        return _of_batch(node)
    if "einsum" in node.target and (rearranged := _only_rearranged(node)):
        return Effects((rearranged,))
    if found.condition == "not training":
        if not _drops(node, record):
            return Effects(_aliases(node, found))
        found = spellings.POINTWISE
    if found.condition and node.outputs and node.outputs[0].stride is None:
        found = _as_traced(node) or found
    if _is_inplace(node, record):
        found = spellings.IN_PLACE
    elif not found.writes and "out" in node.kwargs and (outs := tuple(references([node.kwargs["out"]]))):
        return Effects(outs, outs, results="T" * len(outs))
    if found.condition == "never" or not (found.writes or any(found.aliases)):
        return Effects(results=found.results, pointwise=found.pointwise)
    writes = tuple(references([_at(node, place) for place in found.writes])) if found.writes else ()
    return Effects(_aliases(node, found), writes, found.condition, found.results)


def op_name(node: Node) -> str:
    """Returns the bare name of a node's op: `transpose` for `aten.transpose.int`, `torch.transpose` and the method."""
    parts = node.target.split(".")
    return parts[1] if len(parts) == 3 and parts[0] in ("aten", "prims") else parts[-1]


def argument(node: Node, position: int, name: str, default: Arg = None) -> Arg:
    return node.args[position] if position < len(node.args) else node.kwargs.get(name, default)


def op_key(target: str) -> str:
    """Returns the name by which an op is declared: `table.scatter` for `torch.ops.table.scatter.default`."""
    steps = target.removeprefix("torch.ops.").replace("::", ".").split(".")
    return ".".join(steps[:2] if len(steps) == 3 and steps[0] != "torch" else steps)


def op_keys(node: Node) -> tuple[str, ...]:
    """Returns the names under which the node's op may be declared."""
    if node.op in ("placeholder", "get_attr", "output"):
        return ()
    wrapped = node.args[0] if node.args and node.target in FUNCTIONALISED else None
    if node.target == _WITH_EFFECTS and len(node.args) > 1:
        wrapped = node.args[1]
    return _keys(wrapped.text if isinstance(wrapped, Name) else node.target, node.op == "call_method")


def op_arguments(node: Node) -> list[Arg]:
    """Returns the arguments in the order in which a declaration's `writes` counts them."""
    return [*node.args[2 if node.target == _WITH_EFFECTS else 0 :], *node.kwargs.values()]


def declaration_of(node: Node, declarations: Declarations) -> OpDeclaration | None:
    if not declarations.ops:
        return None
    return next((declarations.ops[key] for key in op_keys(node) if key in declarations.ops), None)


@lru_cache(maxsize=8192)
def _keys(target: str, is_method: bool) -> tuple[str, ...]:
    """Adds the ATen name, so that declaring `aten.mm` also covers `torch.mm`, the method and `extern_kernels.mm`."""
    spells_aten = is_method or target.startswith("extern_kernels.")
    spells_aten |= target.startswith(("torch.", "operator.")) and spellings.of_function(target) is not None
    return op_key(target), *([f"aten.{target.rpartition('.')[2]}"] if spells_aten else [])


@lru_cache(maxsize=8192)
def _whatever_the_arguments(target: str) -> Effects | None:
    """Returns the effects of a function that always makes new results, as most do, or else None."""
    found = spellings.of_function(target)
    turns_on_arguments = target.startswith("torch.nn.functional.") or "einsum" in target or "batch_p2p_ops" in target
    if found is None or found.writes or any(found.aliases) or turns_on_arguments:
        return None
    return Effects(results=found.results, pointwise=found.pointwise)


@lru_cache(maxsize=8192)
def _always_views_first(target: str) -> bool:
    """Whether an operator's one result is a view of its first argument, whatever the others are."""
    found = spellings.of_function(target) if target.startswith("aten.") and "einsum" not in target else None
    if found is None or found.writes or found.condition or found.results != "T":
        return False
    return [place and place[0] for place in found.aliases] == [0]


def _signature(node: Node, record: ModuleRecord | None) -> Signature | None:
    if node.op == "call_function":
        if node.target in ("getattr", "builtins.getattr"):
            name = argument(node, 1, "name")
            return spellings.of_attribute(name) if isinstance(name, str) else None
        return spellings.of_function(node.target)
    if node.op == "call_method":
        return spellings.of_method(node.target)
    return spellings.of_module(record.type) if record else None


def _as_traced(node: Node) -> Signature | None:
    """Decides an op that copies only sometimes, if the way in which PyTorch recorded it shows whether it did."""
    if node.target == "aten.contiguous.default":
        return spellings.FRESH  # `Tensor.contiguous` reaches the dispatcher only if it has to copy.
    if node.target == "aten.reshape.default" and node.name.startswith("view"):
        return spellings.VIEW  # Inductor turns each view into a reshape, and leaves it its name.
    return None


def _at(node: Node, place: Place) -> Arg:
    position, name = place
    if position is not None and position < len(node.args):
        return node.args[position]
    return node.kwargs.get(name, node.kwargs.get("input") if position == 0 else None)


def _aliases(node: Node, found: Signature) -> tuple[str | None, ...]:
    shared = [place and _at(node, place) for place in found.aliases]
    if found.results == "L" and len(shared) == 1:
        # List in, list out: each item shares memory with its own argument.
        if isinstance(shared[0], Seq):
            shared = list(shared[0].items)
        elif op_name(node) in ("broadcast_tensors", "meshgrid"):
            shared = list(node.args)
    return tuple(arg.name if isinstance(arg, Ref) else None for arg in shared)


def _of_batch(batch: Node) -> Effects | None:
    """A batch of sends and receives returns each tensor that it receives into, and an empty one for each send."""
    ops, tensors = argument(batch, 0, "op_list"), argument(batch, 3, "tensors")
    if not isinstance(ops, Seq) or not isinstance(tensors, Seq):
        return None
    pairs = zip(ops.items, tensors.items, strict=False)
    received = tuple(tensor.name if op == "irecv" and isinstance(tensor, Ref) else None for op, tensor in pairs)
    return Effects(received, tuple(filter(None, received)), results="L")


def _only_rearranged(einsum: Node) -> str | None:
    """Returns the one operand of an einsum that sums over nothing, and so gives a view of it."""
    equation, operands = argument(einsum, 0, "equation"), list(references(einsum.args[1:]))
    if not isinstance(equation, str) or "," in equation or len(operands) != 1:
        return None
    given, arrow, kept = equation.replace(" ", "").partition("->")
    return operands[0] if arrow and set(given) == set(kept) else None


def _is_inplace(node: Node, record: ModuleRecord | None) -> bool:
    if record:
        return record.attributes.get("inplace") is True
    if not node.target.startswith("torch.nn.functional."):
        return False
    position = spellings.INPLACE_POSITIONS.get(op_name(node))
    return position is not None and argument(node, position, "inplace") is True


def _drops(node: Node, record: ModuleRecord | None) -> bool:
    """Whether dropout makes a new tensor. It returns its input unless it is training with a rate above zero."""
    if record:
        return record.attributes.get("training") is not False and record.attributes.get("p") != 0
    training = argument(node, 2, "training", node.kwargs.get("train", "alpha" not in node.target))
    return training is not False and argument(node, 1, "p") != 0
