"""What the readers of sharding plans and of AutoParallel's solutions have in common."""

import json
import re
from collections import Counter
from typing import TypeVar

import msgspec

from fxlens.errors import Unreadable
from fxlens.model import Arg, Dim, Edge, Graph, Mesh, Node, Ref, Value, ValueKind
from fxlens.model.placements import mesh_fault, split_placements
from fxlens.model.sharding import Placements, Results, ShardingFacts
from fxlens.model.sizes import dtype_abbreviation
from fxlens.readers.source import Source

_File = TypeVar("_File")
_BUILT_IN = re.compile(r"<built-in function (\w+)>")


def decode(source: Source, schema: type[_File], what: str) -> _File:
    try:
        # Python's own parser, because a cost may be spelled Infinity or NaN.
        return msgspec.convert(json.loads(source.text), schema, strict=False)
    except msgspec.ValidationError as error:
        raise Unreadable(source.name, f"this is not a valid {what}: {error}.") from error
    except (ValueError, RecursionError) as error:
        raise Unreadable(source.name, f"this {what} is cut short or damaged: {error}.") from error


def placements_of(text: str | None) -> Placements | None:
    """Parses placements. A spelling that is not PyTorch's stays one word, which can still be shown and compared."""
    if text is None or text in ("None", ""):
        return None
    return split_placements(text) or (text,)


def planned_node(
    name: str, op: str, facts: ShardingFacts, shape: list[Dim] | None, dtype: str | None, results: Results, many: bool
) -> Node:
    """Builds a node of a plan. `many` says that the op returns a tuple, whose parts have no known shapes."""
    inputs = [planned.name for planned in facts.inputs or ()]
    args: list[Arg] = [Ref(used) for used in inputs]
    reads = [Edge(used) for used in dict.fromkeys(inputs)]
    if op == "output":
        return Node(name, op, args=args, reads=reads)
    if many:
        parts = [Value(f"{name}[{at}]", placements=placements) for at, placements in enumerate(results)]
        value = Value(name, ValueKind.TUPLE, items=parts)
    else:
        kind = ValueKind.UNKNOWN if shape is None else ValueKind.TENSOR
        value = Value(name, kind, dtype_abbreviation(dtype or ""), None if shape is None else tuple(shape))
        value.placements = results[0] if results else None
    if op in ("placeholder", "get_attr"):
        return Node(name, op, name, outputs=[value], sharding=facts)
    target = _BUILT_IN.sub(r"operator.\1", op).removeprefix("torch.ops.")
    return Node(name, "call_function", target, args, reads=reads, outputs=[value], sharding=facts)


def planned_graph(source: Source, name: str, mesh: Mesh, nodes: list[Node]) -> Graph:
    if fault := mesh_fault(mesh):
        raise Unreadable(source.name, fault)
    if not nodes:
        raise Unreadable(source.name, "it lists no nodes.")
    names = Counter(node.name for node in nodes)
    for node in nodes:
        if names[node.name] > 1:
            raise Unreadable(source.name, f"{names[node.name]} nodes are named {node.name}.")
        root = node.sharding.cluster_root if node.sharding else None
        if root is not None and root not in names:
            raise Unreadable(source.name, f"{node.name} is linked to {root}, which is not among the nodes.")
    return Graph(name, "fx", nodes, mesh=mesh)
