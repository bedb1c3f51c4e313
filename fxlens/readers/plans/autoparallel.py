"""Reads AutoParallel's `get_json()`, which is also its TORCH_TRACE artifact `autoparallel_solution`."""

import re
from collections.abc import Iterator

from msgspec import Struct

from fxlens.model import Dim, Graph, Mesh, Node, SourceLine
from fxlens.model.graph import Role
from fxlens.model.sharding import Placements, PlannedInput, ShardingFacts
from fxlens.readers.plans.common import decode, placements_of, planned_graph, planned_node
from fxlens.readers.protocol import reader
from fxlens.readers.source import Source
from fxlens.readers.text.printed import split_top_level

_MARKS = (re.compile(r'"mesh"\s*:\s*\{'), re.compile(r'"(?:placement|dst_placement)"\s*:'))
_ROOT_MODULE = re.compile(r"^(?:L\['self'\]|_export_root)\.?")
_ROLES: dict[str | None, Role] = {
    "param": "parameter",
    "buffer": "buffer",
    "input": "argument",
    "tangent": "tangent",
}


class _Input(Struct):
    name: str
    src_placement: str | None = None
    dst_placement: str | None = None


class _Line(Struct):
    file: str
    line: int | None = None
    func: str | None = None
    code: str | None = None


class _Node(Struct):
    name: str
    op: str
    inputs: list[_Input] = []
    phase: str | None = None
    placement: str | None = None
    shape: list[Dim] | None = None
    dtype: str | None = None
    placeholder_kind: str | None = None
    module_path: str | None = None
    source: _Line | None = None
    cluster_root: str | None = None


class _Solution(Struct):
    mesh: Mesh
    nodes: list[_Node]


def recognises(source: Source) -> bool:
    return source.is_json_object and all(mark.search(source.text) for mark in _MARKS)


@reader(recognises, takes="text", order=30)
def read(source: Source) -> Iterator[Graph]:
    solution = decode(source, _Solution, "AutoParallel solution")
    graph = planned_graph(source, "AutoParallel solution", solution.mesh, [_node(entry) for entry in solution.nodes])
    if any(entry.phase == "backward" for entry in solution.nodes):
        graph.phase = "joint"
    yield graph


def _is_tuple(text: str | None) -> bool:
    return text is not None and text.startswith("(")


def _single(text: str | None) -> Placements | None:
    return None if _is_tuple(text) else placements_of(text)


def _node(entry: _Node) -> Node:
    inputs = [
        PlannedInput(edge.name, _single(edge.src_placement), _single(edge.dst_placement)) for edge in entry.inputs
    ]
    text = entry.placement or ""
    parts = split_top_level(text[1:-1]) if _is_tuple(text) else [text]
    results = tuple(placements_of(part.strip()) for part in parts)
    facts = ShardingFacts(entry.cluster_root, inputs)
    node = planned_node(entry.name, entry.op, facts, entry.shape, entry.dtype, results, _is_tuple(text))
    node.role = _ROLES.get(entry.placeholder_kind)
    path = _ROOT_MODULE.sub("", entry.module_path or "")
    if node.role in ("parameter", "buffer") and path:
        node.target, path = path, path.rpartition(".")[0]
    node.module = path or None
    if line := entry.source:
        node.source = SourceLine(line.file, line.line, line.func, line.code)
    return node
