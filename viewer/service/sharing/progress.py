"""What a revision fixed, what it brought, and how its peak changed, over all its graphs and runs.

A finding has gone away only if the later revision was read whole and the same check ran there without finding it.
"""

import re
import weakref
from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from fxlens.errors import FxlensError
from fxlens.model import Graph
from fxlens.model.graph import STAGES
from fxlens.model.sizes import format_bytes
from fxlens.model.stages import Stages, final_stages, stage_words
from fxlens.wording import counted, listed
from planners.analysis import GraphAnalysis, all_rules
from planners.completeness import omissions
from planners.findings import Finding
from planners.memory.runs.profile import leading_runs
from planners.plugins import PASS_NAME as PLUGINS_PASS
from planners.unexplained_crash import PASS_NAME as CRASH_PASS
from viewer.service import worker
from viewer.service.document import Document
from viewer.service.opening import open_bundle
from viewer.text.graph_titles import graph_titles
from viewer.text.phrases import signed_bytes

_PASS_NAMES = {"ranks": "sharding", "unexplained_crash": CRASH_PASS}
"""The name of a rule's pass, where it is not that of the rule's package."""


class Unchecked(NamedTuple):
    finding: Finding
    reason: str


class PeakChange(NamedTuple):
    subject: str
    """What both figures cover."""
    before: int
    after: int | None
    """None if the later revision has no such figure."""
    doubt: str | None = None
    """Why the two cannot be subtracted."""

    def __str__(self) -> str:
        if self.after is None:
            return f"Peak of {self.subject}: {format_bytes(self.before)} → not known"
        growth = self.after - self.before
        if not (growth or self.doubt):
            return f"Peak of {self.subject}: {format_bytes(self.after)}, unchanged"
        remark = self.doubt or signed_bytes(growth)
        return f"Peak of {self.subject}: {format_bytes(self.before)} → {format_bytes(self.after)} ({remark})"


@dataclass
class Progress:
    """Each fault is listed once, however many stages of its compile show it."""

    vanished: list[Finding] = field(default_factory=list)
    appeared: list[Finding] = field(default_factory=list)
    remaining: list[Finding] = field(default_factory=list)
    unchecked: list[Unchecked] = field(default_factory=list)
    """The later revision does not show them, and could not have."""
    redeclared: list[Finding] = field(default_factory=list)
    """The later revision still has them under the earlier one's shapes and declarations."""
    peaks: list[PeakChange] = field(default_factory=list)
    """The peaks of runs come before those of graphs, each from the highest down."""

    def groups(self) -> list[tuple[str, list[str]]]:
        """Returns a heading and a line for each finding, for the groups that have any."""
        texts = {
            "went away": list(map(_line, self.vanished)),
            "went away only with the new settings": list(map(_line, self.redeclared)),
            "no longer checked": [f"{_line(finding)} {reason}" for finding, reason in self.unchecked],
            "appeared": list(map(_line, self.appeared)),
            "still there": list(map(_line, self.remaining)),
        }
        return [(f"{counted(len(lines), 'finding')} {words}", lines) for words, lines in texts.items() if lines]

    def summary(self) -> list[str]:
        counts = ", ".join(heading for heading, _ in self.groups())
        return [counts or "No findings in what was checked, before or after", *map(str, self.peaks[:1])]


class _Placed(NamedTuple):
    finding: Finding
    graph: int | None
    """None for a finding that spans graphs."""


def progress(before: Document, after: Document) -> Progress:
    # An author's document can be a revision of several shares, and must keep none of their graphs alive.
    return after.cached(("progress", weakref.ref(before)), lambda: _progress(before, after))


def _progress(before: Document, after: Document) -> Progress:
    comparison = _Comparison(before, after)
    found = Progress(appeared=comparison.appeared(), peaks=[*_run_peaks(before, after), *comparison.graph_peaks()])
    same_settings = _with_earlier_settings(before, after) if comparison.missing else None
    for fault in _faults(before):
        finding = fault[-1].finding
        if not all(map(comparison.lacks, fault)):
            found.remaining.append(finding)
        elif reason := comparison.why_unchecked(fault):
            found.unchecked.append(Unchecked(finding, reason))
        elif same_settings and not all(map(same_settings.lacks, fault)):
            found.redeclared.append(finding)
        else:
            found.vanished.append(finding)
    return found


def _with_earlier_settings(before: Document, after: Document) -> "_Comparison | None":
    try:
        if before.settings != after.settings:
            return _Comparison(before, open_bundle(after.original, before.settings))
    except FxlensError:
        pass  # They do not fit, so the graphs themselves have changed.
    return None


class _Comparison:
    def __init__(self, before: Document, after: Document) -> None:
        from planners.tools.diff import pair_graphs

        self.before, self.after = before, after
        self.partner = dict(pair_graphs(before.bundle.graphs, after.bundle.graphs))
        self.missing: set[int] = set()
        self.new: set[int] = set()
        """These two hold the `id` of each finding that only the earlier, or only the later, revision has."""
        self._omissions = omissions(after.bundle, after.analysis)
        self._stages = Stages(before.bundle)
        for old, part in enumerate(before.analysis.graphs):
            if old in self.partner:
                self._match_graphs(old, self.partner[old])
            else:
                self.missing.update(map(id, part.findings))
        for new in set(range(len(after.bundle.graphs))) - set(self.partner.values()):
            self.new.update(map(id, after.analysis.graphs[new].findings))
        self._match(before.analysis.spanning.findings, after.analysis.spanning.findings)

    def lacks(self, placed: _Placed) -> bool:
        return id(placed.finding) in self.missing

    def appeared(self) -> list[Finding]:
        return [fault[-1].finding for fault in _faults(self.after) if all(id(one.finding) in self.new for one in fault)]

    def _match_graphs(self, old: int, new: int) -> None:
        from planners.tools.diff import Side, compare

        earlier, later = self.before.analysis.graphs[old], self.after.analysis.graphs[new]
        was, now = ([finding for finding in part.findings if finding.nodes] for part in (earlier, later))
        if was and now:  # Only then must the nodes be matched.
            sides = Side(self.before.bundle.graphs[old], earlier), Side(self.after.bundle.graphs[new], later)
            diff = worker.call(compare, *sides, subject="The comparison")
            gone, came = set(map(_exactly, diff.vanished)), set(map(_exactly, diff.appeared))
            was, now = [one for one in was if _exactly(one) in gone], [one for one in now if _exactly(one) in came]
        # What is left has no node in common. It may still be the same fault in a graph whose nodes did not match.
        self._match(was, now, [_exactly])
        was, now = ([finding for finding in part.findings if not finding.nodes] for part in (earlier, later))
        self._match(was, now)

    def _match(
        self, was: list[Finding], now: list[Finding], keys: list[Callable[[Finding], Hashable]] | None = None
    ) -> None:
        for key in keys or [_exactly, _loosely]:
            free = defaultdict(list)
            for finding in now:
                free[key(finding)].append(finding)
            was = [finding for finding in was if not (free[key(finding)] and free[key(finding)].pop())]
            now = [finding for alike in free.values() for finding in alike]
        self.missing.update(map(id, was))
        self.new.update(map(id, now))

    def why_unchecked(self, fault: list[_Placed]) -> str | None:
        if self._omissions:
            return f"This revision is incomplete: {self._omissions[0].reason}"
        for finding, at in fault:
            if at is not None and at not in self.partner and self._is_judged_later(at, fault):
                continue
            # A capture keeps the graph after a pass only if that pass did something wrong.
            stages = [old for old in finding.graphs if not self.before.bundle.graphs[old].after_pass]
            for old in (stages or finding.graphs) if at is None else [at]:
                if reason := self._why_not_comparable(old, _pass_of(finding)):
                    return reason
            if at is None and (reason := self._why_not_spanning(_pass_of(finding))):
                return reason
        if fault[0].finding.rule not in self._rules_without_lost_graphs:
            return "This revision lacks graphs that its rule needs, such as an earlier stage."
        return None

    @cached_property
    def _rules_without_lost_graphs(self) -> set[str]:
        """The rules that the earlier revision would still break, if it had only the graphs that the later one has."""
        control, graphs = self.before, self.before.bundle.graphs
        kept = [graph for at, graph in enumerate(graphs) if at in self.partner or graph.after_pass]
        if 0 < len(kept) < len(graphs):
            control = open_bundle(replace(self.before.bundle, graphs=kept))
        return {finding.rule for finding in control.analysis.all_findings()}

    def _is_judged_later(self, old: int, fault: list[_Placed]) -> bool:
        """Whether a later stage had the same fault and is still there. A fix may remove the pass that made it."""
        later = set(self._stages.later(old))
        return any(at in later and at in self.partner for _, at in fault)

    def _why_not_comparable(self, old: int, pass_name: str | None) -> str | None:
        graph = self.before.bundle.graphs[old]
        if (new := self.partner.get(old)) is None or not _reaches(self.after.bundle.graphs[new], graph):
            rank = "" if graph.rank is None else f" of rank {graph.rank}"
            return f"This revision lacks {'the run' if graph.run else stage_words(graph)}{rank}."
        # That pass runs only where there was a crash, and a revision with one is not complete.
        if pass_name not in (*self.after.analysis.passes, CRASH_PASS):
            return "Its rule did not run on this revision."
        return _new_gap(self.before.analysis.graphs[old], self.after.analysis.graphs[new], pass_name)

    def _why_not_spanning(self, pass_name: str | None) -> str | None:
        ranks = [{graph.rank for graph in side.bundle.graphs} - {None} for side in (self.before, self.after)]
        if lost := sorted(map(str, ranks[0] - ranks[1])):
            return f"This revision lacks rank {listed(lost)}."
        return _new_gap(self.before.analysis.spanning, self.after.analysis.spanning, pass_name)

    def graph_peaks(self) -> list[PeakChange]:
        titles, changes = graph_titles(self.before.bundle), []
        for old in final_stages(self.before.bundle):
            if was := self.before.analysis.graphs[old].memory:
                now = self.after.analysis.graphs[self.partner[old]].memory if old in self.partner else None
                doubt = None
                if now and (was.unknown_sizes or now.unknown_sizes):
                    doubt = "not all sizes are known"
                elif now and not (was.can_run and now.can_run):
                    doubt = "one of the two graphs cannot run"
                elif now and was.basis != now.basis:
                    doubt = "the two were worked out differently"
                subject = f"one call of {titles[old] if len(titles) > 1 else 'the graph'}"
                changes.append(PeakChange(subject, was.peak_bytes, now.peak_bytes if now else None, doubt))
        return sorted(changes, key=lambda change: (change.after is None, -max(change.before, change.after or 0)))


def _run_peaks(before: Document, after: Document) -> list[PeakChange]:
    was, now = ([part.run_memory for part in side.analysis.graphs] for side in (before, after))
    earlier, later = leading_runs(before.bundle.graphs, was), leading_runs(after.bundle.graphs, now)
    if len(earlier) == len(later) == 1:
        later = dict(zip(earlier, later.values(), strict=True))
    peaks = []
    for rank, at in earlier.items():
        old, new = was[at], now[later[rank]] if rank in later else None
        assert old
        doubt = None
        if new and old.method != new.method:
            doubt = "the two were measured differently"
        elif new and old.covers != new.covers:
            doubt = f"over {old.covers}, and then over {new.covers}"
        elif new:
            doubt = new.caveat or old.caveat
        subject = "the run" if rank is None else f"the run of rank {rank}"
        peaks.append(
            PeakChange(subject, old.accelerator_peak.bytes, new.accelerator_peak.bytes if new else None, doubt)
        )
    return sorted(peaks, key=lambda change: -max(change.before, change.after or 0))


def _faults(document: Document) -> list[list[_Placed]]:
    """Groups the findings that are one fault, seen in several stages of a compile."""
    faults = defaultdict(list)
    for at, (graph, part) in enumerate(zip(document.bundle.graphs, document.analysis.graphs, strict=True)):
        seen: dict[Hashable, int] = defaultdict(int)
        for finding in part.findings:
            owner = (graph.compile, graph.phase) if graph.stage or graph.after_pass else at
            key = (owner, finding.rule, finding.subgraph, frozenset(finding.nodes))
            seen[key] += 1
            faults[key, seen[key]].append(_Placed(finding, at))
    return [*faults.values(), *([_Placed(finding, None)] for finding in document.analysis.spanning.findings)]


def _reaches(later: Graph, earlier: Graph) -> bool:
    """Whether `later` can show what `earlier` did. The graph before fusion says nothing about a fault of fusion."""
    if later.kind != earlier.kind or (later.run and later.run.source) != (earlier.run and earlier.run.source):
        return False
    if {later.phase, earlier.phase} == {"forward", "backward"} or len({later.rank, earlier.rank} - {None}) > 1:
        return False
    if later.stage in STAGES and earlier.stage in STAGES:
        return STAGES.index(later.stage) >= STAGES.index(earlier.stage)
    return True


def _new_gap(earlier: GraphAnalysis, later: GraphAnalysis, pass_name: str | None) -> str | None:
    if pass_name in later.skipped and pass_name not in earlier.skipped:
        return f"The {pass_name} pass does not apply to this revision."
    # A gap that was already there did not keep the pass from finding it.
    known = {(gap.subject, _without_numbers(gap.reason)) for gap in earlier.not_checked if gap.pass_name == pass_name}
    for gap in later.not_checked:
        if gap.pass_name == pass_name and (gap.subject, _without_numbers(gap.reason)) not in known:
            return f"The {pass_name} pass did not check this revision: {gap.reason}"
    return None


def _pass_of(finding: Finding) -> str | None:
    if (rule := all_rules().get(finding.rule)) is None:
        return None
    package = rule.module.split(".")[1] if rule.is_built_in else PLUGINS_PASS
    return _PASS_NAMES.get(package, package)


def _exactly(finding: Finding) -> Hashable:
    return finding.rule, finding.subgraph, tuple(finding.nodes), tuple(finding.ranks), finding.message


def _loosely(finding: Finding) -> Hashable:
    """The same rule fired in the same way, although nodes and lines may have been renumbered."""
    return finding.rule, tuple(finding.ranks), finding.cause or _without_numbers(finding.message)


def _without_numbers(text: str) -> str:
    return re.sub(r"_?\d+", "", text)


def _line(finding: Finding) -> str:
    return f"{finding.rule}: {finding.message}"
