"""The result of a comparison."""

from collections import Counter

from msgspec import Struct

from fxlens.model import Graph
from planners.analysis import GraphAnalysis
from planners.findings import Finding, NotChecked
from planners.memory.runs.difference import PeakDifference

KINDS = (
    "added",
    "removed",
    "rewired",
    "reordered",
    "fused",
    "unfused",
    "op",
    "arguments",
    "shape",
    "dtype",
    "placement",
    "device",
    "stream",
    "partition",
)


class Side(Struct):
    """A graph, and what the passes found in it."""

    graph: Graph
    analysis: GraphAnalysis | None = None


class Change(Struct, gc=False):
    kind: str
    """One of `KINDS`."""
    before: list[str]
    """The top-level nodes that it concerns, in each graph."""
    after: list[str]
    detail: str
    subgraph: tuple[str, ...] = ()
    """The keys of the body that holds them, as the later graph has them."""


class Diff(Struct):
    changes: list[Change] = []
    matched: int = 0
    """How many unfused nodes have a partner."""
    forward: dict[str, str] = {}
    """For each top-level node of the earlier graph, the later node that it is, or was fused into."""
    backward: dict[str, str] = {}
    appeared: list[Finding] = []
    vanished: list[Finding] = []
    notes: list[str] = []
    peak: PeakDifference | None = None
    """For two runs with sizes."""
    gaps: list[NotChecked] = []
    """What the checks for a broken edit left out. Each is also among the notes."""
    by_counts: bool = False
    """The nodes were not matched. A change then stands for all the calls of one op in one module."""

    @property
    def counts(self) -> dict[str, int]:
        counted = Counter(change.kind for change in self.changes)
        return {kind: counted[kind] for kind in KINDS if counted[kind]}

    @property
    def is_empty(self) -> bool:
        return not (
            self.changes or self.appeared or self.vanished or self.notes or (self.peak and not self.peak.is_empty)
        )

    @property
    def summary(self) -> str:
        words = [f"{n:,} {kind if kind.endswith('ed') else f'changed {kind}'}" for kind, n in self.counts.items()]
        if self.by_counts:
            return f"by how often each module ran each op: {', '.join(words) or 'no change'}"
        return ", ".join(words) or ("nodes not compared" if self.notes else "no node changed")
