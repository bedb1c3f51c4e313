from collections.abc import Iterator
from itertools import zip_longest

from planners.facts.placements.verdicts import Propagation
from planners.findings import Finding, MarkedEdge, Severity, rule
from planners.sharding.clusters import Comparison, compare, links

_MOST_LISTED = 6


@rule("cluster-mismatch", Severity.ERROR, order=5)
def cluster_mismatch(propagation: Propagation) -> Iterator[Finding]:
    """A node shares its sharding decision with a cluster root, but the two have different candidates: their own
    strategies, or the placements that their producers offer, differ in content or in order.

    Why it matters: linked nodes share the solver's variables by index. Where index 1 is S(0) for one and S(1) for
    the other, the solver prices one plan and applies another.

    Fix: make the ordered list of each producer's output placements part of the key that groups nodes.
    """
    for node, root in links(propagation.graph):
        if not (differences := [one for one in compare(propagation.graph, node, root) if one.differs]):
            continue
        edges, evidence = [], []
        for one in differences:
            holders = one.producers or (node.name, root.name)
            sides = f"{holders[0]} has {_joined(one.own)}; {holders[1]} has {_joined(one.roots)}"
            evidence.append(f"{one.subject.capitalize()}: {sides}.")
            if one.producers:
                edges.append(propagation.edge(holders[0], node.name, _joined(one.own)))
                edges.append(propagation.edge(holders[1], root.name, _joined(one.roots)))
        yield Finding.at(
            [node.name, root.name],
            f"{node.name} is linked to {root.name}, but they differ in {_first_difference(differences[0])}.",
            evidence,
            f"Unlink {node.name}: group nodes only if their own and their producers' strategies agree, in order.",
            [*edges, MarkedEdge(root.name, node.name, "linked")],
            cause=differences[0].subject,
        )


def _joined(words: list[str]) -> str:
    separator = "; " if any("→" in word for word in words) else ", "
    return separator.join(words[:_MOST_LISTED] + ["…"] * (len(words) > _MOST_LISTED))


def _first_difference(comparison: Comparison) -> str:
    pairs = list(zip_longest(comparison.own, comparison.roots, fillvalue="nothing"))
    at, (own, roots) = next((at, pair) for at, pair in enumerate(pairs) if pair[0] != pair[1])
    place = f"index {at} is " if len(pairs) > 1 else ""
    return f"{comparison.subject}: {place}{own} for one and {roots} for the other"
