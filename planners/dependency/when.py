"""The first stage, or the first pass, that has a fault."""

from collections.abc import Sequence

from msgspec import Struct

from fxlens.model import Bundle, Graph
from fxlens.model.stages import Stages, stage_words
from fxlens.model.walks import subgraph_at, with_members
from planners.findings import Finding, Severity

_LOOPS = ("cycle", "self-loop")
SEEN_ONCE = ("mutation-reordered", "unsafe-mutation", "stale-metadata", "partition-cycle")
"""Only the stage that made such a fault shows it, so its absence from the next is no sign of a repair."""


class Onset(Struct):
    """The stage in which a fault first appears. Graphs are known by their position in the bundle."""

    first: int
    finding: Finding
    """The fault as the graph `first` has it."""
    before: int | None
    """The stage before `first`, which does not have it. None if the bundle has no earlier one."""
    text: str


class History:
    """Follows faults through the stages. `findings` lines up with the bundle's graphs."""

    def __init__(self, bundle: Bundle, findings: Sequence[Sequence[Finding]]) -> None:
        self._graphs = bundle.graphs
        self._findings = findings
        self._by_trace: dict[int, dict[tuple[str, str], Finding]] = {}
        self.stages = Stages(bundle)

    def onset(self, position: int, finding: Finding) -> Onset | None:
        """Finds where a fault began, or returns None if the bundle has no earlier stage to compare with."""
        first, before = position, None
        for at in self.stages.earlier(position):
            if (same := self._same_fault(first, finding, at)) is None:
                before = at
                break
            first, finding = at, same
        graph = self._graphs[first]
        if before is None:
            text = f"It is already in {self.stages.words(first)}, the earliest stage in this upload."
            return None if first == position else Onset(first, finding, None, text)
        seen = f"It first appears in {self.stages.words(first)}"
        if graph.after_pass:
            seen = f"{graph.after_pass} introduced it"
        clean = [before]
        if self._graphs[before].after_pass:
            stage = next((at for at in self.stages.earlier(before) if not self._graphs[at].after_pass), None)
            clean += [stage] if stage is not None and not self._same_fault(first, finding, stage) else []
        states = ", and ".join(f"{self.stages.words(at)} {self._state(at, finding)}" for at in clean)
        return Onset(first, finding, before, f"{seen}: {states}.")

    def repaired_in(self, position: int, finding: Finding) -> int | None:
        """Returns the first later stage that is free of a fault, unless a full stage between passes still has it."""
        for at in self.stages.later(position):
            if (same := self._same_fault(position, finding, at)) is None:
                return at
            if not self._graphs[at].after_pass:
                break
            position, finding = at, same
        return None

    def _state(self, position: int, finding: Finding) -> str:
        if finding.rule not in _LOOPS:
            return "does not have this fault"
        looped = any(other.rule in _LOOPS for other in self._findings[position])
        return "does not have this loop" if looped else "is acyclic"

    def _same_fault(self, position: int, finding: Finding, other: int) -> Finding | None:
        if other not in self._by_trace:
            self._by_trace[other] = {
                trace: known for known in self._findings[other] for trace in _traces(self._graphs[other], known)
            }
        known = self._by_trace[other]
        return next((known[trace] for trace in _traces(self._graphs[position], finding) if trace in known), None)


def add_history(bundle: Bundle, findings: Sequence[Sequence[Finding]]) -> None:
    """Adds to each finding's evidence when it began.

    PyTorch's own passes leave a graph unsorted or with a stale edge for a later pass to tidy, so a fault that
    exists only between two passes is no error.
    """
    history = History(bundle, findings)
    for position, found in enumerate(findings):
        for finding in found:
            if onset := history.onset(position, finding):
                finding.evidence = [*finding.evidence, onset.text]
            passing = bundle.graphs[position].after_pass and finding.rule not in SEEN_ONCE
            if passing and (end := history.repaired_in(position, finding)) is not None:
                finding.severity = Severity.INFO
                finding.evidence = [
                    *finding.evidence,
                    f"It is gone later: {stage_words(bundle.graphs[end])} does not have it.",
                ]


def _traces(graph: Graph, finding: Finding) -> list[tuple[str, str]]:
    """Returns the keys that identify a fault in a neighbouring stage: its rule with a node, a member or an origin."""
    body = subgraph_at(graph, finding.subgraph)
    # A fusion can turn a cycle into a self-loop, and a later round can grow either.
    rule = "loop" if finding.rule in _LOOPS and graph.kind == "scheduler" else finding.rule
    nodes = [body.index.node(name) for name in finding.nodes if name in body.index.position]
    parts = [part for node in nodes for part in with_members(node)]
    names = [name for part in parts for name in (part.name, *part.origins)]
    if finding.rule not in (*_LOOPS, "use-before-def", "dangling-input"):
        # A graph with any other fault can be traced anew, which renames its nodes.
        names += [str(part.source) for part in parts if part.source]
    return [(rule, "/".join([*finding.subgraph, name])) for name in names or [""]]
