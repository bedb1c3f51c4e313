"""What only Inductor's scheduler knows about a buffer."""

from msgspec import Struct


class BufferFacts(Struct, omit_defaults=True, gc=False):
    type: str | None = None
    """The IR class: ComputedBuffer, FallbackKernel, MultiOutput, ConcatKernel."""
    layout: str | None = None
    """The layout class: FixedLayout, MultiOutputLayout, NonOwningLayout, NoneLayout."""
    aliases: list[str] = []
    mutates: list[str] = []
    alloc_bytes: int | None = None
    """As the simulator JSON records it, which has no shapes."""
    free_bytes: int | None = None
