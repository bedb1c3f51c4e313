"""How much workspace there is, and how much each node needs."""

from msgspec import Struct

from fxlens.model import Graph
from fxlens.ops import declaration_of


class Demand(Struct):
    size: int
    """Of one context's workspace."""
    contexts: int
    needs: dict[str, int]
    """By node name."""

    def waiting(self, size: int) -> list[str]:
        """Returns the nodes that would wait with a workspace of `size`."""
        return [name for name, needed in self.needs.items() if needed > size]

    @property
    def enough(self) -> int:
        """The smallest size at which no node waits."""
        return max(self.needs.values(), default=0)


def demand_of(graph: Graph) -> Demand | None:
    """Returns a graph's demand for workspace, or None if no workspace size is known."""
    if (workspace := graph.declarations.workspace) is None:
        return None
    size = workspace.context_bytes
    return None if size is None else Demand(size, workspace.contexts or 1, needs_of(graph))


def needs_of(graph: Graph) -> dict[str, int]:
    declared = ((node, declaration_of(node, graph.declarations)) for node in graph.nodes)
    return {node.name: op.workspace_bytes for node, op in declared if op and op.workspace_bytes}
