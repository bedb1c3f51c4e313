"""Holds what fxlens makes of each file against the live graph, the other formats and the allocator."""

import importlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import fxlens
from benchmarks.sweep import reading, truth
from benchmarks.sweep.agreement import Reading, disagreements
from benchmarks.sweep.cases import Case
from benchmarks.sweep.forks import Crash, in_forks
from benchmarks.sweep.truth import Fault, LiveGraph, Truth
from fxlens.model import Bundle, Graph
from fxlens.model.calls import called_graph
from fxlens.model.notes import NoteKind
from fxlens.model.sizes import evaluate
from fxlens.settings import Settings, apply_settings
from planners.analysis import Analysis, analyse
from planners.findings import Finding, Severity
from planners.memory.runs.profile import run_memory

# A lossy format always has its note, and crashes are planted on purpose.
_ALARMING_NOTES = {kind for kind in NoteKind if kind.can_hide_fault} - {NoteKind.LOSSY_FORMAT, NoteKind.CRASH}
STEP_PEAK = "step peak"
_STEP_TOLERANCE = 0.03


class Failure(NamedTuple):
    check: str
    format: str
    graph: str
    detail: str


@dataclass
class Outcome:
    case: Case
    live: Truth = field(default_factory=Truth)
    tried: Counter[tuple[str, str]] = field(default_factory=Counter)
    """By check and format."""
    failures: list[Failure] = field(default_factory=list)
    warnings: Counter[str] = field(default_factory=Counter)
    """On the healthy graphs of the capture, by rule."""
    step_peak: int | None = None

    def judge(self, check: str, format: str, graph: str, complaint: str | None) -> None:
        self.tried[check, format] += 1
        if complaint:
            self.failures.append(Failure(check, format, graph, complaint))


def check_all(cases: list[Case], cache: Path, jobs: int) -> list[Outcome]:
    importlib.import_module(
        "planners.facts.placements.dtensor"
    )  # With it comes torch, which each fork would import anew.
    results = dict(in_forks("check", lambda case: _check(case, cache / case.name), cases, jobs))
    return [
        _unfinished(case, f"the check crashed: {result.reason}")
        if isinstance(result := results[case], Crash)
        else result
        for case in cases
    ]


def _unfinished(case: Case, why: str) -> Outcome:
    outcome = Outcome(case)
    outcome.judge("opens", "capture", "", why)
    return outcome


def _check(case: Case, folder: Path) -> Outcome:
    if (crash := folder / truth.CRASH_FILE).exists():
        return _unfinished(case, f"the compile crashed: {crash.read_text()}")
    if not (folder / truth.FILE).exists():
        return _unfinished(case, "the case was not compiled")
    outcome = Outcome(case, Truth.load(folder))
    if case.is_steps or case.is_mutating:
        _check_capture(fxlens.load(folder / truth.CAPTURE_FILE), outcome)
        return outcome
    readings: dict[str, list[Reading]] = defaultdict(list)
    for upload in reading.uploads(outcome.live, folder):
        for each in _read(upload, outcome):
            readings[each.live.title].append(each)
    for title, of_one_graph in readings.items():
        for name, format, complaint in disagreements(of_one_graph):
            outcome.judge(name, format, title, complaint)
    for fault in outcome.live.faults:
        healthy = {each.format: each.analysis.findings for each in readings[fault.graph]}
        for format, file in fault.files.items():
            complaint = _missed(fault, folder / file, case, healthy.get(format, healthy.get("capture", [])))
            outcome.judge("faults", format, f"{fault.graph}, {fault.rule}", complaint)
    return outcome


def _check_capture(bundle: Bundle, outcome: Outcome) -> None:
    analysis = analyse(bundle)
    format = "recorded steps" if outcome.case.is_steps else "capture"
    _judge_whole(bundle, analysis, format, "", outcome)
    if (wanted := outcome.live.allocator_peak) is not None:
        [run] = bundle.runs
        memory = run_memory(run)
        assert memory is not None
        outcome.step_peak = found = memory.peak.bytes
        is_off = abs(found / wanted - 1) > _STEP_TOLERANCE
        complaint = f"{found:,}, but the allocator's is {wanted:,}" if is_off else memory.caveat
        outcome.judge(STEP_PEAK, format, "", complaint)
        if "eager" not in outcome.case.words:
            outcome.judge("nodes", format, "", _unopened_call(bundle, run))


def _unopened_call(bundle: Bundle, run: Graph) -> str | None:
    calls = [node for node in run.nodes if node.execution and node.execution.compiled]
    lost = (f"{node.name} leads to no graph" for node in calls if called_graph(bundle.graphs, run, node) is None)
    return next(lost, None) if calls else "no call of a compiled graph was recorded"


def _judge_whole(bundle: Bundle, analysis: Analysis, format: str, title: str, outcome: Outcome) -> None:
    """A tensor-parallel graph may earn a warning about its traffic. A recorded step has earned none."""
    warnings = [each for each in analysis.all_findings() if each.severity is Severity.WARNING]
    unearned = (f"{each.rule}: {each.message}" for each in warnings if outcome.case.is_steps or "stale" in each.rule)
    outcome.judge("opens", format, title, _alarming_note(bundle))
    outcome.judge("healthy", format, title, _false_alarm(analysis, outcome.live) or next(unearned, None))
    if format == "capture":
        outcome.warnings.update(each.rule for each in warnings)
        gaps = (gap for each in analysis.graphs for gap in each.not_checked if gap.pass_name == "dependency")
        outcome.judge("traced", format, title, next((gap.reason for gap in gaps), None))


def _read(upload: reading.Upload, outcome: Outcome) -> Iterator[Reading]:
    title = "" if upload.is_whole_run else upload.holds[0].title
    try:
        bundle = reading.opened(upload, outcome.case)
    except fxlens.Unreadable as error:
        outcome.judge("opens", upload.format, title, str(error))
        return
    analysis = analyse(bundle)
    _judge_whole(bundle, analysis, upload.format, title, outcome)
    for live in upload.holds:
        if (at := reading.position_of(live, upload, bundle)) is None:
            outcome.judge("nodes", upload.format, live.title, "the graph is missing")
        else:
            graph = bundle.graphs[at]
            complaint = _other_nodes(live, graph, upload.format) or _other_shapes(live, graph)
            outcome.judge("nodes", upload.format, live.title, complaint)
            yield Reading(upload.format, live, graph, analysis.graphs[at])


def _alarming_note(bundle: Bundle) -> str | None:
    graphs, notes = list(bundle.graphs), list(bundle.notes)
    for graph in graphs:
        graphs += graph.subgraphs.values()
        notes += graph.notes
    return next((note for note in notes if note.kind in _ALARMING_NOTES), None)


def _false_alarm(analysis: Analysis, live: Truth) -> str | None:
    """Where `torch.export` raised under capture, a report of that very crash is no false alarm."""
    reasons = (each.reason for part in (*analysis.graphs, analysis.spanning) for each in part.not_checked)
    errors = (
        f"{each.rule}: {each.message}"
        for each in analysis.all_findings()
        if each.severity is Severity.ERROR and not (live.export_refused and live.export_refused[:80] in each.message)
    )
    return next(errors, None) or next((reason for reason in reasons if "The pass failed" in reason), None)


def _other_nodes(live: LiveGraph, graph: Graph, format: str) -> str | None:
    if len(graph.nodes) != len(live.nodes):
        return f"{len(graph.nodes)} nodes, but PyTorch has {len(live.nodes)}"
    position = {name: at for at, name in enumerate(live.nodes)}
    for node, needed, (name, needs) in zip(graph.nodes, graph.index.predecessors, live.nodes.items(), strict=True):
        if node.name != name and node.op != "output":
            return f"{node.name} stands where PyTorch has {name}"
        found, wanted = set(needed), {position[each] for each in needs}
        # The simulator's edges say what keeps a buffer alive, not what a node waits for.
        if found != wanted and live.stage != "simulator":
            return f"{name} waits for {[graph.nodes[at].name for at in needed]}, but in PyTorch for {needs}"
    bodies = {name: len(body.nodes) for name, body in graph.subgraphs.items()}
    if bodies != live.subgraphs and format not in reading.WITHOUT_SUBGRAPHS:
        return f"the subgraphs are {bodies}, but PyTorch has {live.subgraphs}"
    return None


def _other_shapes(live: LiveGraph, graph: Graph) -> str | None:
    for name, wanted in live.tensors.items():
        value = graph.index.values[name]
        found = value.dtype, tuple(evaluate(size, graph.dims) for size in value.shape or ())
        if value.shape is not None and found != wanted:
            return f"{name} is {value.dtype}{list(value.shape)}, which is {found}, but in PyTorch {wanted}"
    return None


def _missed(fault: Fault, path: Path, case: Case, healthy: list[Finding]) -> str | None:
    """The fault must be the only error, and the only warning that the healthy graph lacks."""
    try:
        analysis = analyse(apply_settings(fxlens.load(path), Settings(mesh=reading.mesh_of(case))))
    except fxlens.Unreadable as error:
        return str(error)
    known = {(each.rule, *each.nodes) for each in healthy}
    found = [
        (each.rule, sorted(each.nodes))
        for each in analysis.all_findings()
        if each.severity is not Severity.INFO and (each.rule, *each.nodes) not in known
    ]
    if found != [(fault.rule, fault.nodes)]:
        return f"planted at {fault.nodes}, but found {found}"
    return next((each.reason for each in analysis.graphs[0].not_checked if "The pass failed" in each.reason), None)
