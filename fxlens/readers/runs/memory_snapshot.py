"""The pickle that `torch.cuda.memory._dump_snapshot` writes."""

from collections.abc import Iterator

from fxlens.model import Graph
from fxlens.readers.protocol import reader
from fxlens.readers.source import Source


def recognises(source: Source) -> bool:
    head = source.head
    # A segment's own stack comes before its blocks, and may fill the head.
    has_segments = b"total_size" in head and (b"segment_type" in head or b"blocks" in head)
    return head.startswith(b"\x80") and (has_segments or b"device_traces" in head[:64])


@reader(recognises, takes="binary", order=15, without_graph="this memory snapshot has no allocations.")
def read(source: Source) -> Iterator[Graph]:
    from fxlens.readers.runs.snapshot_replay import run_of_snapshot

    if graph := run_of_snapshot(source):
        yield graph
