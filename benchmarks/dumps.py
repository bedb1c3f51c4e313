"""From a live graph to its text, and from text to what fxlens reads."""

from typing import Any

import torch

from fxlens.model import Graph
from fxlens.readers import read_sources
from fxlens.readers.source import Source
from fxlens.settings import Settings, apply_settings


def printed(graph: Any, strides: bool = False) -> str:
    """An fx.Graph or GraphModule as `print_readable` prints it."""
    module = graph if isinstance(graph, torch.fx.GraphModule) else torch.fx.GraphModule(torch.nn.Module(), graph)
    return str(module.print_readable(print_output=False, include_stride=strides))


def dynamo_text(function: Any, *args: Any) -> str:
    texts = []

    def backend(module: Any, _: Any) -> Any:
        texts.append(printed(module))
        return module.forward

    torch.compiler.reset()
    torch.compile(function, backend=backend, fullgraph=True, dynamic=False)(*args)
    return texts[0]


def uploaded(text: str, **settings: Any) -> Graph:
    return apply_settings(read_sources([Source.from_text("graph.txt", text)]), Settings(**settings)).graphs[0]
