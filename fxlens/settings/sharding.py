"""Lays `--mesh` and `--placement` over a bundle, and lists the inputs that the latter may name."""

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import NamedTuple

from msgspec.structs import replace

from fxlens.errors import Unreadable
from fxlens.model import Bundle, Graph, Mesh, Node, Value, ValueKind
from fxlens.model.placements import mesh_fault, normalised, placement_fault, split_placements
from fxlens.model.sharding import Placements, ShardingFacts
from fxlens.wording import listed


class Input(NamedTuple):
    """A tensor whose placements a user may set."""

    value: Value
    node: Node
    parameter: str | None = None
    """Its name within the module, if `node` calls one."""

    def matches(self, pattern: str) -> bool:
        names = [self.value.name] if self.parameter else [self.value.name, self.node.target]
        # Dynamo calls one input both L_x_ and l_x_.
        return any(fnmatchcase(name.lower(), pattern.lower()) for name in names)


def module_tensors(graph: Graph, node: Node) -> list[Input]:
    from fxlens.readers.text.printed import annotated_value

    record = graph.modules.get(node.target)
    tensors = record.tensors.items() if record else ()
    return [Input(annotated_value(f"{node.target}.{name}", text), node, name) for name, text in tensors]


def tensor_inputs(graph: Graph) -> list[Input]:
    found = []
    for node in graph.nodes:
        if node.op == "call_module":
            found += module_tensors(graph, node)
        elif node.op in ("placeholder", "get_attr") and node.target not in graph.subgraphs:
            tensors = (value for value in node.outputs if value.kind in (ValueKind.TENSOR, ValueKind.UNKNOWN))
            found += [Input(value, node) for value in tensors]
    return found


def records_placements(graph: Graph) -> bool:
    """Whether the file itself says how the graph is sharded."""
    return any(
        not (node.sharding and node.sharding.assumed)
        and (node.sharding or any(value.placements for value in node.outputs))
        for node in graph.nodes
    )


def with_sharding(bundle: Bundle, mesh_text: str | None, placements: Mapping[str, str]) -> Bundle:
    """Gives a mesh to the graphs that have none, and placements to the inputs of graphs that record none.

    A key of `placements` is an input's name, its attribute path, or a pattern with `*`. The last match wins.
    """
    graphs = bundle.graphs
    if mesh_text and mesh_text.strip():
        mesh = parse_mesh(mesh_text)
        graphs = [_with_mesh(graph, mesh) for graph in graphs]
    if placements:
        used: set[str] = set()
        graphs = [graph if records_placements(graph) else _with_inputs(graph, placements, used) for graph in graphs]
        for pattern in placements:
            if pattern not in used:
                raise Unreadable("--placement", _why_unused(pattern, bundle))
    return replace(bundle, graphs=graphs)


def parse_mesh(text: str) -> Mesh:
    """Parses a mesh such as `dp=2,tp=4`, or without names `2,4` or `2x4`."""
    entries = [entry.strip() for entry in re.split(r",|(?<=[0-9])\s*[x×]\s*(?=[0-9])", text.strip().strip("()[],"))]
    names, sizes = [], []
    for entry in entries:
        name, _, size = (part.strip() for part in entry.rpartition("="))
        if not re.fullmatch(r"[0-9]{1,9}", size) or not re.fullmatch(r"[\w.-]*", name):
            raise Unreadable("--mesh", f"{entry!r} is not of the form tp=4.")
        names.append(name)
        sizes.append(int(size))
    if any(names) and (not all(names) or len(set(names)) < len(names)):
        raise Unreadable("--mesh", "give each dimension a name of its own, as in dp=2,tp=4.")
    mesh = Mesh(tuple(sizes), tuple(names) if any(names) else None)
    if fault := mesh_fault(mesh):
        raise Unreadable("--mesh", fault)
    return mesh


def _with_mesh(graph: Graph, mesh: Mesh) -> Graph:
    mesh = graph.mesh or mesh
    return replace(graph, mesh=mesh, subgraphs={key: _with_mesh(body, mesh) for key, body in graph.subgraphs.items()})


def _with_inputs(graph: Graph, placements: Mapping[str, str], used: set[str]) -> Graph:
    changed: dict[str, Node] = {}
    for tensor in tensor_inputs(graph):
        if not (patterns := [pattern for pattern in placements if tensor.matches(pattern)]):
            continue
        used.update(patterns)
        words = _checked(tensor.value, placements[patterns[-1]], graph.mesh)
        node = changed.get(tensor.node.name, tensor.node)
        if tensor.parameter:
            parameters = (node.sharding.parameters if node.sharding else {}) | {tensor.parameter: words}
            changed[node.name] = replace(node, sharding=ShardingFacts(assumed=True, parameters=parameters))
        else:
            outputs = [replace(tensor.value, placements=words)]
            changed[node.name] = replace(node, outputs=outputs, sharding=ShardingFacts(assumed=True))
    return replace(graph, nodes=[changed.get(node.name, node) for node in graph.nodes]) if changed else graph


def _checked(value: Value, text: str, mesh: Mesh | None) -> Placements:
    if mesh is None:
        raise Unreadable("--placement", "placements need a mesh. Give one, such as --mesh tp=4.")
    if (words := split_placements(text)) is None:
        raise Unreadable("--placement", f"{text!r} is not a list of placements such as S(0), R or S(1)P(sum).")
    ndim = None if value.shape is None else len(value.shape)
    if fault := placement_fault(words, ndim, len(mesh.shape)):
        raise Unreadable("--placement", f"{value.name} cannot be {text}: {fault}.")
    return normalised(words, ndim)


def _why_unused(pattern: str, bundle: Bundle) -> str:
    inputs = [tensor for graph in bundle.graphs for tensor in tensor_inputs(graph)]
    if any(tensor.matches(pattern) for tensor in inputs):
        return f"{pattern} is an input of a graph that records its own placements, which cannot be changed."
    names = list(dict.fromkeys(tensor.value.name for tensor in inputs))
    return f"no input is named {pattern}." + (f" The inputs are {listed(names, 8)}." if names else "")
