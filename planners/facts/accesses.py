"""Which tensors a node reads the contents of, and not only the shape."""

from fxlens.model import Graph, Node, references
from fxlens.ops import Effects, groups, op_name
from planners.facts.aliasing import storages


def accessed_values(graph: Graph, node: Node, effect: Effects | None) -> list[str] | None:
    """Returns the tensors whose contents a node reads, or None if it runs nothing, like a view or a size."""
    if node.op in ("placeholder", "get_attr", "output"):
        return None
    found = storages(graph)
    names = [edge.value for edge in node.reads if edge.keeps_alive]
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
