"""What marks a graph as a run: the record of what one rank really executed."""

from typing import Literal

from msgspec import Struct

RunSource = Literal["steps", "memory_snapshot", "profiler_trace", "flight_recorder", "watchdog_log"]


class Run(Struct, omit_defaults=True):
    """A run is an FX-like `Graph` whose `run` is set, so the canvas, search, diff and sharing serve it too.

    Each op that ran is a node. A memory snapshot or a flight recorder is a run of which only the allocations, or only
    the collectives, are known. A rank may have several runs, one from each source.
    """

    source: RunSource
    world_size: int | None = None
    """How many ranks the job had."""
