"""The files of the main job, which runs in two browsers."""

import pickle

import networkx as nx
import torch


def pickle_with_a_cycle(path):
    """Returns the nodes of the cycle, as networkx finds them in the live graph."""
    module = torch.fx.symbolic_trace(torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.ReLU(), torch.nn.Linear(4, 2)))
    hidden = list(module.graph.nodes)[1]
    with module.graph.inserting_after(hidden):
        lowered = module.graph.call_method("half", (hidden,))
    with module.graph.inserting_after(lowered):
        raised = module.graph.call_method("float", (lowered,))
    hidden.replace_all_uses_with(raised)
    module.recompile()
    path.write_bytes(pickle.dumps(module))
    edges = nx.DiGraph((source.name, node.name) for node in module.graph.nodes for source in node.all_input_nodes)
    return max(nx.strongly_connected_components(edges), key=len)


def printed_transformer(path):
    """Returns the names of its nodes."""
    block = torch.nn.TransformerEncoderLayer(32, 4, 64, dropout=0, batch_first=True)
    program = torch.export.export(block, (torch.randn(2, 16, 32),))
    path.write_text(program.graph_module.print_readable(print_output=False))
    return {node.name for node in program.graph.nodes}
