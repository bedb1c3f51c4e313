"""Matches nodes to the ops of a declaration."""

from functools import lru_cache

from fxlens.model import Arg, Name, Node
from fxlens.model.declarations import Declarations, OpDeclaration
from fxlens.ops.spellings import of_function

FUNCTIONALISED = ("higher_order.auto_functionalized", "higher_order.auto_functionalized_v2")
_WITH_EFFECTS = "higher_order.with_effects"


def op_key(target: str) -> str:
    """`table.scatter` for `torch.ops.table.scatter.default` and for `table::scatter`."""
    steps = target.removeprefix("torch.ops.").replace("::", ".").split(".")
    return ".".join(steps[:2] if len(steps) == 3 and steps[0] != "torch" else steps)


def op_keys(node: Node) -> tuple[str, ...]:
    """The names under which the node's op may be declared."""
    if node.op in ("placeholder", "get_attr", "output"):
        return ()
    wrapped = node.args[0] if node.args and node.target in FUNCTIONALISED else None
    if node.target == _WITH_EFFECTS and len(node.args) > 1:
        wrapped = node.args[1]
    return _keys(wrapped.text if isinstance(wrapped, Name) else node.target, node.op == "call_method")


def op_arguments(node: Node) -> list[Arg]:
    """The arguments that a declaration's `writes` counts."""
    return [*node.args[2 if node.target == _WITH_EFFECTS else 0 :], *node.kwargs.values()]


def declaration_of(node: Node, declarations: Declarations) -> OpDeclaration | None:
    if not declarations.ops:
        return None
    return next((declarations.ops[key] for key in op_keys(node) if key in declarations.ops), None)


@lru_cache(maxsize=8192)
def _keys(target: str, is_method: bool) -> tuple[str, ...]:
    """`torch.mm`, the method and Inductor's `extern_kernels.mm` all answer to `aten.mm`."""
    spells_aten = is_method or target.startswith("extern_kernels.")
    spells_aten |= target.startswith(("torch.", "operator.")) and of_function(target) is not None
    return op_key(target), *([f"aten.{target.rpartition('.')[2]}"] if spells_aten else [])
