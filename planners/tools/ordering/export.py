"""An order as a Python file that applies it."""

from collections.abc import Sequence
from textwrap import fill

from fxlens.model import Graph

_FOR_FX = '''"""A node order from fxlens. Call `apply_order` on the GraphModule or fx.Graph that it was found for."""

{order}


def apply_order(module):
    graph = getattr(module, "graph", module)
    nodes = {{node.name: node for node in graph.nodes}}
    if nodes.keys() != set(ORDER):
        raise ValueError("This order was found for another graph.")
    for earlier, later in zip(ORDER, ORDER[1:]):
        if nodes[earlier].next is not nodes[later]:
            nodes[earlier].append(nodes[later])
    graph.lint()
    if module is not graph:
        module.recompile()
    return module
'''

_FOR_INDUCTOR = '''"""A node order from fxlens. Call `install()` before the model is compiled."""

{order}


def install():
    import torch._functorch.config
    from torch._inductor import config, memory

    # A cached compile would skip the hook, and a cache entry made here would outlive it.
    config.fx_graph_cache = False
    torch._functorch.config.enable_autograd_cache = False
    config.reorder_for_peak_memory = True
    inductor_reorder = memory.reorder_for_peak_memory

    def reorder(*args, **kwargs):
        nodes = inductor_reorder(*args, **kwargs)
        step = {{name: at for at, name in enumerate(ORDER)}}
        if step.keys() != {{node.get_name() for node in nodes}}:
            return nodes  # Another graph of the same program.
        for node in nodes:
            if any(step[needed.get_name()] > step[node.get_name()] for needed in node.mpi_node.pred_nodes):
                print(f"fxlens: order not applied, as {{node.get_name()}} would run too early")
                return nodes
        print(f"fxlens: order of {{len(nodes)}} nodes applied")
        return sorted(nodes, key=lambda node: step[node.get_name()])

    memory.reorder_for_peak_memory = reorder
'''


def why_not_exportable(graph: Graph) -> str | None:
    if graph.kind == "scheduler" and graph.stage == "pre_fusion":
        return "Fusion sorts the nodes again, so only an order of the post-fusion graph can be applied."
    return None


def export_order(graph: Graph, order: Sequence[int]) -> str:
    """Returns Python code that applies an order. Node names enter the code only as string literals."""
    literals = " ".join(ascii(graph.nodes[at].name).replace(" ", r"\x20") + "," for at in order)
    lines = fill(
        literals, 116, initial_indent="    ", subsequent_indent="    ", break_long_words=False, break_on_hyphens=False
    )
    return (_FOR_FX if graph.kind == "fx" else _FOR_INDUCTOR).format(order=f"ORDER = [\n{lines}\n]")
