"""Reads a sharding plan: each node's candidate strategies, the solver's choice, and the cluster links."""

import re
import unicodedata
from collections.abc import Iterator

from msgspec import Struct

from fxlens.errors import Unreadable
from fxlens.model import Dim, Graph, Mesh, Node
from fxlens.model.sharding import PlannedInput, ShardingFacts, Strategy
from fxlens.readers.plans.common import decode, placements_of, planned_graph, planned_node
from fxlens.readers.protocol import reader
from fxlens.readers.source import Source

VERSION = 1
_MARK = re.compile(r'"format"\s*:\s*"sharding-plan"')


class _Strategy(Struct):
    output: str | list[str | None] | None
    inputs: list[str | None] = []


class _Node(Struct):
    name: str
    op: str
    inputs: list[str] = []
    shape: list[Dim] | None = None
    dtype: str | None = None
    module: str | None = None
    strategies: list[_Strategy] = []
    chosen: int | None = None


class _Header(Struct):
    version: int


class _Plan(Struct):
    mesh: Mesh
    nodes: list[_Node]
    cluster_links: dict[str, str] = {}


def recognises(source: Source) -> bool:
    return source.is_json_object and _MARK.search(source.text) is not None


@reader(recognises, takes="text", order=20)
def read(source: Source) -> Iterator[Graph]:
    if (version := decode(source, _Header, "sharding plan").version) != VERSION:
        raise Unreadable(source.name, f"this sharding plan has version {version}; fxlens reads version {VERSION}.")
    plan = decode(source, _Plan, "sharding plan")
    if unknown := plan.cluster_links.keys() - {node.name for node in plan.nodes}:
        raise Unreadable(source.name, f"cluster_links names {min(unknown)}, which is not among the nodes.")
    nodes = [_node(source, node, plan.cluster_links.get(node.name)) for node in plan.nodes]
    yield planned_graph(source, "sharding plan", plan.mesh, nodes)


def _node(source: Source, entry: _Node, root: str | None) -> Node:
    # A misspelt placeholder would pass for an op, and its weight for an activation.
    letters = re.sub(r"\W", "", unicodedata.normalize("NFKC", entry.op)).lower()
    if not letters:
        raise Unreadable(source.name, f"{entry.name} has no op.")
    if letters in ("placeholder", "get_attr", "output") and letters != entry.op:
        raise Unreadable(source.name, f"the op of {entry.name} is {entry.op!r}. Write it as {letters!r}.")
    strategies = [_strategy(strategy) for strategy in entry.strategies]
    if entry.chosen is not None and not 0 <= entry.chosen < len(strategies):
        raise Unreadable(source.name, f"{entry.name} chose strategy {entry.chosen} but lists {len(strategies)}.")
    chosen = Strategy((), ()) if entry.chosen is None else strategies[entry.chosen]
    wanted = chosen.inputs if len(chosen.inputs) == len(entry.inputs) else (None,) * len(entry.inputs)
    inputs = [PlannedInput(name, wanted=placements) for name, placements in zip(entry.inputs, wanted, strict=True)]
    facts = ShardingFacts(root, inputs, strategies, entry.chosen)
    many = any(isinstance(strategy.output, list) for strategy in entry.strategies)
    node = planned_node(entry.name, entry.op, facts, entry.shape, entry.dtype, chosen.outputs, many)
    node.module = entry.module
    return node


def _strategy(entry: _Strategy) -> Strategy:
    outputs = entry.output if isinstance(entry.output, list) else [entry.output]
    return Strategy(tuple(map(placements_of, entry.inputs)), tuple(map(placements_of, outputs)))
