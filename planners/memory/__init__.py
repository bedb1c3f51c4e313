"""The memory pass."""

from fxlens.model import Graph
from planners.findings import NotChecked, PassResult


def check(graph: Graph) -> PassResult:
    return PassResult(not_checked=[NotChecked("memory", "This pass is not built yet.")])
