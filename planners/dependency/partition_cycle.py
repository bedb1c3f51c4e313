from collections.abc import Iterator
from itertools import islice

from fxlens.model import Graph
from fxlens.wording import listed
from planners.dependency.fusion import fused_by_partition
from planners.dependency.structure import Structure
from planners.dependency.why import MOST_STEPS, explain_partitions
from planners.findings import Finding, MarkedEdge, Severity, rule


@rule("partition-cycle", Severity.ERROR, order=1)
def partition_cycle(graph: Graph) -> Iterator[Finding]:
    """Two partitions depend on each other, or a partition and a node outside it do. The graph itself has no cycle.

    Why it matters: a partition runs as a unit, so no order can run them. PyTorch raises "Invalid partition, found
    dependency cycles" or "cycle exists between partitions!". Sorting the graph does not help.

    Fix: move the nodes that the finding names, or split the partition where it says. Two nodes may share a partition
    only if no path from one to the other leaves it, where each other partition counts as one node.
    """
    if (fused := fused_by_partition(graph)) is None:
        return
    for component, why in explain_partitions(Structure(fused)):
        units = [fused.nodes[at] for at in component]
        holder = {part.name: unit.name for unit in units for part in unit.members or [unit]}
        on_loop = dict.fromkeys(step.producer for step in why.loop)
        crossing = [
            (producer, user.name)
            for user in graph.nodes
            if user.name in holder
            for at in graph.index.predecessors[graph.index.position[user.name]]
            if holder.get(producer := graph.nodes[at].name, holder[user.name]) != holder[user.name]
        ]
        edges = [MarkedEdge(*ends, f"{holder[ends[1]]} waits") for ends in islice(crossing, MOST_STEPS)]
        waiting = listed(list(dict.fromkeys([*on_loop, *(unit.name for unit in units)])), 4)
        path = listed([" → ".join(ends) for ends in crossing], 4)
        message = f"{waiting} wait for each other, through {path}."
        names = list(dict.fromkeys(name for ends in crossing for name in ends))
        yield Finding.at(names, message, why.evidence(), why.remedy, edges)
