"""Which ops give each element of their result from the same element of their operands, and from nothing else."""

from msgspec.structs import replace

from fxlens.model import Node
from fxlens.ops import effects, op_name

_RANDOM_STEMS = ("dropout", "rrelu")
"""PyTorch counts these as pointwise, but what they draw turns on the tensor's shape."""
_AUGMENTED = {f"operator.i{name}": f"operator.{name}" for name in ("add", "sub", "mul", "truediv", "pow")}


def is_elementwise(node: Node) -> bool:
    """Casts count, and so do ops in place. Random ops do not."""
    if "out" in node.kwargs or (found := effects(node)) is None:
        return False
    if any(stem in op_name(node) for stem in _RANDOM_STEMS):
        return any(found.aliases) and op_name(node).endswith("dropout") and not found.writes  # Not training.
    if found.writes:
        target = _AUGMENTED.get(node.target) or node.target.replace("_.", ".").removesuffix("_")
        found = effects(replace(node, target=target, args=node.args[:1], kwargs={}))
    return found is not None and (found.pointwise or found.condition == "same type")
