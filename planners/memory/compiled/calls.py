"""Which scheduler nodes share one call in the generated code."""

from fxlens.model import Graph, Node

_MOST_ARGUMENTS = 500  # Past this many, the C++ backend starts a new function.


def is_nop(node: Node) -> bool:
    return node.op == "NopKernelSchedulerNode"


def is_extern(node: Node) -> bool:
    return "Extern" in node.op


def is_pick(node: Node) -> bool:
    """Whether a node takes one result out of a kernel's tuple."""
    facts = node.outputs[0].buffer if node.outputs else None
    return facts is not None and facts.type == "MultiOutput"


def call_spans(graph: Graph) -> tuple[list[int], list[int]]:
    """Returns the first and the last node of each node's call. Neighbouring CPU loops share one C++ function."""
    nodes = graph.nodes
    starts, ends = list(range(len(nodes))), list(range(len(nodes)))
    start, arguments = 0, set[str]()
    for at, node in enumerate(nodes):
        value = node.outputs[0] if node.outputs else None
        if value is None or value.device != "cpu" or is_extern(node):
            start = at + 1
            continue
        if (
            start == at
            or len(arguments) > _MOST_ARGUMENTS
            or (value.buffer and "Template" in (value.buffer.type or ""))
        ):
            start, arguments = at, set()
        starts[at] = start
        arguments.add(node.outputs[-1].name)
        for edge in node.reads:
            arguments.add(edge.value)
    for at in range(len(nodes) - 1, 0, -1):
        if starts[at] < at:
            ends[at - 1] = ends[at]
    return starts, ends
