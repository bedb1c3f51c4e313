"""The dependency pass: loops, nodes out of order, and reads of what nothing produces."""

from collections.abc import Sequence

from fxlens.model import Bundle, Graph
from fxlens.model.stages import Stages, keeps_names
from fxlens.model.walks import with_subgraphs
from planners.dependency.mutation_reordered import crossed_writes
from planners.dependency.structure import Structure
from planners.dependency.when import add_history
from planners.findings import PassResult, in_subgraph, run_rules


def check(graph: Graph) -> PassResult:
    result = PassResult()
    for path, body in with_subgraphs(graph):
        result.add(run_rules(__name__, path, graph=body, structure=Structure(body)))
    return result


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
