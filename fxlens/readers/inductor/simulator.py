"""Reads the JSON that Inductor writes for its memory simulator."""

from collections.abc import Iterator
from pathlib import PurePath
from typing import Annotated

import msgspec

from fxlens.errors import Unreadable
from fxlens.model import Edge, Graph, Node, Value, ValueKind
from fxlens.model.notes import Note, NoteKind
from fxlens.model.scheduler import BufferFacts
from fxlens.readers.protocol import reader
from fxlens.readers.source import Source

_Bytes = Annotated[int, msgspec.Meta(ge=0, le=2**62)]
_NOTE = (
    "This is the order before Inductor reorders for memory. The file has no shapes and no order-only edges, "
    "so it can hide a self-loop, and a new order may move a read across an in-place write."
)


class _Node(msgspec.Struct):
    name: str
    buffer_names: list[str]


class _Buffer(msgspec.Struct):
    name: str
    is_input: bool
    is_output: bool
    deps: list[str]
    unmet_deps: list[str]
    size_alloc: _Bytes | None = None
    size_free: _Bytes | None = None
    size: _Bytes | None = None


class _File(msgspec.Struct):
    nodes: list[_Node]
    buffers: list[_Buffer]


def recognises(source: Source) -> bool:
    return source.is_json_object and ('"buffer_names"' in source.text or '"unmet_deps"' in source.text)


@reader(recognises, takes="text", order=10)
def read(source: Source) -> Iterator[Graph]:
    try:
        recorded = msgspec.json.decode(source.text, type=_File, strict=False)
    except (msgspec.MsgspecError, RecursionError, UnicodeError) as error:
        raise Unreadable(source.name, f"this memory-simulator JSON is damaged or cut off: {error}.") from error
    if not recorded.nodes:
        raise Unreadable(source.name, "this memory-simulator JSON lists no nodes.")
    buffers = {buffer.name: buffer for buffer in recorded.buffers}
    listed: set[str] = set()
    for node in recorded.nodes:
        for name in node.buffer_names:
            if name not in buffers:
                raise Unreadable(source.name, f"node {node.name} makes {name}, which is not among the buffers.")
            if name in listed:
                raise Unreadable(source.name, f"buffer {name} is made twice, the second time by {node.name}.")
            listed.add(name)
    yield Graph(
        PurePath(source.name).stem or "simulator",
        "scheduler",
        [_node(node.name, [buffers[name] for name in node.buffer_names]) for node in recorded.nodes],
        stage="post_fusion",
        inputs=[_value(buffer) for buffer in recorded.buffers if buffer.is_input],
        outputs=[buffer.name for buffer in recorded.buffers if buffer.is_output],
        notes=[Note.of(NoteKind.LOSSY_FORMAT, _NOTE)],
    )


def _node(name: str, buffers: list[_Buffer]) -> Node:
    unmet = dict.fromkeys(needed for buffer in buffers for needed in buffer.unmet_deps)
    needs = dict.fromkeys(needed for buffer in buffers for needed in buffer.deps) | unmet
    return Node(
        name,
        "FusedSchedulerNode" if name.count("op") > 1 else "SchedulerNode",
        reads=[Edge(needed, met=needed not in unmet) for needed in needs],
        outputs=[_value(buffer) for buffer in buffers],
    )


def _value(buffer: _Buffer) -> Value:
    freed = buffer.size if buffer.size_free is None else buffer.size_free
    allocated = freed if buffer.size_alloc is None else buffer.size_alloc
    facts = BufferFacts("InputBuffer" if buffer.is_input else None, alloc_bytes=allocated, free_bytes=freed)
    if allocated and not freed:
        facts.layout = "MultiOutputLayout"
        return Value(buffer.name, ValueKind.TUPLE, buffer=facts)
    if freed and not allocated:
        facts.type = "MultiOutput"
    return Value(buffer.name, ValueKind.TENSOR, storage_bytes=freed, buffer=facts)
