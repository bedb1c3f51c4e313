"""The workspace pass: the scratch space that each context has, against what was asked for and what kernels need."""

from msgspec import Struct
from msgspec.structs import replace

from fxlens.model import Graph
from fxlens.model.walks import bodies_with_facts
from fxlens.ops import declaration_of
from planners.findings import NotChecked, PassResult, run_rules

_NO_SIZE = "No workspace size is known. Declare requested_bytes or effective_bytes under [workspace]."
_NO_NEEDS = "Whether kernels wait was not checked. Declare workspace_bytes for the ops that need scratch space."


class Demand(Struct):
    size: int
    """The bytes of one context's workspace."""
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


def check(graph: Graph) -> PassResult:
    if (outer := demand_of(graph)) is None:
        return PassResult(not_checked=[NotChecked("workspace", _NO_SIZE)])
    result = run_rules(__name__, graph=graph)
    needs: dict[str, int] = {}
    for path, body in bodies_with_facts(graph):
        demand = replace(outer, needs=needs_of(body)) if path else outer
        needs |= {"/".join((*path, name)): size for name, size in demand.needs.items()}
        result.add(run_rules(__name__, path, demand=demand))
    if all(op.workspace_bytes is None for op in graph.declarations.ops.values()):
        result.not_checked.append(NotChecked("workspace", _NO_NEEDS))
    result.details = replace(outer, needs=needs)
    return result
