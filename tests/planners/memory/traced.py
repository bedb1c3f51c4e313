import torch

from fxlens.readers import read_sources
from fxlens.readers.source import Source


def printed(module, strides=True):
    text = module.print_readable(print_output=False, include_stride=strides)
    return read_sources([Source.from_text("graph.txt", text)]).graphs[0]


def dynamo_graph(function, *inputs, dynamic=False):
    seen = []
    torch.compiler.reset()
    torch.compile(function, backend=lambda gm, _: seen.append(gm) or gm, fullgraph=True, dynamic=dynamic)(*inputs)
    return seen[0]
