"""The dependency pass: loops, nodes out of order, and reads of what nothing produces."""

from fxlens.model import Graph
from planners.dependency.cycle import cycle
from planners.dependency.dangling_input import dangling_input
from planners.dependency.self_loop import self_loop
from planners.dependency.structure import Structure, with_subgraphs
from planners.dependency.use_before_def import use_before_def
from planners.findings import PassResult

_RULES = (cycle, self_loop, use_before_def, dangling_input)


def check(graph: Graph) -> PassResult:
    findings = []
    for path, body in with_subgraphs(graph):
        structure = Structure(body)
        for find in _RULES:
            for finding in find(structure):
                finding.subgraph = path
                findings.append(finding)
    return PassResult(findings)
