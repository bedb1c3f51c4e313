"""Unpickles a file into inert records, and finds the graphs among them."""

import io
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import IO, Any, cast

from fxlens.errors import Unreadable
from fxlens.model import Graph
from fxlens.readers.containers import torch_zip
from fxlens.readers.fx.pickles.digraph import Digraph, is_networkx_graph
from fxlens.readers.fx.pickles.modules import GraphModules, is_graph_module
from fxlens.readers.fx.pickles.records import Budget, Record, Refused, fields
from fxlens.readers.fx.pickles.tensors import tensor_value
from fxlens.readers.fx.pickles.unpickler import InertUnpickler
from fxlens.readers.source import Source

_LEGACY_SAVE = 0x1950A86A20F9469CFC6C
_HOW_TO_TRACE = "Save a torch.fx.GraphModule or a torch.export program, or record the run with `fxlens run`."


def graphs_in(source: Source) -> Iterator[Graph]:
    """Yields every graph in the pickle, also from inside a dict, a list or another object."""
    try:
        yield from _graphs(*_load(source), PurePosixPath(source.name).stem or "graph")
    except Refused as refusal:
        raise Unreadable(source.name, str(refusal)) from None


def _load(source: Source) -> tuple[Any, int]:
    if not source.head.startswith(b"PK"):
        with source.open() as stream:
            return _unpickle(stream)
    with torch_zip.opened(source) as archive:
        member = torch_zip.pickle_member(archive.namelist())
        if member is None or member.replace("data.pkl", "constants.pkl") in archive.namelist():
            raise Refused(f"this is a TorchScript archive, which holds no FX graph. {_HOW_TO_TRACE}")
        with archive.open(member) as packed:
            return _unpickle(io.BufferedReader(cast(io.RawIOBase, packed)))


def _unpickle(stream: IO[bytes]) -> tuple[Any, int]:
    """Returns the pickled object, and how many objects it took to build."""
    unpickler = InertUnpickler(stream)
    root = unpickler.load()
    if type(root) is int and root == _LEGACY_SAVE:
        # A version and a description of the system come before the object.
        _, _, root = unpickler.load(), unpickler.load(), unpickler.load()
    return root, unpickler.object_count


def _graphs(root: Any, object_count: int, name: str) -> list[Graph]:
    budget = Budget(object_count)
    modules = GraphModules(budget)
    found, has_tensors = _search(root, name)
    if found:
        return [
            modules.read(record, label) if is_graph_module(record) else Digraph(record, budget).graph(label)
            for record, label in found
        ]
    if isinstance(root, Record) and "_modules" in fields(root):
        kind = root.maker.rpartition(".")[2][:80]
        raise Refused(f"this is a {kind} module that was never traced, so it holds no graph. {_HOW_TO_TRACE}")
    if has_tensors:
        raise Refused(f"this is a state_dict or other saved tensors, and holds no graph. {_HOW_TO_TRACE}")
    raise Refused("this pickle holds neither a GraphModule nor a networkx graph.")


def _search(root: Any, name: str) -> tuple[list[tuple[Record, str]], bool]:
    """Returns the outermost graphs, each with the last dict key on the way to it, and whether there are tensors."""
    found = []
    has_tensors = False
    seen = set()
    pending = [(root, name)]
    while pending:
        thing, label = pending.pop()
        if not isinstance(thing, Record | dict | list | tuple) or id(thing) in seen:
            continue
        seen.add(id(thing))
        if is_graph_module(thing) or is_networkx_graph(thing):
            found.append((cast(Record, thing), label))
        elif tensor_value("", thing):
            has_tensors = True
        elif isinstance(thing, Record):
            pending += [(thing.items, label), (thing.state, label), (thing.args, label)]
        elif isinstance(thing, dict):
            for key, item in reversed(thing.items()):
                pending.append((item, key[:200] if isinstance(key, str) and key[:1] != "_" else label))
        else:
            pending += [(item, label) for item in reversed(thing)]
    return found, has_tensors
