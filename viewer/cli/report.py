"""`fxlens report`."""

import argparse
from pathlib import Path

from fxlens.readers import read_paths
from viewer.cli.options import add_paths, add_settings, settings_from, write_files
from viewer.report.html import as_html
from viewer.service.document import Document
from viewer.service.sharing.privacy import without_source
from viewer.text.parsing import parse_budget


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_paths(parser)
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="OUT.html", help="the file to write")
    parser.add_argument("--no-source", action="store_true", help="leave out source lines, stacks, paths and host names")
    parser.add_argument("--max-peak", metavar="SIZE", help="show the verdict on this memory budget, such as 20GiB")
    add_settings(parser)


def run(arguments: argparse.Namespace) -> int:
    settings = settings_from(arguments)
    budget = parse_budget(arguments.max_peak)
    bundle = read_paths(arguments.paths)
    document = Document.analysed(without_source(bundle) if arguments.no_source else bundle, settings)
    write_files({arguments.output: as_html(document, budget)}, arguments)
    return 0
