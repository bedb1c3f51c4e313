"""Traces scheduler nodes back to FX nodes, through the kernel calls of the generated code.

A scheduler dump names no FX node. But a kernel's FX nodes are on record, in the provenance mappings or in the
comment above a Triton kernel, and the first call that mentions a buffer is the one that computes it.
"""

import re
from collections.abc import Iterator, Mapping

from fxlens.model import Graph
from fxlens.readers.fx.nodes import shared_module

_HANDLE = "# [Provenance debug handles] "
_CALL = re.compile(r"(?:(\w+) = )?([\w.]+?)(?:\.run)?\(")
_NOT_A_KERNEL = re.compile(r"assert_|(?:tracked_)?empty_strided|reinterpret_tensor|alloc_from_pool|copy_misaligned")
_BUFFER = re.compile(r"\bbuf\d+\b")
_FRAGMENT_OR_KERNEL = re.compile(r"\n(?:# +%(\w+) :[^\n]*= call_function\[|(\w+) = async_compile\.)")
_WRAPPER = re.compile(r"def (?:call|partition_\d+)\(")


def set_origins(graph: Graph, code: str, nodes_by_kernel: Mapping[str, list[str]]) -> None:
    """Sets the FX nodes that each scheduler node came from.

    Nodes that share a kernel, as neighbours on a CPU do, each get all of that kernel's FX nodes.
    """
    known = {**_graph_fragments(code), **nodes_by_kernel}
    if not known:
        return
    origins: dict[str, list[str]] = {}
    for handle, kernel, buffers in _kernel_calls(code):
        # An extern kernel's name alone stands for all of its calls.
        found = known.get(handle) or ([] if "." in kernel else known.get(kernel, []))
        for buffer in buffers:
            origins.setdefault(buffer, found)
    for node in graph.nodes:
        for part in (*node.members, node):
            if not part.origins and part.target != "MultiOutput" and not part.op.startswith("Nop"):
                names = (name for value in part.outputs for name in origins.get(value.name, ()))
                part.origins = list(dict.fromkeys(names))


def set_places(graph: Graph, lowered: Graph) -> None:
    """Gives a node the source line that all its origins share, and the module that holds them all."""
    position = lowered.index.position
    for node in graph.nodes:
        for part in (*node.members, node):
            origins = [lowered.nodes[position[name]] for name in part.origins if name in position]
            lines = {origin.source for origin in origins if origin.source}
            part.source = part.source or (lines.pop() if len(lines) == 1 else None)
            part.module = part.module or shared_module(origin.module for origin in origins if origin.module)


def _graph_fragments(code: str) -> dict[str, list[str]]:
    fragments: dict[str, list[str]] = {}
    pending: list[str] = []
    for node, kernel in _FRAGMENT_OR_KERNEL.findall(code):
        if node:
            pending.append(node)
        elif pending:
            fragments[kernel], pending = pending, []
    return fragments


def _kernel_calls(code: str) -> Iterator[tuple[str, str, list[str]]]:
    start = _WRAPPER.search(code)
    handle = ""
    for line in map(str.strip, code[start.end() :].split("\n") if start else ()):
        if line.startswith(_HANDLE):
            handle = line.removeprefix(_HANDLE)
        elif (call := _CALL.match(line[:500])) and not _NOT_A_KERNEL.match(call[2]):
            if buffers := _BUFFER.findall(line):
                yield handle, call[2], buffers
                handle = ""
        elif picked := re.match(r"(buf\d+) = buf\d+\[", line):
            yield "", "", [picked[1]]
