"""Which findings came and went between two revisions, over all their graphs."""

import weakref
from collections import Counter
from dataclasses import dataclass, field

from planners.analysis import GraphAnalysis
from planners.findings import Finding
from viewer.service import worker
from viewer.service.document import Document


@dataclass
class Progress:
    vanished: list[Finding] = field(default_factory=list)
    appeared: list[Finding] = field(default_factory=list)
    unchecked: list[Finding] = field(default_factory=list)
    """Gone because the later revision lacks their graph."""
    lost_passes: set[str] = field(default_factory=set)
    """They ran on the earlier revision only, so a finding may have vanished without being fixed."""

    def add(self, gone: list[Finding], new: list[Finding], earlier: GraphAnalysis, later: GraphAnalysis) -> None:
        if gone:
            self.lost_passes |= _not_run(later) - _not_run(earlier)
        self.vanished += gone
        self.appeared += new


def progress(before: Document, after: Document) -> Progress:
    # An author's document can be a revision of several shares, and must keep none of their graphs alive.
    return after.cached(("progress", weakref.ref(before)), lambda: _compare(before, after))


def _compare(before: Document, after: Document) -> Progress:
    from planners.tools.diff import Side, compare, pair_graphs

    found = Progress()
    pairs = pair_graphs(before.bundle.graphs, after.bundle.graphs)
    for old, new in pairs:
        earlier, later = before.analysis.graphs[old], after.analysis.graphs[new]
        if earlier.findings and later.findings:  # Only then must the nodes be matched.
            sides = Side(before.bundle.graphs[old], earlier), Side(after.bundle.graphs[new], later)
            diff = worker.call(compare, *sides, subject="The comparison")
            found.add(diff.vanished, diff.appeared, earlier, later)
        else:
            found.add(earlier.findings, later.findings, earlier, later)
    for old in sorted(set(range(len(before.bundle.graphs))) - {old for old, _ in pairs}):
        found.unchecked += before.analysis.graphs[old].findings
    for new in sorted(set(range(len(after.bundle.graphs))) - {new for _, new in pairs}):
        found.appeared += after.analysis.graphs[new].findings

    earlier, later = before.analysis.spanning, after.analysis.spanning
    if len(pairs) < len(before.bundle.graphs):
        found.unchecked += _only_in(earlier, later)
        found.appeared += _only_in(later, earlier)
    else:
        found.add(_only_in(earlier, later), _only_in(later, earlier), earlier, later)
    return found


def _not_run(result: GraphAnalysis) -> set[str]:
    return {gap.pass_name for gap in result.not_checked}


def _only_in(one: GraphAnalysis, other: GraphAnalysis) -> list[Finding]:
    """Returns the cross-graph findings of `one` that `other` lacks. They are matched by rule."""
    spare = Counter(finding.rule for finding in other.findings)
    unmatched = []
    for finding in one.findings:
        spare[finding.rule] -= 1
        if spare[finding.rule] < 0:
            unmatched.append(finding)
    return unmatched
