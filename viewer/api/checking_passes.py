"""`check_pass`: the one call with which a test suite checks a pass."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any

from fxlens.capturing.live import bundle_of
from fxlens.model import Bundle, Graph
from planners.analysis import analyse
from planners.findings import Finding, Gap, Severity


class PassBroke(AssertionError):
    """A pass broke its graph. The text holds each finding with its evidence and its fix."""

    def __init__(self, name: str, findings: list[Finding]) -> None:
        super().__init__(name, findings)
        self.findings = findings

    def __str__(self) -> str:
        return "\n".join(
            [f"{self.args[0]} broke the graph.", *(line for each in self.findings for line in _lines(each))]
        )


def check_pass(graph: Any, run: Callable[[Any], Any]) -> Any:
    """Calls `run(graph)`, and raises `PassBroke`, an AssertionError, if that made a fault that `graph` did not have.

    `graph` is a GraphModule, an fx.Graph or an ExportedProgram: whichever the pass takes. The pass may change it in
    place, or return a new one or a PassResult. The graph as the pass left it is returned. A check
    that fails raises a RuntimeError, and one that is cut short warns.
    """
    from fxlens.capturing.partitioners import Partitioners
    from fxlens.capturing.patching import Patcher
    from fxlens.capturing.recording import Recording
    from fxlens.capturing.scopes import Scopes

    __tracebackhide__ = True
    name = getattr(getattr(run, "func", run), "__name__", type(run).__name__)
    (before,) = bundle_of(graph).graphs
    recording, faults = Recording(name, lambda: None), list[Exception]()
    patcher = Patcher(Partitioners(Scopes(recording)).hooks(), faults.append)
    patcher.install()
    try:
        result = run(graph)
    except Exception as error:
        # A partitioner that refuses leaves the graph half rewritten, which would only add false leads.
        if findings := _partition_cycles(recording.graphs) or _new_faults(before, graph):
            raise PassBroke(name, findings) from error
        raise
    finally:
        patcher.remove()
    if faults:
        raise faults[0]
    result = _graph_in(result) or graph
    if findings := _new_faults(before, result):
        raise PassBroke(name, findings)
    return result


def _graph_in(result: Any) -> Any:
    import torch

    if isinstance(result, torch.fx.GraphModule | torch.fx.Graph | torch.export.ExportedProgram):
        return result
    inner = getattr(result, "exported_program", None) or getattr(result, "graph_module", None)
    return None if inner is None else _graph_in(inner)


def _partition_cycles(graphs: list[Graph]) -> list[Finding]:
    return [finding for finding in analyse(Bundle(graphs[-1:])).all_findings() if finding.rule == "partition-cycle"]


def _new_faults(before: Graph, live: Any) -> list[Finding]:
    from planners.tools.diff import Side, compare

    (after,) = bundle_of(live).graphs
    analysis = analyse(after).graphs[0]
    diff = compare(Side(before, analyse(before).graphs[0]), Side(after, analysis))
    faults = [each for each in diff.appeared if each.severity is Severity.ERROR or each.rule == "stale-metadata"]
    for gap in (*diff.gaps, *analysis.not_checked) if not faults else ():
        if gap.kind is Gap.FAILED and gap.pass_name == "dependency":
            raise RuntimeError(f"fxlens could not check this pass. {gap.reason}")
        if gap.kind is not Gap.NO_FACTS:
            warnings.warn(f"fxlens checked this pass only in part. {gap.reason}", stacklevel=3)
    for finding in diff.appeared if not faults else ():
        if finding.rule in ("unsafe-mutation", "mutation-reordered"):
            warnings.warn(f"This pass may have broken the graph. {finding.message}", stacklevel=3)
    return faults


def _lines(finding: Finding) -> Iterator[str]:
    inside = f"In {'/'.join(finding.subgraph)}: " if finding.subgraph else ""
    yield f"{finding.severity.value} [{finding.rule}] {inside}{finding.message}"
    yield from (f"    {line}" for line in finding.evidence)
    yield f"    Fix: {finding.fix}"
