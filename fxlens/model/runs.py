"""What marks a graph as a run: the record of what one rank really executed."""

from typing import Literal

from msgspec import Struct

RunSource = Literal["steps", "memory_snapshot", "profiler_trace", "flight_recorder", "watchdog_log"]
StepPhase = Literal["setup", "forward", "backward", "optimizer"]
Category = Literal["parameters", "gradients", "optimizer", "activations", "temporaries", "communication", "other"]


class Allocation(Struct, omit_defaults=True, gc=False):
    """The life of one block of memory. A storage that is resized, as FSDP's are, has one for each size."""

    bytes: int
    device: str
    node: int | None = None
    """The position of the node that made it; None if it was there before the record began."""
    freed_before: int | None = None
    """The index of the first allocation that was made after it was freed; None if it outlived the record.

    Lives are counted in allocations because one node, such as a compiled call, may make and free many blocks.
    """
    last_node: int | None = None
    """The position of the last node during which it was alive; None if it outlived the record."""
    category: Category = "other"
    """A storage has one category for its whole life. It is `other` where the file does not say."""
    storage: str | None = None
    """As in `Value.storage`."""


class Span(Struct, omit_defaults=True, gc=False):
    """A stretch of nodes that belongs to one phase of one training step."""

    phase: StepPhase
    start: int
    stop: int
    """The position after its last node."""
    step: int | None = None
    """Counted from 1."""


class AllocatorReading(Struct, omit_defaults=True, gc=False):
    """What a device's caching allocator said of itself at a node. It holds until the device's next reading."""

    node: int
    device: str
    reserved: int
    allocated: int | None = None
    peak_allocated: int | None = None
    """The most that had been allocated so far."""


class FailedRequest(Struct, omit_defaults=True):
    """The allocation at which the program ran out of memory."""

    node: int
    device: str
    bytes: int | None = None
    device_free: int | None = None
    """What the driver still had to give."""
    largest_free_block: int | None = None
    """The largest unused block among the allocator's own segments."""


class Run(Struct, omit_defaults=True):
    """A run is an FX-like `Graph` whose `run` is set, so the canvas, search, diff and sharing serve it too.

    Each op that ran is a node. A memory snapshot or a flight recorder is a run of which only the allocations, or only
    the collectives, are known. A rank may have several runs, one from each source.
    """

    source: RunSource
    world_size: int | None = None
    """How many ranks the job had."""
    allocations: list[Allocation] = []
    """In the order in which they were made."""
    spans: list[Span] = []
    allocator: list[AllocatorReading] = []
    failed_request: FailedRequest | None = None
