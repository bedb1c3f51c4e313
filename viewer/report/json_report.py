"""The analysis as `fxlens check --json` prints it."""

from typing import Any

from fxlens.model import Bundle, Graph
from fxlens.model.recompiles import CompileEvent
from planners.analysis import Analysis, GraphAnalysis
from planners.completeness import omissions
from planners.facts.recompiles import Frame, frames_of
from planners.findings import Finding
from planners.ranks import ranks_compared
from viewer.report.runs import runs_json


def report_json(bundle: Bundle, analysis: Analysis) -> dict[str, Any]:
    results = list(zip(bundle.graphs, analysis.graphs, strict=True))
    of_runs = [finding for graph, result in results if graph.run for finding in result.findings]
    omitted, frames = omissions(bundle, analysis), frames_of(bundle)
    return {
        "graphs": [_graph(graph, result) for graph, result in results if not graph.run],
        "runs": runs_json(bundle, analysis),
        "findings": [_finding(finding) for finding in (*analysis.spanning.findings, *of_runs)],
        "not_checked": _not_checked(analysis.spanning, *(result for graph, result in results if graph.run)),
        "notes": list(map(str, bundle.notes)),
        "ranks_compared": ranks_compared(analysis.spanning.details),
        "recompiles": [_recompile(frame) for frame in frames if frame.times_compiled > 1 or frame.limit],
        "graph_breaks": [_place(frame) | _event(event) for frame in frames for event in frame.breaks],
        "complete": not omitted,
        "incomplete": [
            {"kind": each.kind.value, "pass": each.pass_name, "reason": str(each.reason), "graphs": list(each.graphs)}
            for each in omitted
        ],
    }


def _graph(graph: Graph, result: GraphAnalysis) -> dict[str, Any]:
    memory = result.memory
    return {
        "name": graph.name,
        "kind": graph.kind,
        "stage": graph.stage,
        "phase": graph.phase,
        "rank": graph.rank,
        "compile_id": graph.compile_id,
        "nodes": len(graph.nodes),
        "findings": [_finding(finding) for finding in result.findings],
        "not_checked": _not_checked(result),
        "memory": memory
        and {
            "peak_bytes": memory.peak_bytes,
            "peak_node": graph.nodes[memory.peak_position].name,
            "resident_bytes": memory.resident_bytes or (None if memory.unknown_resident else 0),
            "inductor_peak_bytes": memory.inductor_peak_bytes,
            "unknown_sizes": memory.unknown_sizes,
            "covers": "one call",
            "method": memory.method,
        },
        "notes": list(map(str, graph.notes)),
    }


def _recompile(frame: Frame) -> dict[str, Any]:
    reasons = [_event(event) for event in (*frame.recompiles, frame.limit) if event]
    return _place(frame) | {"compiles": frame.times_compiled, "hit_limit": bool(frame.limit), "reasons": reasons}


def _place(frame: Frame) -> dict[str, Any]:
    return {"function": frame.function, "rank": frame.rank}


def _event(event: CompileEvent) -> dict[str, Any]:
    return {"compile_id": event.compile_id, "reason": event.reason, "source": event.source and str(event.source)}


def _not_checked(*results: GraphAnalysis) -> list[dict[str, str]]:
    return [{"pass": entry.pass_name, "reason": entry.reason} for result in results for entry in result.not_checked]


def _finding(finding: Finding) -> dict[str, Any]:
    return {
        "rule": finding.rule,
        "severity": finding.severity.value,
        "nodes": finding.nodes,
        "message": finding.message,
        "evidence": finding.evidence,
        "fix": finding.fix,
        "subgraph": list(finding.subgraph),
        "graphs": finding.graphs,
        "ranks": finding.ranks,
        "sources": [str(source) for source in finding.sources],
    }
