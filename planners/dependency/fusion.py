"""Whether a loop exists among the members of its fused nodes, or only because they were fused.

A partition is a fusion that has yet to happen, so it is judged as one.
"""

from collections.abc import Collection

from msgspec import Struct

from fxlens.model import Graph, Node
from fxlens.model.walks import members_of, unfused
from fxlens.wording import listed
from planners.dependency.regrouping import regroup
from planners.dependency.structure import Link

_MOST_SUSPECTS = 8
_PARTITION = "partition"


class FusionVerdict(Struct):
    closed_by: list[str]
    """The fused nodes that closed the loop. Empty if it exists among the members too."""
    text: str
    remedy: str = ""
    """The fewest members to move, and the split, either of which ends a loop that fusion closed."""


def fused_by_partition(graph: Graph) -> Graph | None:
    """Returns the graph with one fused node for each partition, or None if it has no partitions."""
    if not any(node.partition is not None for node in graph.nodes):
        return None
    nodes: list[Node] = []
    fused: dict[str, Node] = {}
    for node in graph.nodes:
        if node.partition is None or node.op in ("placeholder", "output"):
            nodes.append(node)
            continue
        if node.partition not in fused:
            fused[node.partition] = Node(f"partition {node.partition}", _PARTITION)
            nodes.append(fused[node.partition])
        fused[node.partition].members.append(node)
    for unit in fused.values():
        unit.outputs = [value for member in unit.members for value in member.outputs]
        own = {value.name for value in unit.outputs}
        unit.reads = [edge for member in unit.members for edge in member.reads if edge.value not in own]
    return Graph(graph.name, graph.kind, nodes, inputs=graph.inputs)


def judge_cycle(graph: Graph, component: list[int], loop: list[Link]) -> FusionVerdict | None:
    """Judges whether fusion caused a cycle, or returns None if no node of the component lists members."""
    nodes = [graph.nodes[at] for at in component]
    fused = {node.name for node in nodes if node.members}
    if not fused:
        return None
    if survivor := _loop_when_opened(nodes, fused):
        text = f"The loop exists among the members too ({listed(survivor)}), so undoing the fusions would not break it."
        return FusionVerdict([], text)
    on_loop = [graph.nodes[at] for at, _ in loop if graph.nodes[at].members]
    of_partitions = any(node.op == _PARTITION for node in on_loop)
    only = "The graph itself has no cycle" if of_partitions else "The members alone are acyclic"
    only += ": the loop exists only through"
    culprits = [node for node in on_loop[:_MOST_SUSPECTS] if not _loop_when_opened(nodes, {node.name})]
    members = [part.name for node in nodes for part in unfused(node)]
    groups = {member.name: node.name for node in nodes for member in members_of(node)}
    remedy = regroup(members, _edges_when_opened(nodes, fused), groups).advice
    if not culprits:
        names = [node.name for node in on_loop]
        text = f"{only} fusion. Its shortest loop runs through the fused {listed(names)}."
        if of_partitions:
            text = f"{only} several partitions. Its shortest loop runs through {listed(names)}."
        return FusionVerdict(names, text, remedy)
    fusions = " together with ".join(_fusion_words(node) for node in culprits[:3])
    text = f"{only} {fusions}." + (" Undoing any one of them breaks it." if len(culprits) > 1 else "")
    return FusionVerdict([node.name for node in culprits], text + _what_runs_between(graph, loop, culprits[0]), remedy)


def judge_self_loop(node: Node) -> FusionVerdict | None:
    if not node.members:
        return None
    members = list(members_of(node))
    looped = [
        member.name
        for member in members
        if {value.name for value in member.outputs} & {edge.value for edge in member.reads if not edge.met}
    ]
    if survivor := looped or _loop_when_opened(members, ()):
        return FusionVerdict([], f"The loop exists among the members too ({listed(survivor)}).")
    text = f"The members alone are acyclic: the loop exists only through {_fusion_words(node)}."
    return FusionVerdict([node.name], text)


def _fusion_words(node: Node) -> str:
    members = listed([member.name for member in members_of(node)])
    return f"the {'grouping' if node.op == _PARTITION else 'fusion'} of {members} into {node.name}"


def _what_runs_between(graph: Graph, loop: list[Link], fused: Node) -> str:
    """Names what has to run between two members."""
    start = next(number for number, (at, _) in enumerate(loop) if graph.nodes[at] is fused)
    between = [graph.nodes[user] for _, user in loop[start:] + loop[:start]][:-1]
    needed = {edge.value for edge in between[0].reads}
    given = {value.name for value in between[-1].outputs}
    first = next((m for m in members_of(fused) if any(value.name in needed for value in m.outputs)), None)
    last = next((m for m in members_of(fused) if any(edge.value in given for edge in m.reads)), None)
    if first is None or last is None or first is last:
        return ""
    return f" {listed([node.name for node in between])} must run after {first.name} and before {last.name}."


def _loop_when_opened(nodes: list[Node], opened: Collection[str]) -> list[str]:
    """Returns the nodes that still lie on a cycle once the `opened` ones are replaced by their members."""
    import networkx as nx

    components = nx.strongly_connected_components(nx.DiGraph(_edges_when_opened(nodes, opened)))
    looped: set[str] = next((found for found in components if len(found) > 1), set())
    return [part.name for node in nodes for part in _parts(node, opened) if part.name in looped]


def _edges_when_opened(nodes: list[Node], opened: Collection[str]) -> list[tuple[str, str]]:
    parts = {node.name: _parts(node, opened) for node in nodes}
    producer = {value.name: part.name for group in parts.values() for part in group for value in part.outputs}
    edges: list[tuple[str, str]] = []
    for node in nodes:
        group = parts[node.name]
        accounted = {edge.value for part in group for edge in part.reads}
        accounted |= {value.name for value in node.outputs}
        # A dependency that was put on the fused node itself holds back every member.
        shared = [edge for edge in node.reads if edge.value not in accounted]
        for part in group:
            needed = dict.fromkeys(producer.get(edge.value) for edge in (*part.reads, *shared) if not edge.met)
            edges += [(name, part.name) for name in needed if name is not None and name != part.name]
    return edges


def _parts(node: Node, opened: Collection[str]) -> list[Node]:
    return unfused(node) if node.name in opened else [node]
