"""The archives of `torch.export.save`. Only the graph's JSON is read, never the weights."""

import re
from collections.abc import Iterator

from fxlens.model import Graph
from fxlens.readers.containers import torch_zip
from fxlens.readers.protocol import reader
from fxlens.readers.source import Source

OLDER_PROGRAM = "serialized_exported_program.json"
_FORMAT_RECORD = re.compile(r"(?:[^/]+/)?archive_format")
_FIRST_MEMBER = re.compile(
    rf"[^/]+/(?:data/(?:weights|constants|aotinductor)/.+|models/.+|archive_format)|{OLDER_PROGRAM}"
)


def recognises(source: Source) -> bool:
    names = torch_zip.member_names(source)
    if names is None:
        return _FIRST_MEMBER.fullmatch(torch_zip.first_member(source)) is not None
    return any(name == OLDER_PROGRAM or _FORMAT_RECORD.fullmatch(name) for name in names)


@reader(recognises, takes="binary", order=10)
def read(source: Source) -> Iterator[Graph]:
    from fxlens.readers.fx.pt2.programs import graphs_in

    return graphs_in(source)
