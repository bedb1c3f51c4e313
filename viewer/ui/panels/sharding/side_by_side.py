"""A linked node beside its cluster's root, or a node beside its twin, with the differences marked."""

from itertools import zip_longest
from typing import NamedTuple

import streamlit as st

from planners.facts.placements.verdicts import spelled
from planners.sharding.clusters import Comparison, compare, links
from planners.sharding.results import ShardingResults
from viewer.text import shorten
from viewer.ui.kit.context import Context
from viewer.ui.kit.tree import Tree, cells, draw_tree, jump, listing, node_link, tag

_MOST_PAIRS, _MOST_CANDIDATES = 200, 200


class Pair(NamedTuple):
    node: str
    other: str
    relation: str
    differs: bool


def pairs(context: Context, details: ShardingResults) -> list[Pair]:
    """Pairs nodes with their cluster roots or twins. The pairs that differ come first."""

    def collect() -> list[Pair]:
        wrong = {finding.nodes[0] for finding in context.analysis.findings if finding.rule == "cluster-mismatch"}
        found = [Pair(node.name, root.name, "root", node.name in wrong) for node, root in links(context.outer_graph)]
        found += [Pair(name, twins.usual[0], "twin", True) for twins in details.twins for name in twins.odd]
        return sorted(found, key=lambda pair: not pair.differs)

    return context.cached("sharding pairs", collect)


def draw(context: Context, details: ShardingResults) -> None:
    everyone, selected = pairs(context, details), context.view.node
    about = [pair for pair in everyone if pair.node == selected] or [p for p in everyone if p.other == selected]
    shown = (about or everyone)[0]
    rows = [
        tag(
            "tr",
            *cells(
                shorten(pair.node, 28),
                shorten(pair.other, 28),
                tag("span.error", "≠ differs") if pair.differs else "alike",
            ),
            click=jump(pair.node, context.view.graph),
            current=pair == shown,
        )
        for pair in everyone[:_MOST_PAIRS]
    ]
    left, right = st.columns([3, 2])
    with left:
        draw_tree(context, _comparison(context, details, shown), "sharding_comparison")
    with right:
        draw_tree(context, listing(("Node", f"Its {shown.relation}", None), rows), "sharding_pairs")


def _comparison(context: Context, details: ShardingResults, pair: Pair) -> Tree:
    graph = context.outer_graph
    nodes = graph.index.node(pair.node), graph.index.node(pair.other)
    comparisons = compare(graph, *nodes)
    if pair.relation == "twin":
        own, other = (node.outputs[0].placements or details.placements.get(node.name) for node in nodes)
        comparisons = [one for one in comparisons if one.subject != "placements"]
        comparisons.insert(0, Comparison("placements", [spelled(own)], [spelled(other)]))
    rows = [row for one in sorted(comparisons, key=lambda one: not one.differs) for row in _rows(one)]
    heads = (None, node_link(pair.node), tag("span", node_link(pair.other), f" ({pair.relation})"))
    return listing(heads, rows)


def _rows(comparison: Comparison) -> list[Tree]:
    producers = [tag("span", "from ", node_link(name)) for name in comparison.producers or ()] or [None, None]
    rows = [tag("tr", *cells(tag("strong", comparison.subject.capitalize()), *producers))]
    candidates = list(zip_longest(comparison.own, comparison.roots, fillvalue="nothing"))
    for at, (own, other) in enumerate(candidates[:_MOST_CANDIDATES]):
        look = "span" if own == other else "strong.error"
        label = (f"index {at}" if len(candidates) > 1 else "") + ("" if own == other else " ≠")
        rows.append(tag("tr", *cells(tag(look, label), tag(look, shorten(own, 50)), tag(look, shorten(other, 50)))))
    return rows
