"""The dependency pass: loops, nodes out of order, and reads of what nothing produces."""

from collections.abc import Sequence

from fxlens.model import Bundle, Graph
from fxlens.model.stages import Stages, keeps_names
from fxlens.model.walks import with_subgraphs
from planners.dependency.cycle import cycle
from planners.dependency.dangling_input import dangling_input
from planners.dependency.mutation_reordered import crossed_writes, mutation_reordered
from planners.dependency.self_loop import self_loop
from planners.dependency.structure import Structure
from planners.dependency.use_before_def import use_before_def
from planners.dependency.when import add_history
from planners.findings import PassResult, in_subgraph

_RULES = (cycle, self_loop, use_before_def, dangling_input, mutation_reordered)


def check(graph: Graph) -> PassResult:
    findings = []
    for path, body in with_subgraphs(graph):
        structure = Structure(body)
        for find in _RULES:
            findings += in_subgraph(path, find(structure))
    return PassResult(findings)


def check_bundle(bundle: Bundle, results: Sequence[PassResult]) -> PassResult:
    """Compares each stage with the one before. What that shows belongs to the later graph, so none spans graphs."""
    stages = Stages(bundle)
    for at, (graph, result) in enumerate(zip(bundle.graphs, results, strict=True)):
        before = stages.previous(at)
        if before is not None and keeps_names(bundle.graphs[before], graph):
            bodies = dict(with_subgraphs(bundle.graphs[before]))
            for path, body in with_subgraphs(graph):
                if path in bodies:
                    result.findings += in_subgraph(path, crossed_writes(bodies[path], body))
    add_history(bundle, [result.findings for result in results])
    return PassResult()
