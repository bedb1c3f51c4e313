"""Reads Inductor's ir_pre_fusion.txt and ir_post_fusion.txt."""

from collections.abc import Iterator

from fxlens.errors import Unreadable
from fxlens.model import Graph
from fxlens.readers.inductor.scheduler_ir.entries import HEADER, dumps
from fxlens.readers.protocol import reader
from fxlens.readers.source import Source


def recognises(source: Source) -> bool:
    text = source.text
    return ".unmet_dependencies =" in text and HEADER.search(text) is not None


@reader(recognises, takes="text", order=40)
def read(source: Source) -> Iterator[Graph]:
    from fxlens.readers.inductor.scheduler_ir.assemble import assemble

    found = False
    for dump in dumps(source.text):
        if (graph := assemble(dump, source.name)) is not None:
            found = True
            yield graph
    if not found:
        raise Unreadable(source.name, "this scheduler dump is cut off before the end of its first node.")
