"""Decodes the exported programs of an archive, and gives each one's inputs their roles."""

import json
import re
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any

import msgspec

from fxlens import limits
from fxlens.errors import Unreadable
from fxlens.model import Graph
from fxlens.readers.containers import torch_zip
from fxlens.readers.fx.pt2 import OLDER_PROGRAM, schema
from fxlens.readers.fx.pt2.nodes import Rebuilder
from fxlens.readers.source import Source

_PROGRAM = re.compile(rf"(?:[^/]+/)?models/[^/]+\.json|{OLDER_PROGRAM}")
_ROLES: dict[str, Any] = {
    "parameter": "parameter",
    "buffer": "buffer",
    "tensor_constant": "constant",
    "user_input": "argument",
    "constant_input": "argument",
}


def graphs_in(source: Source) -> Iterator[Graph]:
    with torch_zip.opened(source) as archive:
        members = [member for member in archive.infolist() if _PROGRAM.fullmatch(member.filename)]
        if not members:
            raise Unreadable(source.name, "this .pt2 archive holds no exported program. Use torch.export.save.")
        limits.TEXT.check(source.name, sum(member.file_size for member in members))
        programs = [(member.filename, _decode(archive.read(member), source.name)) for member in members]
    for member, program in programs:
        try:
            yield _graph(program.graph_module, PurePosixPath(member if len(programs) > 1 else source.name).stem)
        except RecursionError:
            raise Unreadable(source.name, "the graph in this archive is nested too deeply.") from None


def _decode(data: bytes, source: str) -> schema.Program:
    try:
        try:
            return msgspec.json.decode(data, type=schema.Program)
        except msgspec.ValidationError:
            raise
        except msgspec.DecodeError:
            # Older releases write Infinity and NaN bare, which only the standard library accepts.
            return msgspec.json.decode(msgspec.json.encode(json.loads(data, parse_constant=str)), type=schema.Program)
    except msgspec.ValidationError as error:
        raise Unreadable(source, f"the graph in this archive is not as torch.export writes it ({error}).") from None
    except (ValueError, OverflowError, RecursionError):
        raise Unreadable(source, "the graph in this archive is damaged, or nested too deeply.") from None


def _graph(saved: schema.GraphModule, name: str) -> Graph:
    specs = [next(iter(spec.items()), ("", schema.InputFacts())) for spec in saved.signature.input_specs]
    graph = Rebuilder(saved.graph, {}).graph(
        name, {at: facts.name for at, (_, facts) in enumerate(specs) if facts.name}
    )
    graph.stage = "export"
    for node, (kind, facts) in zip(graph.nodes[: len(saved.graph.inputs)], specs, strict=False):
        node.role = _ROLES.get(kind)
        path = facts.parameter_name or facts.buffer_name or facts.tensor_constant_name or ""
        node.module = path.rpartition(".")[0] or None
    return graph
