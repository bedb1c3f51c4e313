"""Asks the pass that made a finding whether a cut graph still has it."""

from fxlens.model import Bundle, Graph
from planners.analysis import Pass, passes, run_pass
from planners.findings import Finding, Severity


class Oracle:
    """Says whether some graphs have the wanted finding, for the same reason, and no error that the original lacks."""

    def __init__(self, finder: Pass, holder: int, wanted: Finding) -> None:
        self._finder = finder
        self._holder = holder
        self._wanted = wanted
        self._old_errors: set[tuple[str, str]] = set()

    @classmethod
    def of(cls, graphs: list[Graph], holder: int, wanted: Finding) -> "Oracle | None":
        for finder in passes():
            oracle = cls(finder, holder, wanted)
            findings = oracle._run(graphs)
            if same := oracle._named(findings, wanted.nodes):
                oracle._wanted = same
                oracle._old_errors = {(found.rule, node) for _, found in findings for node in found.nodes}
                return oracle
        return None

    def find(self, graphs: list[Graph]) -> Finding | None:
        findings = self._run(graphs)
        errors = [found for _, found in findings if found.severity is Severity.ERROR and found.nodes]
        if any((found.rule, found.nodes[0]) not in self._old_errors for found in errors):
            return None
        return next((found for at, found in findings if at == self._holder and self._is_wanted(found)), None)

    def find_renamed(self, graphs: list[Graph], names: list[str]) -> Finding | None:
        return self._named(self._run(graphs), names)

    def _named(self, findings: list[tuple[int, Finding]], names: list[str]) -> Finding | None:
        wanted = (self._holder, self._wanted.rule, set(names))
        return next((found for at, found in findings if (at, found.rule, set(found.nodes)) == wanted), None)

    def _is_wanted(self, found: Finding) -> bool:
        wanted = self._wanted
        if (found.rule, found.subgraph) != (wanted.rule, wanted.subgraph):
            return False
        if wanted.rule in ("cycle", "partition-cycle"):
            return set(found.nodes) <= set(wanted.nodes)
        return (found.nodes, found.severity, found.cause) == (wanted.nodes, wanted.severity, wanted.cause)

    def _run(self, graphs: list[Graph]) -> list[tuple[int, Finding]]:
        outcome = run_pass(self._finder, Bundle(graphs))
        own = [(at, found) for at, result in enumerate(outcome.graphs) for found in result.findings]
        return own + [(found.graphs[0] if found.graphs else 0, found) for found in outcome.spanning.findings]
