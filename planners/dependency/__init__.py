"""The dependency pass: loops, nodes out of order, reads of what nothing produces, and what a pass has broken."""

from collections.abc import Mapping, Sequence

from fxlens.inference.stale import with_implied_types
from fxlens.model import Bundle, Graph
from fxlens.model.scheduler import is_from_code
from fxlens.model.stages import Stages, keeps_names
from fxlens.model.walks import with_subgraphs
from planners.dependency.mutation_reordered import crossed_writes
from planners.dependency.stale_metadata import stale_metadata
from planners.dependency.structure import Structure
from planners.dependency.when import add_history
from planners.findings import Finding, NotChecked, PassResult, Severity, in_subgraph, run_rules


def check(graph: Graph) -> PassResult:
    if is_from_code(graph):  # Its edges are made from its order, so no check of that order could fail.
        reason = "Generated code does not show the scheduler's dependencies. Add its ir_post_fusion.txt."
        return PassResult(not_checked=[NotChecked("dependency", reason)])
    result = PassResult()
    for path, body in with_subgraphs(graph):
        result.add(run_rules(__name__, path, graph=body, structure=Structure(body)))
    return result


def check_edit(
    before: Graph, after: Graph, path: tuple[str, ...], same: Mapping[str, str] | None = None, types: bool = False
) -> PassResult:
    """Finds the faults that show only beside the earlier version of the body at `path`.

    `same` maps the earlier names to the later, where they differ. `types` also checks the changed nodes' recorded
    types, which capture does for itself while it still knows whose pass is running.
    """
    gaps: list[NotChecked] = []
    result = run_rules(__name__, path, before=before, after=after, same=same, gaps=gaps)
    result.not_checked += gaps
    result.findings += in_subgraph(path, crossed_writes(before, after, same, result.not_checked))
    if types and not after.from_inductor:
        earlier_names = None if same is None else {now: was for was, now in same.items()}
        result.findings += in_subgraph(path, stale_metadata(with_implied_types(before, after, earlier_names)))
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
                    edit = check_edit(bodies[path], body, path, types=stages.are_versions)
                    if stages.are_versions:
                        _qualify(edit.findings, stages.words(before), stages.words(at))
                    result.add(edit)
    add_history(bundle, [result.findings for result in results])
    return PassResult()


def _qualify(findings: list[Finding], earlier: str, later: str) -> None:
    """Lowers errors to warnings, since two different programs can look like two versions of one graph."""
    for finding in (finding for finding in findings if finding.severity is Severity.ERROR):
        finding.severity = Severity.WARNING
        finding.message += f" That is a fault only if a pass made {later} from {earlier}, which the files do not say."
