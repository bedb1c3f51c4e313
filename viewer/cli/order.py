"""`fxlens order`: searches each graph for the order with the lowest peak."""

import argparse
import json
import math
import sys
from pathlib import Path
from typing import Any

from fxlens.errors import Unreadable
from fxlens.model import Bundle, Graph
from fxlens.readers import read_paths
from fxlens.wording import listed
from planners.tools.ordering import DEFAULT_SECONDS
from planners.tools.ordering.export import why_not_exportable
from planners.tools.ordering.result import Ordering
from viewer.api import OrderedGraph, order
from viewer.api.inputs import chosen_graphs
from viewer.cli.options import add_paths, add_settings, refuse_an_input, settings_from, write_files
from viewer.report.order import method_rows, progress_line, summary
from viewer.text import aligned, printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_paths(parser)
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    parser.add_argument(
        "--model",
        choices=["real", "inductor"],
        default="real",
        help="score orders by real memory (the default), or by Inductor's estimate",
    )
    parser.add_argument(
        "--time-limit",
        type=_seconds,
        default=DEFAULT_SECONDS,
        metavar="S",
        help="how many seconds to search each graph at most (default: %(default)g)",
    )
    parser.add_argument("--graph", metavar="STAGE|N", help="search only this stage, or the Nth graph")
    parser.add_argument("--export", type=Path, metavar="FILE.py", help="write the order as code that applies it")
    add_settings(parser)


def run(arguments: argparse.Namespace) -> int:
    if arguments.export:  # The search can take minutes.
        refuse_an_input(arguments.export, arguments)
    bundle = read_paths(arguments.paths)
    if arguments.export:
        _check_export(bundle, arguments.graph)

    def on_result(result: OrderedGraph) -> None:
        _show_status("")
        if not arguments.json:
            _print(result.position, result.graph, result.ordering)

    results = order(
        bundle,
        settings=settings_from(arguments),
        graph=arguments.graph,
        model=arguments.model,
        time_limit=arguments.time_limit,
        on_progress=lambda progress: _show_status(f"{progress.fraction:4.0%} {progress_line(progress)}"),
        on_result=on_result,
    )
    if arguments.json:
        entries = [(graph, Ordering(arguments.model, "It was not selected.")) for graph in bundle.compiled_graphs]
        for result in results:
            entries[result.position] = result.graph, result.ordering
        print(json.dumps({"graphs": [_as_json(*entry) for entry in entries]}, indent=2))
    if arguments.export:
        write_files({arguments.export: results[0].as_python()}, arguments)
        print(f"Wrote {arguments.export}", file=sys.stderr)
    return 0


def _seconds(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds")
    return seconds


def _check_export(bundle: Bundle, choice: str | None) -> None:
    """Refuses, before the search, an export that could not be written after it."""
    chosen = chosen_graphs(bundle, "--graph", choice)
    if len(chosen) != 1:
        listing = listed([f"{at + 1} ({_title(bundle.graphs[at])})" for at in chosen], 20)
        raise Unreadable("--export", f"choose one graph with --graph N: {listing}.")
    if reason := why_not_exportable(bundle.graphs[chosen[0]]):
        raise Unreadable("--export", reason)


def _title(graph: Graph) -> str:
    rank = None if graph.rank is None else f"rank {graph.rank}"
    return printable(", ".join(filter(None, [graph.name, graph.stage, rank])))


def _show_status(text: str) -> None:
    """Replaces the last line of a terminal. A log gets nothing."""
    if sys.stderr.isatty():
        print(f"\r\x1b[K{text}", end="", file=sys.stderr, flush=True)


def _print(position: int, graph: Graph, ordering: Ordering) -> None:
    print(f"Graph {position + 1}: {_title(graph)}, {len(graph.nodes):,} nodes")
    for sentence in (*summary(ordering), *ordering.notes):
        print(f"  {printable(sentence)}")
    if rows := method_rows(ordering):
        for line in aligned([list(rows[0]), *(list(row.values()) for row in rows)]):
            print(f"    {line}")
    print(flush=True)


def _as_json(graph: Graph, ordering: Ordering) -> dict[str, Any]:
    scored = ordering.obstacle is None
    return {
        "name": graph.name,
        "stage": graph.stage,
        "model": ordering.model,
        "peak_bytes_before": ordering.before(),
        "peak_bytes": ordering.after(),
        "lower_bound_bytes": ordering.lower_bound_bytes,
        "optimal": ordering.proof is not None if scored else None,
        "order": [graph.nodes[at].name for at in ordering.order] if scored else None,
        "real_peak_bytes_before": ordering.before("real"),
        "real_peak_bytes": ordering.after("real"),
        "unknown_sizes": ordering.unknown_sizes if scored else None,
        "methods": [
            {"name": method.name, "peak_bytes": method.peak(ordering.model), "allowed": method.allowed}
            for method in ordering.methods
        ],
        "notes": [ordering.obstacle] if ordering.obstacle else ordering.notes,
    }
