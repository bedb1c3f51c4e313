"""Graphs that PyTorch made, and edits of the kind that a pass makes."""

import functools

import torch
from torch.fx.experimental.proxy_tensor import make_fx

from fxlens.readers import read_sources
from fxlens.readers.source import Source
from fxlens.settings import Settings, apply_settings

aten = torch.ops.aten


def read(module, **settings):
    """As a user would hand it over."""
    text = module.print_readable(print_output=False)
    return apply_settings(read_sources([Source.from_text("graph.txt", text)]), Settings(**settings)).graphs[0]


def copy_of(module):
    graph = torch.fx.Graph()
    graph.output(graph.graph_copy(module.graph, {}))
    return torch.fx.GraphModule(module, graph)


def transformer(layers=3, batch=2, dtype=torch.float32):
    return copy_of(_transformer(layers, batch, dtype))


@functools.cache
def _transformer(layers, batch, dtype):
    layer = torch.nn.TransformerEncoderLayer(16, 2, 32, dropout=0.0, batch_first=True, dtype=dtype)
    model = torch.nn.TransformerEncoder(layer, layers, enable_nested_tensor=False)
    return make_fx(model)(torch.randn(batch, 4, 16, dtype=dtype))


def calls(module, target=None):
    return [node for node in module.graph.nodes if node.op == "call_function" and target in (None, node.target)]


def wrap(module, node, *ops, spare_first=False):
    """Chains `ops` behind `node` and redirects its users. Unless the chain's head is spared, that closes a loop."""
    chain = [node]
    for op in ops:
        with module.graph.inserting_after(chain[-1]):
            chain.append(module.graph.call_function(op, (chain[-1],)))
        chain[-1].meta = dict(node.meta)
    node.replace_all_uses_with(chain[-1], delete_user_cb=lambda user: not (spare_first and user is chain[1]))
    return [link.name for link in chain[1:]]
