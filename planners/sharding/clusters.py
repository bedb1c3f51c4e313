"""Compares a linked node with its cluster's root."""

from itertools import zip_longest
from typing import NamedTuple

from fxlens.model import Graph, Node
from fxlens.model.placements import normalised
from fxlens.model.sharding import Placements, Results, ShardingFacts, Strategy


class Comparison(NamedTuple):
    """One thing that linked nodes must have in common, as two lists in the solver's order."""

    subject: str
    own: list[str]
    roots: list[str]
    producers: tuple[str, str] | None = None
    """For a list that belongs to an input: the node's producer, then the root's."""

    @property
    def differs(self) -> bool:
        return self.own != self.roots


def links(graph: Graph) -> list[tuple[Node, Node]]:
    """Pairs each node that is linked to a cluster with that cluster's root."""
    return [
        (node, graph.index.node(root))
        for node in graph.nodes
        if node.sharding and (root := node.sharding.cluster_root) and root in graph.index.position
    ]


def compare(graph: Graph, node: Node, root: Node) -> list[Comparison]:
    own, roots = _facts(node), _facts(root)
    found = []
    for at, (mine, theirs) in enumerate(zip_longest(own.inputs or (), roots.inputs or ())):
        if mine is None or theirs is None:
            names = [[edge.name for edge in one.inputs or ()] for one in (own, roots)]
            found.append(Comparison("inputs", names[0], names[1]))
            break
        producers = mine.name, theirs.name
        offers = [_offers(graph, name) for name in producers]
        if all(offers):
            found.append(Comparison(f"what input {at} offers", offers[0], offers[1], producers))
        elif mine.source and theirs.source:
            found.append(Comparison(f"what input {at} gives", [_word(mine.source)], [_word(theirs.source)], producers))
        if not own.strategies and mine.wanted and theirs.wanted:
            found.append(Comparison(f"how input {at} is taken", [_word(mine.wanted)], [_word(theirs.wanted)]))
    if own.strategies and roots.strategies:
        found.append(Comparison("strategies", [*map(_strategy, own.strategies)], [*map(_strategy, roots.strategies)]))
        if own.chosen is not None and roots.chosen is not None:
            found.append(Comparison("chosen strategy", [f"number {own.chosen}"], [f"number {roots.chosen}"]))
    elif (placed := _placed(node)) and (roots_placed := _placed(root)):
        found.append(Comparison("placements", [placed], [roots_placed]))
    return found


def _facts(node: Node) -> ShardingFacts:
    return node.sharding or ShardingFacts()


def _word(placements: Placements | None) -> str:
    return "".join(normalised(placements)) if placements else "none"


def _results(results: Results) -> str:
    return _word(results[0]) if len(results) == 1 else f"({', '.join(map(_word, results))})"


def _strategy(strategy: Strategy) -> str:
    return f"{', '.join(map(_word, strategy.inputs))} → {_results(strategy.outputs)}".lstrip()


def _offers(graph: Graph, name: str) -> list[str]:
    strategies = _facts(graph.index.node(name)).strategies if name in graph.index.position else None
    return [_results(strategy.outputs) for strategy in strategies or ()]


def _placed(node: Node) -> str | None:
    results = tuple(part.placements for value in node.outputs for part in value.items or [value])
    return _results(results) if any(results) else None
