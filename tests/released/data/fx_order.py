"""A node order from fxlens. Call `apply_order` on the GraphModule or fx.Graph that it was found for."""

ORDER = [
    'x_1', 'repeat', 'sum_1', 'repeat_1', 'sum_2', 'add', 'output',
]


def apply_order(module):
    graph = getattr(module, "graph", module)
    nodes = {node.name: node for node in graph.nodes}
    if nodes.keys() != set(ORDER):
        raise ValueError("This order was found for another graph.")
    for earlier, later in zip(ORDER, ORDER[1:]):
        if nodes[earlier].next is not nodes[later]:
            nodes[earlier].append(nodes[later])
    graph.lint()
    if module is not graph:
        module.recompile()
    return module
