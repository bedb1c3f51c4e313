"""`fxlens report`."""

import argparse
from pathlib import Path

from fxlens.model.sizes import parse_size
from fxlens.readers import read_paths
from viewer.cli.options import add_settings, settings_from, write_files
from viewer.report.html import as_html
from viewer.service.document import Document
from viewer.service.sharing.privacy import without_source


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", type=Path, metavar="PATH")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="OUT.html")
    parser.add_argument("--no-source", action="store_true", help="leave out source lines and paths")
    parser.add_argument("--max-peak", metavar="SIZE", help="show the verdict on this memory budget, as check does")
    add_settings(parser)


def run(arguments: argparse.Namespace) -> int:
    settings = settings_from(arguments)
    budget = None if arguments.max_peak is None else parse_size(arguments.max_peak, "--max-peak")
    bundle = read_paths(arguments.paths)
    document = Document.analysed(without_source(bundle) if arguments.no_source else bundle, settings)
    write_files({arguments.output: as_html(document, budget)}, arguments)
    return 0
