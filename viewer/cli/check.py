"""`fxlens check`."""

import argparse
import json
from pathlib import Path

from planners.findings import Severity
from viewer.cli.options import add_settings, open_document
from viewer.json_report import report_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", type=Path, metavar="PATH")
    parser.add_argument("--json", action="store_true", help="print JSON")
    add_settings(parser)


def run(arguments: argparse.Namespace) -> int:
    document = open_document(arguments.paths, arguments)
    print(json.dumps(report_json(document.bundle, document.analysis), indent=2))
    return int(any(finding.severity is Severity.ERROR for finding in document.analysis.all_findings()))
