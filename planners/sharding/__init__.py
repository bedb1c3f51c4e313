"""The sharding pass."""

from fxlens.model import Graph
from planners.findings import NotChecked, PassResult


def check(graph: Graph) -> PassResult:
    return PassResult(not_checked=[NotChecked("sharding", "This pass is not built yet.")])
