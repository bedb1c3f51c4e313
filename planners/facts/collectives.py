"""The collectives that a graph issues, in order."""

from typing import NamedTuple

from fxlens.model import Arg, Dim, EdgeKind, Graph, Node, Seq, Value, references
from fxlens.model.sizes import element_count, format_type
from fxlens.model.walks import members_of
from fxlens.ops import argument
from fxlens.ops.kinds import Kind, OpKind, is_distributed, kind_of
from planners.facts import once_per_graph

MOST_INLINED = 200_000
"""Subgraphs that each call the next twice would otherwise double the list at every level."""
_SYNONYMS = {"reduceOp": "reduce_op", "red_op": "reduce_op", "tag": "group_name", "root": "src", "root_rank": "src"}
"""Other namespaces' names for the parameters of `_c10d_functional`."""


class Signature(NamedTuple):
    """What the members of a group must agree on. None is unknown, and agrees with anything."""

    op: str
    reduction: str | None
    dtypes: tuple[str, ...] | None
    elements: tuple[int, ...] | None
    """The element count of each input or, for an all-to-all with splits, of one row."""
    group_size: int | None
    source: int | None

    def difference(self, other: "Signature") -> str | None:
        words = ("op", "reduction", "dtype", "size", "group size", "source rank")
        pairs = zip(words, self, other, strict=True)
        return next((word for word, one, two in pairs if one is not None and two is not None and one != two), None)


class Collective(NamedTuple):
    node: str
    subgraph: tuple[str, ...]
    group: str | None
    signature: Signature
    inputs: list[Value]
    splits: tuple[tuple[int, ...], tuple[int, ...]] | None
    """For an all-to-all, the rows that it expects from each rank, and those that it sends to each."""
    waited_after: int | None = None
    """How many collectives have been issued when its result is first waited for."""

    @property
    def title(self) -> str:
        source = self.signature.source
        direction = "to" if self.signature.op in ("reduce", "gather") else "from"
        detail = self.signature.reduction if source is None else f"{direction} rank {source}"
        return f"{self.signature.op} ({detail})" if detail else self.signature.op

    @property
    def payload(self) -> str:
        types = [format_type(value) or "?" for value in self.inputs[:2]] or ["?"]
        return ", ".join(types) + (f" and {len(self.inputs) - 2} more" if len(self.inputs) > 2 else "")

    def __str__(self) -> str:
        return f"{self.title} of {self.payload}"


@once_per_graph
def collectives_of(graph: Graph) -> list[Collective]:
    """Lists the graph's collectives. Those of a subgraph count at each call of it. Sends and receives are left out."""
    return _collectives_of(graph, ())


def _collectives_of(graph: Graph, path: tuple[str, ...]) -> list[Collective]:
    found: list[Collective] = []
    targets = {node.target for node in graph.nodes}
    if graph.kind == "fx" and not graph.subgraphs and not any(map(is_distributed, targets)):
        return found
    pending: dict[str, int] = {}
    bodies = {key: _collectives_of(body, (*path, key)) for key, body in graph.subgraphs.items()}
    named = {node.name: bodies[node.target] for node in graph.nodes if bodies.get(node.target)} if bodies else {}
    for outer in graph.nodes:
        for node in members_of(outer) if outer.members else (outer,):
            op = kind_of(node.target)
            if op.kind is Kind.COLLECTIVE:
                pending.update(dict.fromkeys((value.name for value in node.outputs), len(found)))
                found.append(_collective(graph, node, op)._replace(node=outer.name, subgraph=path))
            elif op.kind is Kind.WAIT:
                for at in (pending[edge.value] for edge in node.reads if edge.value in pending and edge.keeps_alive):
                    found[at] = found[at]._replace(waited_after=found[at].waited_after or len(found))
            elif pending and node.target == "operator.getitem" and node.reads and node.reads[0].value in pending:
                pending[node.name] = pending[node.reads[0].value]
            elif named and node.op != "get_attr" and len(found) < MOST_INLINED:
                for name in (node.name, *(edge.value for edge in node.reads if _is_attribute(graph, edge.value))):
                    start = len(found)
                    found += [
                        one._replace(waited_after=one.waited_after and one.waited_after + start)
                        for one in named.get(name, ())
                    ]
    return found


def _is_attribute(graph: Graph, name: str) -> bool:
    return name in graph.index.position and graph.index.node(name).op == "get_attr"


def _collective(graph: Graph, node: Node, op: OpKind) -> Collective:
    assert op.collective is not None
    given = {_SYNONYMS.get(name, name): argument(node, at, name) for at, name in enumerate(op.parameters)}
    inputs = [] if op.payload is None else _inputs(graph, node, argument(node, op.payload, op.parameters[op.payload]))
    shapes = [value.shape for value in inputs]
    expects, sends = _numbers(given.get("output_split_sizes")), _numbers(given.get("input_split_sizes"))
    has_splits = given.get("input_split_sizes") not in (None, Seq([]))
    is_uneven = op.collective == "all-to-all" and (not node.args or has_splits)
    # A symbol's recorded value is that of one call, and ranks need not have compiled at the same call.
    counts = [element_count(_row(shape) if is_uneven else shape, {}) for shape in shapes]
    dtypes = tuple(value.dtype for value in inputs if value.dtype)
    group, reduction, size, source = map(given.get, ("group_name", "reduce_op", "group_size", "src"))
    signature = Signature(
        op.collective,
        reduction.lower() if isinstance(reduction, str) else None,
        dtypes if inputs and len(dtypes) == len(inputs) else None,
        tuple(count or 0 for count in counts) if inputs and None not in counts and not op.is_uneven else None,
        size if isinstance(size, int) else None,
        source if isinstance(source, int) else None,
    )
    splits = (expects, sends) if expects and sends else None
    return Collective(node.name, (), group if isinstance(group, str) else None, signature, inputs, splits)


def _row(shape: tuple[Dim, ...] | None) -> tuple[Dim, ...] | None:
    return None if shape is None else shape[1:]


def _numbers(arg: Arg) -> tuple[int, ...] | None:
    items = arg.items if isinstance(arg, Seq) else []
    numbers = tuple(item for item in items if isinstance(item, int))
    return numbers if len(numbers) == len(items) else None


def _inputs(graph: Graph, node: Node, payload: Arg) -> list[Value]:
    values = graph.index.values
    names = list(references([payload]))
    if not names:
        names = list(dict.fromkeys(edge.value for edge in node.reads if edge.kind is not EdgeKind.WEAK))
        names = names if "coalesced" in node.target or len(names) == 1 else []
    found = []
    for name in names:
        value, seen = values.get(name, Value(name)), {name}
        # A buffer that was written in place has a new name and no layout.
        while value.buffer and value.buffer.mutates and (earlier := value.buffer.mutates[0]) not in seen:
            seen.add(earlier)
            value = values.get(earlier, Value(earlier))
        found.append(value)
    return found
