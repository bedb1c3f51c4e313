"""The analysis as SARIF 2.1.0, which code scanning services read."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

import msgspec

from fxlens.model import Graph, SourceLine
from planners.analysis import all_rules
from planners.facts.rank_programs import ranks_in_words
from planners.findings import Finding, Rule, Severity
from viewer import version
from viewer.report.outcome import Outcome
from viewer.text import printable
from viewer.text.phrases import source_lines

_LEVELS = {Severity.ERROR: "error", Severity.WARNING: "warning", Severity.INFO: "note"}
_MOST_NODES = 50
_BUDGET = Rule(
    "max-peak", Severity.ERROR, "A run or graph needs more memory than --max-peak allows, or its need is unknown."
)


def as_sarif(outcome: Outcome, paths: Sequence[Path]) -> dict[str, Any]:
    """Formats the outcome of checking `paths` as SARIF."""
    results = [_result(outcome, at, finding, paths) for at, finding in outcome.placed_findings()]
    within = []
    if budget := outcome.budget:
        for at, verdict in budget.placed():
            message = f"Budget of {budget.bytes:,} bytes, {verdict.word}: {verdict.message}"
            if verdict.status == "within":
                within.append(f"{outcome.labels[at]}: {message}")
            else:
                results.append(_result(outcome, at, Finding(_BUDGET.name, Severity.ERROR, [], message), paths))
    rules = all_rules() | {_BUDGET.name: _BUDGET}
    notices = [
        ("error" if outcome.strict or outcome.pass_failed else "warning", f"Incomplete: {line}")
        for line in outcome.incomplete()
    ]
    notices += [("warning", f"Not checked: {line}") for line in outcome.not_checked()]
    notices += [
        ("note", line)
        for line in (*within, *outcome.run_lines(None)[0], *outcome.communication(None)[0], *outcome.notes())
    ]
    driver = {"name": "fxlens", "version": version(), "rules": [_rule(rule) for rule in rules.values()]}
    invocation = {
        "executionSuccessful": not outcome.pass_failed,
        "properties": {"complete": outcome.complete},
        "toolExecutionNotifications": [{"level": level, "message": _message([text])} for level, text in notices],
    }
    return {
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{"tool": {"driver": driver}, "invocations": [invocation], "results": results}],
    }


def _rule(rule: Rule) -> dict[str, Any]:
    summary = " ".join(rule.help.partition("\n\n")[0].split())
    return {
        "id": rule.name,
        "shortDescription": {"text": summary},
        "fullDescription": {"text": summary},
        "help": {"text": rule.help},
        "defaultConfiguration": {"level": _LEVELS[rule.severity]},
    }


def _result(outcome: Outcome, position: int, finding: Finding, paths: Sequence[Path]) -> dict[str, Any]:
    label = outcome.labels[position]
    known = msgspec.json.encode(outcome.as_known(position, finding))
    graph = outcome.graphs[position]
    sources = [source for source in source_lines(graph, finding) if source.file] or [SourceLine(_file_of(graph, paths))]
    location, *related = map(_location, sources[:_MOST_NODES])
    if finding.nodes:
        location["logicalLocations"] = [
            {"name": name, "fullyQualifiedName": "/".join([label, *finding.subgraph, name])}
            for name in dict.fromkeys(finding.nodes[:_MOST_NODES])
        ]
    ranks = f"Look at: {ranks_in_words(finding.ranks)}" if finding.ranks else ""
    lines = [finding.message, f"Graph: {label}", ranks, *finding.evidence, finding.fix and f"Fix: {finding.fix}"]
    result: dict[str, Any] = {
        "ruleId": finding.rule,
        "level": _LEVELS[finding.severity],
        "message": _message(lines),
        "locations": [location],
        "partialFingerprints": {"fxlens/v1": hashlib.sha256(known).hexdigest()[:32]},
    }
    if related:
        result["relatedLocations"] = [{"id": number, **place} for number, place in enumerate(related)]
    if finding.ranks:
        result["properties"] = {"ranks": finding.ranks}
    return result


def _location(source: SourceLine) -> dict[str, Any]:
    region = {"startLine": max(1, source.line or 1)}
    return {"physicalLocation": {"artifactLocation": {"uri": _uri(source.file)}, "region": region}}


def _file_of(graph: Graph, paths: Sequence[Path]) -> str:
    """Returns the graph's file as a path that exists: for a member of an archive, that is the archive."""
    own = Path(graph.file or "")
    holder = next((path for path in paths if own.is_relative_to(path)), paths[0])
    return str(own if own.is_relative_to(holder) and os.path.isfile(own) else holder)


def _uri(file: str) -> str:
    """Returns a file's URI, relative to the working folder if it lies inside, so that GitHub can annotate it."""
    path = Path(printable(file))
    if path.is_relative_to(Path.cwd()):
        path = path.relative_to(Path.cwd())
    return path.as_uri() if path.is_absolute() else quote(path.as_posix())


def _message(lines: list[str]) -> dict[str, str]:
    """Builds a SARIF message in which nothing is markup.

    SARIF reads `[a](b)` as a link even in plain text, and some services read tags. A word joiner stops both.
    """
    text = "\n".join(printable(line) for line in lines if line)
    return {"text": text.replace("](", "]\u2060(").replace("<", "<\u2060")}
