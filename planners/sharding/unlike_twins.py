from collections import Counter
from collections.abc import Hashable, Iterator

from fxlens.model import Node
from fxlens.model.placements import normalised
from planners.facts.placements.verdicts import Propagation, spelled
from planners.facts.placements.written import written_kind
from planners.findings import Finding, Severity, rule
from planners.sharding.repeats import is_part_of_layer, label_of, layer_of, twin_groups
from planners.sharding.results import Twins

_MOST_EVIDENCE = 8


@rule("unlike-twins", Severity.WARNING, order=8)
def unlike_twins(propagation: Propagation, twins: list[Twins]) -> Iterator[Finding]:
    """One of several repeated layers is sharded unlike the others, although it is built the same and gets the same
    input. Layers are matched by their module paths, or else by their ops and shapes.

    Why it matters: it is seldom meant. A plan's pattern missed the layer, or a solver broke a tie another way, and
    the layer now needs more memory or more collectives.

    Fix: give it the plan of the others. If it differs on purpose, nothing is wrong.
    """
    index = propagation.graph.index
    layers: dict[str, list[tuple[str, Twins]]] = {}
    for group in twins:
        for name in group.odd:
            layers.setdefault(layer_of(index.node(name)) or name, []).append((name, group))
    for layer, entries in layers.items():
        entries.sort(key=lambda entry: index.position[entry[0]])
        name, group = entries[0]
        twin = layer_of(index.node(group.usual[0])) or group.usual[0]
        others = f"its twin {twin}" if len(group.usual) == 1 else f"its {len(group.usual)} twins"
        yield Finding.at(
            [name, group.usual[0]],
            f"{layer} is sharded unlike {others}: "
            f"{_word(propagation, name)} in place of {_word(propagation, group.usual[0])}.",
            [
                f"{odd} is {_word(propagation, odd)}; {same.usual[0]} is {_word(propagation, same.usual[0])}."
                for odd, same in entries[:_MOST_EVIDENCE]
            ],
            f"Shard {layer} as {twin} is sharded.",
            [
                propagation.edge(value, user.name, _word(propagation, value))
                for value in (name, group.usual[0])
                for user in propagation.users(value)[:4]
            ],
        )


def find_twins(propagation: Propagation) -> list[Twins]:
    """Finds the groups of twins that are not all sharded alike. Only decisions count, not what follows from them."""
    graph = propagation.graph
    if any(node.sharding and node.sharding.cluster_root for node in graph.nodes):
        return []
    faulty = {wrong.node for verdict in propagation.verdicts.values() for wrong in verdict.contradictions}
    faulty |= propagation.meshes.faults.keys()
    alike: dict[Hashable, list[Node]] = {}
    for node in graph.nodes:
        if _is_decision(node) and node.name not in faulty:
            alike.setdefault(label_of(node), []).append(node)
    placements = propagation.known.placements
    # Most graphs end here, before the slower look at each node's surroundings.
    decisions = [node for nodes in alike.values() if len({placements.get(n.name) for n in nodes}) > 1 for node in nodes]
    found = []
    for group in twin_groups(graph, decisions):
        by_inputs: dict[tuple[str, ...], list[Node]] = {}
        for node in group:
            by_inputs.setdefault(tuple(_word(propagation, edge.value) for edge in node.reads), []).append(node)
        for nodes in by_inputs.values():
            words = {node.name: _word(propagation, node.name) for node in nodes}
            usual, agreeing = Counter(words.values()).most_common(1)[0]
            odd = [name for name, word in words.items() if word != usual]
            # Without names, the q, k, v and out projections of a layer look like twins, of which one in four is odd.
            most_odd = max(1, agreeing // 2) if is_part_of_layer(nodes[0]) else int(agreeing > 3)
            if 0 < len(odd) <= most_odd:
                found.append(Twins([name for name, word in words.items() if word == usual], odd))
    return found


def _is_decision(node: Node) -> bool:
    if not node.outputs or node.outputs[0].shape is None:
        return False
    return not node.reads or node.sharding is not None or written_kind(node) in ("redistribute", "from_local")


def _word(propagation: Propagation, value: str) -> str:
    placements = propagation.known.placements.get(value)
    return spelled(placements and normalised(placements))
