"""The form in which a bundle passes between the server and a worker.

Nodes go column by column, and a column that is empty or repeats itself goes only once. That is under a third of the
bytes of plain JSON. The unpacked nodes take under half the memory, because they share their names and their empty
lists, so an unpacked graph must never be changed in place.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import accumulate, chain, pairwise, repeat
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import astuple, force_setattr, replace

from fxlens.limits import collector_paused
from fxlens.model import Bundle, Edge, Graph, Node, Ref, Value
from fxlens.model.notes import decode_note, encode_note

_BATCH = 4096
"""This many nodes are packed at a time. They fit the processor's cache, and other threads run between batches."""
_NESTED: dict[str, Any] = {"reads": Edge, "outputs": Value}
_NAMES = {"name", "value", "storage"}
_REPEATING = {"op", "target", "module", "source", "kind", "dtype", "shape", "stride", "device", "placements", "role"}


class _Column(msgspec.Struct, array_like=True):
    cells: bytes = b""
    """The column's values as JSON. It is empty if all are the field's default."""
    codes: list[int] | None = None
    """If set, `cells` holds the distinct ones, and this says which is whose."""
    rows: "list[_Column] | None" = None
    """For a field that holds lists of structs: those of all cells, while `codes` has each cell's length."""


class PackedGraph(msgspec.Struct):
    head: bytes
    """The graph without its nodes and subgraphs, as JSON."""
    batches: list[bytes] | None
    """None if the nodes are those of a graph that the other side has."""
    subgraphs: "dict[str, PackedGraph]"

    @classmethod
    def of(cls, graph: Graph, known: Graph | None = None) -> "PackedGraph":
        """Leaves out the nodes that the graph has in common with `known`, which `unpack` then needs."""
        head = msgspec.json.encode(replace(graph, nodes=[], subgraphs={}), enc_hook=encode_note)
        bodies = {key: cls.of(body, known and known.subgraphs.get(key)) for key, body in graph.subgraphs.items()}
        if known and known.nodes is graph.nodes:
            return cls(head, None, bodies)
        return cls(head, list(batches_of(graph)), bodies)

    def unpack(self, known: Graph | None = None) -> Graph:
        graph = msgspec.json.decode(self.head, type=Graph, dec_hook=decode_note)
        graph.subgraphs = {key: body.unpack(known and known.subgraphs.get(key)) for key, body in self.subgraphs.items()}
        if self.batches is None:
            assert known
            graph.nodes = known.nodes
        for batch in self.batches or ():
            graph.nodes += nodes_in(batch)
        return graph


class Packed(msgspec.Struct):
    head: bytes
    """The bundle without its graphs, as JSON."""
    graphs: list[PackedGraph | None]
    """None for one that the other side has."""

    @classmethod
    @collector_paused()
    def of(cls, bundle: Bundle, known: Bundle | None = None) -> "Packed":
        """Leaves out what the bundle has in common with `known`, of which it is a changed copy."""
        pairs = zip(bundle.graphs, known.graphs if known else repeat(None), strict=False)
        graphs = [None if graph is old else PackedGraph.of(graph, old) for graph, old in pairs]
        return cls(msgspec.json.encode(replace(bundle, graphs=[]), enc_hook=encode_note), graphs)

    @collector_paused()
    def unpack(self, known: Bundle | None = None) -> Bundle:
        bundle = msgspec.json.decode(self.head, type=Bundle, dec_hook=decode_note)
        for packed, old in zip(self.graphs, known.graphs if known else repeat(None), strict=False):
            graph = packed.unpack(old) if packed else old
            assert graph
            bundle.graphs.append(graph)
        return bundle


def batches_of(graph: Graph) -> Iterator[bytes]:
    for at in range(0, len(graph.nodes), _BATCH):
        nodes = graph.nodes[at : at + _BATCH]
        yield msgspec.msgpack.encode((len(nodes), _columns(Node, nodes)))


def nodes_in(batch: bytes) -> list[Node]:
    count, columns = msgspec.msgpack.decode(batch, type=tuple[int, list[_Column]])
    names: dict[str, str] = {}
    nodes: list[Node] = _structs(Node, count, columns, names)
    for node in nodes:
        if node.target == node.name:
            node.target = node.name
        for arg in node.args:
            if type(arg) is Ref:
                force_setattr(arg, "name", names.get(arg.name, arg.name))
    return nodes


def holding(nodes: Sequence[list[Node]]) -> Bundle:
    """Returns what the other side knows of a bundle once it has the nodes of each graph."""
    return Bundle([Graph("", "fx", each) for each in nodes])


class _Field(NamedTuple):
    name: str
    default: Callable[[], object]
    decode: Callable[[bytes], list[Any]]


@cache
def _fields(kind: type[msgspec.Struct]) -> list[_Field]:
    def described(field: msgspec.structs.FieldInfo) -> _Field:
        factory = field.default_factory
        cells: Any = list[field.type]  # type: ignore[name-defined]
        default = factory if callable(factory) else lambda: field.default
        return _Field(field.name, default, msgspec.json.Decoder(cells).decode)

    return [described(field) for field in msgspec.structs.fields(kind)]


def _columns(kind: type[msgspec.Struct], structs: Sequence[Any]) -> list[_Column]:
    columns = []
    for field, cells in zip(_fields(kind), zip(*map(astuple, structs), strict=True), strict=False):
        if cells[0] == (default := field.default()) and cells.count(default) == len(cells):
            columns.append(_Column())
        elif field.name in _NESTED:
            rows = _columns(_NESTED[field.name], list(chain.from_iterable(cells)))
            columns.append(_Column(codes=list(map(len, cells)), rows=rows))
        elif field.name in _REPEATING:
            codes = {cell: code for code, cell in enumerate(dict.fromkeys(cells))}
            columns.append(_Column(msgspec.json.encode(list(codes)), list(map(codes.__getitem__, cells))))
        else:
            columns.append(_Column(msgspec.json.encode(cells)))
    return columns


def _structs(kind: type[msgspec.Struct], count: int, columns: list[_Column], names: dict[str, str]) -> list[Any]:
    filled: list[Any] = []
    for field, column in zip(_fields(kind), columns, strict=True):
        if column.rows is not None:
            ends = [0, *accumulate(column.codes or ())]
            inner = _structs(_NESTED[field.name], ends[-1], column.rows, names)
            filled.append([inner[start:stop] for start, stop in pairwise(ends)])
        elif not column.cells:
            filled.append(repeat(field.default(), count))
        else:
            cells = field.decode(column.cells)
            if column.codes is not None:
                filled.append(map(cells.__getitem__, column.codes))
            else:
                filled.append(map(names.setdefault, cells, cells) if field.name in _NAMES else cells)
    return list(map(kind, *filled))
