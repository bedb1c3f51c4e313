"""`fxlens check`."""

import argparse
import json
import os
import sys
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

from fxlens.model import Graph
from planners.memory.budget import Budget, Verdict
from viewer.api import check
from viewer.cli.options import add_paths, add_settings, settings_from, write_files
from viewer.report.baseline import baseline_text
from viewer.report.json_report import report_json
from viewer.report.markdown import as_markdown
from viewer.report.outcome import Outcome
from viewer.report.terminal import as_text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The exit status is 0 if the check passes, 1 if it fails, and 2 if it could not be done."
    add_paths(parser)
    output = parser.add_argument_group("output")
    output.add_argument(
        "--format", choices=["text", "json", "markdown", "sarif"], default="text", help="default: %(default)s"
    )
    output.add_argument("--json", dest="format", action="store_const", const="json", help="the same as --format json")
    output.add_argument(
        "-o", "--output", type=Path, metavar="FILE", help="write the chosen format to FILE, and print the text too"
    )
    output.add_argument("--all", action="store_true", help="do not shorten lists in text and Markdown")
    gate = parser.add_argument_group("what fails the check")
    gate.add_argument("--select", action="append", default=[], metavar="RULE,...", help="report only these rules")
    gate.add_argument("--ignore", action="append", default=[], metavar="RULE,...", help="leave these rules out")
    baseline = gate.add_mutually_exclusive_group()
    baseline.add_argument(
        "--baseline", type=Path, metavar="FILE", help="leave out the findings that FILE lists as known"
    )
    baseline.add_argument(
        "--write-baseline", type=Path, metavar="FILE", help="write the present findings to FILE as known"
    )
    gate.add_argument(
        "--max-peak",
        metavar="SIZE",
        help="fail unless the run, or else each graph with its inputs, is known to fit in SIZE, such as 20GiB",
    )
    gate.add_argument("--strict", action="store_true", help="fail if anything that could hide a fault was not checked")
    add_settings(parser)


def run(arguments: argparse.Namespace) -> int:
    judged = partial(
        check, select=arguments.select, ignore=arguments.ignore, max_peak=arguments.max_peak, strict=arguments.strict
    )
    outcome = judged(arguments.paths, settings=settings_from(arguments), baseline=arguments.baseline)
    if arguments.write_baseline:
        known = [outcome.as_known(position, finding) for position, finding in outcome.placed_findings()]
        write_files({arguments.write_baseline: baseline_text(known)}, arguments)
        outcome = judged(outcome.document, baseline=Counter(known))

    if arguments.output:
        baseline_file = arguments.baseline or arguments.write_baseline
        write_files({arguments.output: _formatted(outcome, arguments)}, arguments, baseline_file)
    if arguments.output or arguments.format == "text":
        print(as_text(outcome, arguments.all, colour=sys.stdout.isatty() and not os.environ.get("NO_COLOR")), end="")
    else:
        print(_formatted(outcome, arguments), end="")
    return 2 if outcome.pass_failed else int(outcome.failed)


def _formatted(outcome: Outcome, arguments: argparse.Namespace) -> str:
    match arguments.format:
        case "text":
            return as_text(outcome, arguments.all)
        case "markdown":
            return as_markdown(outcome, arguments.all)
        case "sarif":
            from viewer.report.sarif import as_sarif

            data = as_sarif(outcome, arguments.paths)
        case _:
            data = report_json(outcome.document.bundle, outcome.analysis)
            if outcome.budget is not None:
                data["budget"] = _budget_json(outcome.budget, outcome.graphs)
                if outcome.advice:
                    data["budget"]["changes"] = outcome.advice.as_json()
            if outcome.ignored or outcome.known:
                data["left_out"] = {"ignored": outcome.ignored, "baseline": outcome.known}
    return json.dumps(data, indent=2) + "\n"


def _budget_json(budget: Budget, graphs: list[Graph]) -> dict[str, Any]:
    def facts(verdict: Verdict) -> dict[str, Any]:
        return {"status": verdict.status, "needed_bytes": verdict.needed_bytes, "message": verdict.message}

    return {
        "bytes": budget.bytes,
        "status": budget.status,
        "graphs": [{"graph": at, **facts(verdict)} for at, verdict in budget.graphs.items()],
        "steps": [{"graphs": list(pair), **facts(verdict)} for pair, verdict in budget.steps.items()],
        "runs": [{"rank": graphs[at].rank, **facts(verdict)} for at, verdict in budget.runs.items()],
    }
