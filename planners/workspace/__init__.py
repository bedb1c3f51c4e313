"""The workspace pass: the scratch space that each context has, against what was asked for and what kernels need."""

from msgspec.structs import replace

from fxlens.model import Graph
from fxlens.model.walks import bodies_with_facts
from planners.findings import NotChecked, PassResult, run_rules
from planners.workspace.demand import demand_of, needs_of

_NO_SIZE = "No workspace size is known. Declare requested_bytes or effective_bytes under [workspace]."
_NO_NEEDS = "Whether kernels wait was not checked. Declare workspace_bytes for the ops that need scratch space."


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
