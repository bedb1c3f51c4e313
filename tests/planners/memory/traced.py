import torch

from fxlens.readers import read_sources
from fxlens.readers.source import Source


def printed(module, strides=True):
    text = module.print_readable(print_output=False, include_stride=strides)
    return read_sources([Source.from_text("graph.txt", text)]).graphs[0]


def dynamo_graph(function, *inputs):
    seen = []
    torch.compile(function, backend=lambda module, _: seen.append(module) or module, fullgraph=True, dynamic=False)(
        *inputs
    )
    return seen[0]
