"""What only Inductor's scheduler knows about a buffer."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from msgspec import Struct

if TYPE_CHECKING:
    from fxlens.model.graph import Graph, Value

KERNEL_CALL, EXTERN_CALL = "KernelCall", "ExternKernelCall"
"""The ops of the nodes of a graph that was made from generated code alone."""


class BufferFacts(Struct, omit_defaults=True, gc=False):
    type: str | None = None
    """The IR class: ComputedBuffer, FallbackKernel, MultiOutput, ConcatKernel; InputBuffer or ConstantBuffer."""
    layout: str | None = None
    """The layout class: FixedLayout, MultiOutputLayout, NonOwningLayout, NoneLayout."""
    aliases: list[str] = []
    """The buffers whose memory it may share: the whole of a concatenation, or the base of a view."""
    mutates: list[str] = []
    """The buffer that it overwrites. Later nodes know that memory by this buffer's name."""
    users: list[str] | None = None
    """For a MultiOutputLayout: the unfused nodes that Inductor lists as users, those of its aliases included."""
    reduction: bool = False
    """Whether its loop has reduction ranges."""
    overwritable: list[str] = []
    """The buffers that it could overwrite in place, in read order.

    Its loop, and every loop fused with it, reads them at the same indices at which this buffer is written.
    """
    unaligned: bool = False
    alloc_bytes: int | None = None
    """The size that is allocated for it, from the memory simulator's JSON, which has no shapes."""
    free_bytes: int | None = None


def is_constant(value: Value) -> bool:
    """Whether an input of a scheduler graph is a constant, which the caller does not pass."""
    return value.buffer is not None and value.buffer.type == "ConstantBuffer"


def first_names(values: Iterable[Value]) -> dict[str, str]:
    """Maps each buffer that overwrites another to the name that the storage had first."""
    earlier = {value.name: value.buffer.mutates[0] for value in values if value.buffer and value.buffer.mutates}
    first: dict[str, str] = {}
    for start in earlier:
        chain: dict[str, None] = {}
        name = start
        while name in earlier and name not in first and name not in chain:
            chain[name] = None
            name = earlier[name]
        first.update(dict.fromkeys(chain, first.get(name, name)))
    return first


def rank_and_buffers(graph: Graph) -> tuple[int | None, frozenset[str]]:
    """Returns what two dumps of one scheduler graph have in common, whether they are from before or after fusion."""
    return graph.rank, frozenset(value.name for node in graph.nodes for value in node.outputs)


def is_from_code(graph: Graph) -> bool:
    """Whether a graph was made from generated code, which shows neither Inductor's nodes nor all their dependencies."""
    return next((node.op for node in graph.nodes if not node.op.startswith("Nop")), "") in (KERNEL_CALL, EXTERN_CALL)


def is_simulated(graph: Graph) -> bool:
    """Whether a graph comes from the memory simulator's JSON, which holds Inductor's own sizes and no layouts."""
    return any(
        value.buffer and value.buffer.alloc_bytes is not None for node in graph.nodes[:8] for value in node.outputs
    )
