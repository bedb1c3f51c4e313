"""Cuts the output of TORCH_LOGS, or any text with prefixed lines, into pieces for the readers."""

from collections.abc import Iterator

from fxlens.readers import labels
from fxlens.readers.pieces import Compile, Piece
from fxlens.readers.source import Source

_MARKS = ("def forward(", "graph():", ".unmet_dependencies", "def call(", '"nodes"', "create_symbol s")
_GRAPH_HEADINGS = ("TRACED GRAPH", "BEFORE FUSION", "AFTER FUSION")
_TABLES = ("graph", "graph_sizes")
"""These messages are headed TRACED GRAPH too, but hold a table."""


def recognises(source: Source) -> bool:
    return any(passage.line_numbers for passage in source.passages)


def pieces(source: Source) -> Iterator[Piece]:
    for passage in source.passages:
        text = passage.text
        promised = text.startswith(_GRAPH_HEADINGS) and passage.artifact not in _TABLES
        if promised or any(mark in text for mark in _MARKS):
            identity = passage.compile_id and passage.compile_id.partition("_")[0]
            yield Piece(
                Source.from_clean_text(source.name, text),
                Compile(f"{source.name} {passage.speaker}", passage.rank, identity, in_order=True),
                labels.message_label(passage.artifact, text),
                passage.line_numbers,
                promises_graph=promised,
            )
