"""The order that Inductor starts from, before it reorders for memory."""

import re

from fxlens.model import Graph
from planners.ordering.orders import post_order

OPERATION = re.compile(r"op(\d{1,18})")


def order_after_fusion(graph: Graph) -> list[int]:
    """The order in which fusion leaves the nodes: by their lowest number, each preceded by what it still needs."""
    producer = graph.index.producer
    lowest = [min(map(int, OPERATION.findall(node.name)), default=at) for at, node in enumerate(graph.nodes)]
    needs = [
        [producer[name] for name in sorted(edge.value for edge in node.reads if not edge.met) if name in producer]
        for node in graph.nodes
    ]
    return post_order(sorted(range(len(lowest)), key=lowest.__getitem__), needs)
