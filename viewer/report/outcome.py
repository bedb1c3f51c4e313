"""What a report shows: an analysis, less the findings that the user left out, and grouped across graphs."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from msgspec.structs import replace

from fxlens.model import Graph
from fxlens.model.sizes import format_bytes
from fxlens.model.stages import final_stages
from fxlens.wording import counted, listed
from planners.analysis import Analysis
from planners.completeness import Omission, omissions, other_notes, shortfall
from planners.findings import Finding, Gap, Severity
from planners.memory.budget import Budget, judge
from planners.ranks import ranks_compared
from viewer.report.baseline import Known
from viewer.service.document import Document
from viewer.text.graph_titles import tally
from viewer.text.phrases import graph_labels, memory_summary
from viewer.text.recompiles import explain_breaks, explain_recompiles, explanation_lines
from viewer.text.runs import communication_lines, run_details, run_headline, swap_lines

if TYPE_CHECKING:
    from viewer.text.plans import Advice

ENTRIES_PER_RULE = 10
LINES_PER_LIST = 12
"""Text and Markdown show only this many without `--all`."""


@dataclass
class Entry:
    """A finding, and every graph that has the very same one."""

    finding: Finding
    graphs: list[int]


@dataclass
class Outcome:
    document: Document
    analysis: Analysis
    """The document's, less the findings that are ignored or known."""
    ignored: int = 0
    known: int = 0
    """Findings that the baseline records."""
    stale: int = 0
    """Baseline entries that no finding matched."""
    budget: Budget | None = None
    strict: bool = False
    """A result that is not complete fails."""

    @classmethod
    def of(
        cls,
        document: Document,
        wanted: Callable[[str], bool] = lambda rule: True,
        baseline: Counter[Known] | None = None,
        budget: int | None = None,
        strict: bool = False,
    ) -> "Outcome":
        outcome = cls(document, document.analysis, strict=strict)
        unmatched = Counter(baseline)

        def kept(position: int, finding: Finding) -> bool:
            if not wanted(finding.rule):
                outcome.ignored += 1
            elif unmatched[known := outcome.as_known(position, finding)] > 0:
                unmatched[known] -= 1
                outcome.known += 1
            else:
                return True
            return False

        parts = [*enumerate(document.analysis.graphs), (0, document.analysis.spanning)]
        *graphs, spanning = (replace(part, findings=[f for f in part.findings if kept(at, f)]) for at, part in parts)
        outcome.analysis = replace(document.analysis, graphs=graphs, spanning=spanning)
        outcome.stale = sum(times for known, times in unmatched.items() if wanted(known.rule))
        if budget is not None:
            runs = [part.run_memory for part in graphs]
            outcome.budget = judge(document.bundle, [part.memory for part in graphs], budget, runs)
        return outcome

    @property
    def graphs(self) -> list[Graph]:
        return self.document.bundle.graphs

    @cached_property
    def labels(self) -> list[str]:
        return graph_labels(self.document.bundle)

    @cached_property
    def omissions(self) -> list[Omission]:
        return omissions(self.document.bundle, self.analysis)

    @property
    def complete(self) -> bool:
        """Whether all that could hide a fault was read and compared. `incomplete()` says what was not."""
        return not self.omissions

    @property
    def pass_failed(self) -> bool:
        """Whether a pass, a rule or a plug-in did not run to its end, for which the command exits with 2."""
        return any(omission.kind is Gap.FAILED for omission in self.omissions)

    @property
    def failed(self) -> bool:
        """Whether the command would exit with another status than 0."""
        if self.pass_failed or (self.strict and not self.complete):
            return True
        errors = any(finding.severity is Severity.ERROR for finding in self.analysis.all_findings())
        return errors or (self.budget is not None and self.budget.status != "within")

    def as_known(self, position: int, finding: Finding) -> Known:
        return Known.of(self.graphs[finding.graphs[0] if finding.graphs else position], finding)

    def placed_findings(self) -> Iterator[tuple[int, Finding]]:
        """Yields each finding with the position of the graph that holds its nodes."""
        for at, part in [*enumerate(self.analysis.graphs), (0, self.analysis.spanning)]:
            for finding in part.findings:
                yield finding.graphs[0] if finding.graphs else at, finding

    @cached_property
    def entries(self) -> list[Entry]:
        """Returns the distinct findings, the worst first."""
        alike: dict[tuple[object, ...], Entry] = {}
        for at, finding in self.placed_findings():
            places = (tuple(finding.nodes), tuple(finding.graphs), tuple(finding.ranks), tuple(finding.sources))
            key = (finding.rule, finding.subgraph, finding.message, *places)
            alike.setdefault(key, Entry(finding, [])).graphs += finding.graphs or [at]
        return sorted(alike.values(), key=lambda entry: entry.finding.severity.order)

    def leading_entries(self, per_rule: int | None) -> tuple[list[Entry], Counter[str]]:
        """Returns the first entries of each rule, and how many more each rule has."""
        seen: Counter[str] = Counter()
        shown = []
        for entry in self.entries:
            seen[entry.finding.rule] += 1
            if per_rule is None or seen[entry.finding.rule] <= per_rule:
                shown.append(entry)
        return shown, seen - Counter(entry.finding.rule for entry in shown)

    def where(self, positions: list[int]) -> str:
        distinct = list(dict.fromkeys(positions))
        if len(distinct) == len(self.graphs) > 2:
            return f"all {len(distinct):,} graphs"
        return listed([self.labels[at] for at in distinct], 3)

    def checked(self) -> str:
        """Names the passes that ran in full on some graph, such as `memory (3 of 5 graphs)`."""
        names = []
        failed = {gap.pass_name for gap in self.analysis.spanning.not_checked if gap.kind is Gap.FAILED}
        for name in self.document.analysis.passes:
            parts = [part for part in self.analysis.graphs if name not in part.skipped]
            ran = sum(all(gap.pass_name != name for gap in part.not_checked) for part in parts)
            if ran and name not in failed:
                names.append(name if ran == len(parts) else f"{name} ({ran} of {len(parts)} graphs)")
        return ", ".join(names) or "nothing in full"

    def incomplete(self) -> list[str]:
        """Says in a line each what was not read or compared."""
        return [
            (f"{each.pass_name}: " if each.pass_name else "")
            + each.reason
            + (self._within(list(each.graphs)) if each.graphs else "")
            for each in self.omissions
        ]

    def not_checked(self) -> list[str]:
        """Says what the passes had no facts for. Unlike `incomplete()`, that is usual for a whole file."""
        gaps: dict[tuple[str, str], list[int]] = defaultdict(list)
        for at, part in enumerate(self.analysis.graphs):
            for gap in (gap for gap in part.not_checked if not gap.hides_fault):
                gaps[gap.pass_name, gap.reason].append(at)
        lines = [f"{name}{self._within(positions)}: {reason}" for (name, reason), positions in gaps.items()]
        spanning = (gap for gap in self.analysis.spanning.not_checked if not gap.hides_fault)
        return lines + [f"{gap.pass_name}, across graphs: {gap.reason}" for gap in spanning]

    def notes(self) -> list[str]:
        places: dict[str, list[int]] = defaultdict(list)
        for at, (graph, part) in enumerate(zip(self.graphs, self.analysis.graphs, strict=True)):
            for note in (*graph.notes, *(part.memory.notes if part.memory else ())):
                places[note].append(at)
        of_graphs = (f"{note}{self._within(places[note])}" for note in other_notes(places, self.omissions))
        return [*other_notes(self.document.bundle.notes, self.omissions), *of_graphs]

    def _within(self, positions: list[int]) -> str:
        return "" if len(set(positions)) == len(self.graphs) else f" [{self.where(positions)}]"

    def memory_graphs(self, limit: int | None) -> tuple[list[int], int]:
        """Returns the graphs whose memory is worth showing, and how many more have a profile.

        Past `limit`, those are the final stages with the highest peaks.
        """
        peaks = {at: part.memory.peak_bytes for at, part in enumerate(self.analysis.graphs) if part.memory}
        if limit is None or len(peaks) <= limit:
            return list(peaks), 0
        final = [at for at in final_stages(self.document.bundle) if at in peaks] or list(peaks)
        shown = sorted(sorted(final, key=lambda at: -peaks[at])[:limit])
        return shown, len(peaks) - len(shown)

    def run_lines(self, limit: int | None) -> tuple[list[str], int]:
        """Describes each run's memory, the fullest first, and says how many lines `limit` has cut."""
        runs = [(at, memory) for at, part in enumerate(self.analysis.graphs) if (memory := part.run_memory)]
        lines: list[str] = []
        for at, memory in sorted(runs, key=lambda run: -run[1].peak.bytes):
            details = run_details(self.graphs[at], memory) if limit is None or not lines else []
            label = f"{self.labels[at]}: " if len(self.graphs) > 1 else ""
            lines += [label + run_headline(self.graphs[at], memory), *details]
        return lines[:limit], len(lines) - len(lines[:limit])

    def communication(self, limit: int | None) -> tuple[list[str], int]:
        """Describes what the recorded runs communicated. Ranks that did the same share their lines."""
        alike: dict[tuple[str, ...], list[int]] = defaultdict(list)
        for at, (graph, part) in enumerate(zip(self.graphs, self.analysis.graphs, strict=True)):
            if graph.run and graph.run.source in ("steps", "profiler_trace"):
                alike[tuple(communication_lines(graph, part.run_memory))].append(at)
        lines = [
            line + (self._within(positions) if not number else "")
            for own, positions in alike.items()
            for number, line in enumerate(own)
        ]
        return lines[:limit], len(lines) - len(lines[:limit])

    def size(self) -> str:
        nodes = counted(sum(len(graph.nodes) for graph in self.graphs), "node")
        if len(self.graphs) == 1:
            return f"{self.labels[0]}, {nodes}"
        kinds = {"graph": self.document.bundle.compiled_graphs, "run": self.document.bundle.runs}
        return ", ".join([*(counted(len(graphs), kind) for kind, graphs in kinds.items() if graphs), nodes])

    def summary(self) -> str:
        status = self.budget.status if self.budget else None
        nothing = "No new findings" if self.known else "No findings"
        findings = [entry.finding for entry in self.entries]
        remarks = sum(finding.severity is Severity.INFO for finding in findings)
        sentences = [
            tally(findings) or ("No errors or warnings" if remarks else f"{nothing} in what was checked"),
            self.omissions and f"Incomplete: {shortfall(self.omissions)}",
            remarks and counted(remarks, "remark"),
            status == "over" and "Over the memory budget",
            status == "unknown" and "The memory budget could not be confirmed",
            self.known and f"{self.known:,} in the baseline",
            self.stale and f"{self.stale:,} of the baseline no longer found",
            self.ignored and f"{self.ignored:,} ignored",
        ]
        return " ".join(f"{sentence}." for sentence in sentences if sentence)

    def sections(self, limit: int | None) -> list[tuple[str, list[str], int]]:
        """Returns the lists that follow the findings, each as a title, its lines and the number cut by `limit`."""
        positions, unlisted = self.memory_graphs(limit)
        memory = [
            (f"{self.labels[at]}: " if len(self.graphs) > 1 else "") + memory_summary(self.graphs[at], profile)
            for at in positions
            if (profile := self.analysis.graphs[at].memory)
        ]
        run_lines = self.run_lines(limit)
        swaps = [line for graph in self.graphs for line in swap_lines(graph)]
        sections = [
            ("Memory of the run", *run_lines),
            ("Made up or swapped in the fake run", list(dict.fromkeys(swaps)), 0),
            ("Memory of single graphs" if run_lines[0] else "Memory", memory, unlisted),
            *self.sections_after_memory(limit),
            ("Incomplete", self.incomplete(), 0),
        ]
        return [(title, lines, unlisted) for title, lines, unlisted in sections if lines]

    def sections_after_memory(self, limit: int | None) -> list[tuple[str, list[str], int]]:
        """Returns the sections that the HTML report also gives as text. Some may be empty."""
        spanning = self.analysis.spanning
        compared = ranks_compared(spanning.details)
        if any(compared in each.evidence for each in spanning.findings):
            compared = None
        return [
            (*self.budget_section(), 0),
            ("What to change", self.advice.lines if self.advice else [], 0),
            ("Communication of the run", *self.communication(limit)),
            ("Ranks", [compared] if compared else [], 0),
            ("Recompiles", explanation_lines(explain_recompiles(self.document.bundle)), 0),
            ("Graph breaks", explanation_lines(explain_breaks(self.document.bundle)), 0),
            ("Notes", self.notes(), 0),
            ("Not checked", self.not_checked(), 0),
        ]

    def budget_section(self) -> tuple[str, list[str]]:
        """Returns a title, and the graphs that fail the budget or else the one that comes closest to it."""
        if self.budget is None:
            return "", []
        verdicts = self.budget.placed()
        failing = [(at, verdict) for at, verdict in verdicts if verdict.status != "within"]
        shown = failing or sorted(verdicts, key=lambda placed: -(placed[1].needed_bytes or 0))[:1]
        # The message of the only run already starts with "the run".
        places = ["" if label == "run" else f"{label}: " for label in self.labels]
        lines = [f"{verdict.word}: {places[at]}{verdict.message}" for at, verdict in shown]
        return f"Budget of {format_bytes(self.budget.bytes)}", lines

    @cached_property
    def advice(self) -> "Advice | None":
        """The best few changes for the run that is furthest over the budget."""
        over = {at: one for at, one in (self.budget.runs if self.budget else {}).items() if one.status == "over"}
        if self.budget is None or not over:
            return None
        from viewer.text.plans import advice_for  # It needs numpy, which most checks do not.

        at = max(over, key=lambda at: over[at].needed_bytes or 0)
        return advice_for(self.graphs[at], self.analysis.graphs[at].run_memory, self.budget.bytes)
