"""Pickles and `torch.save` files of GraphModules and networkx graphs. Nothing is run and no weight is loaded."""

import re
from collections.abc import Iterator

from fxlens.model import Graph
from fxlens.readers.containers import torch_zip
from fxlens.readers.protocol import reader
from fxlens.readers.source import Source

_PICKLE_START = re.compile(rb"\x80[\x02-\x05]|c(?:torch\.fx\.graph_module|copy_reg|networkx[\w.]+)\n\w+\n")
_PICKLE_MEMBER = re.compile(r"[^/]+/data\.pkl")


def recognises(source: Source) -> bool:
    if _PICKLE_START.match(source.head):
        return True
    names = torch_zip.member_names(source)
    if names is None:
        return _PICKLE_MEMBER.fullmatch(torch_zip.first_member(source)) is not None
    return torch_zip.pickle_member(names) is not None


@reader(recognises, takes="binary", order=20)
def read(source: Source) -> Iterator[Graph]:
    from fxlens.readers.fx.pickles.graphs import graphs_in

    return graphs_in(source)
