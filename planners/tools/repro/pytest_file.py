"""Writes a repro as a pytest file that needs only torch.

The file's code is copied from the modules of `checks`, which are read here and never imported. The upload enters
it only as one literal of strings and numbers, so no text of the upload can become code.
"""

import ast
import math
from importlib import resources
from typing import Any

import msgspec

from fxlens.model import Arg, Call, Graph, Name, Node, Ref, Seq, references
from fxlens.model.sizes import TORCH_DTYPES, evaluate, symbols
from fxlens.model.walks import members_of
from fxlens.ops import op_keys
from planners.devices.ownership import rank_of
from planners.tools.repro.reduce import Repro

_MODULES = ("rebuild", "order", "passes", "sharding", "hazards")
_GENERIC_CHECK = "check_pattern"
_EXAMPLE_SIZE = 64
_HEADER = '''"""A graph that fxlens cut down to one fault. The test fails for as long as the fault is in the graph.

`rebuild` gives the torch.fx nodes by name. To test a fix, apply it to their graph before the check.
"""'''


def pytest_source(repro: Repro) -> str:
    imports, definitions = _read_checks()
    check = f"check_{repro.finding.rule.replace('-', '_')}"
    check = check if check in definitions else _GENERIC_CHECK
    needed = _needed(["rebuild", check], definitions)
    words = {word.id for name in needed for word in ast.walk(definitions[name][0]) if isinstance(word, ast.Name)}
    finding = repro.finding
    fault = {"rule": finding.rule, "nodes": finding.nodes, "message": finding.message, "graph": repro.position}
    test = (
        f"def test_{check.removeprefix('check_')}() -> None:\n"
        "    graphs = [rebuild(record) for record in GRAPHS]\n"
        f"    {check}(graphs, graphs[FAULT['graph']], FAULT['nodes'])"
    )
    graphs = "".join(f"    {_graph_literal(graph)},\n" for graph in repro.bundle.graphs)
    head = [_HEADER, "\n".join(line for name, line in imports.items() if name in words), f"FAULT = {fault!a}"]
    parts = ["\n\n".join([*head, f"GRAPHS = [\n{graphs}]"]), *(definitions[name][1] for name in needed), test]
    return "\n\n\n".join(parts) + "\n"


def _read_checks() -> tuple[dict[str, str], dict[str, tuple[ast.stmt, str]]]:
    """Returns the checks' import lines and top-level definitions, each by the name that it binds."""
    imports: dict[str, str] = {}
    definitions: dict[str, tuple[ast.stmt, str]] = {}
    for module in _MODULES:
        source = resources.files(__package__).joinpath("checks", f"{module}.py").read_text(encoding="utf-8")
        lines = source.splitlines()
        for statement in ast.parse(source).body:
            first = min(part.lineno for part in (statement, *getattr(statement, "decorator_list", ())))
            text = "\n".join(lines[first - 1 : statement.end_lineno])
            match statement:
                case ast.Import(names):
                    imports[names[0].asname or names[0].name] = text
                case ast.ImportFrom(origin, names) if origin and not origin.startswith("planners"):
                    imports |= {alias.name: f"from {origin} import {alias.name}" for alias in names}
                case ast.FunctionDef(name) | ast.Assign([ast.Name(name)]):
                    definitions[name] = statement, text
    return dict(sorted(imports.items(), key=lambda item: ("torch" in item[1], item[1][0] == "f", item[1]))), definitions


def _needed(roots: list[str], definitions: dict[str, tuple[ast.stmt, str]]) -> list[str]:
    for name in roots:
        used = {word.id for word in ast.walk(definitions[name][0]) if isinstance(word, ast.Name)}
        roots += used & definitions.keys() - set(roots)
    return [name for name in definitions if name in roots]


def _graph_literal(graph: Graph) -> str:
    record = _graph(graph)
    nodes = "".join(f"        {node!a},\n" for node in record.pop("nodes"))
    facts = "".join(f"{key!a}: {value!a}, " for key, value in record.items())
    return f"{{{facts}'nodes': [\n{nodes}    ]}}"


def _graph(graph: Graph) -> dict[str, Any]:
    """Returns the record from which a test rebuilds a graph.

    A scheduler graph becomes an FX graph too: an opaque call for each node, which reads the nodes it waits for.
    """
    record = {
        "rank": rank_of(graph),
        "mesh": list(graph.mesh.shape) if graph.mesh else None,
        "declared": msgspec.to_builtins(graph.declarations) or None,
        "subgraphs": {key: _graph(body) for key, body in graph.subgraphs.items()} or None,
        "nodes": [_node(graph, node) for node in graph.nodes],
    }
    return {key: value for key, value in record.items() if value is not None}


def _node(graph: Graph, node: Node) -> dict[str, Any]:
    record: dict[str, Any] = {"name": node.name, "op": node.op, "target": node.target}
    made_by, known = graph.index.producer, graph.index.values
    needed = [edge.value for edge in node.reads if not edge.met and (edge.value in made_by or edge.value not in known)]
    if graph.kind == "fx" and set(needed) <= set(references([*node.args, *node.kwargs.values()])):
        record |= {"args": list(map(_argument, node.args)), "kwargs": _keywords(node.kwargs)}
    else:
        names = dict.fromkeys(graph.nodes[made_by[value]].name if value in made_by else value for value in needed)
        record["args"] = [{"node": name} for name in names]
        record["waits_for"] = [f"{edge.kind} {edge.value}" for edge in node.reads if not edge.met]
    record["declared_as"] = next((key for key in op_keys(node) if key in graph.declarations.ops), None)
    record["members"] = _members(node)
    if len(node.outputs) == 1:
        value = node.outputs[0]
        dims = dict.fromkeys((name for size in value.shape or () for name in symbols(size)), _EXAMPLE_SIZE) | graph.dims
        sizes = [evaluate(size, dims) for size in value.shape or ()]
        record |= {
            "dtype": TORCH_DTYPES.get(value.dtype or ""),
            "shape": None if value.shape is None or None in sizes else tuple(sizes),
            "device": value.device,
            "placements": value.placements,
        }
        if mesh := value.mesh:
            record |= {"mesh": mesh.shape, "mesh_names": mesh.dim_names, "mesh_ranks": mesh.ranks}
    record["partition"] = node.partition
    record |= {"stream": node.stream, "sharding": msgspec.to_builtins(node.sharding) or None}
    record["source"] = node.source and str(node.source)
    return {key: value for key, value in record.items() if value not in (None, "", [], {})}


def _members(node: Node) -> dict[str, list[str]]:
    """Maps each member of a fused node to the members that it waits for."""
    members = list(members_of(node))
    made_by = {value.name: member.name for member in members for value in member.outputs}
    return {
        member.name: list(dict.fromkeys(made_by[edge.value] for edge in member.reads if edge.value in made_by))
        for member in members
    }


def _keywords(kwargs: dict[str, Arg]) -> dict[str, Any]:
    return {key: _argument(arg) for key, arg in kwargs.items()}


def _argument(arg: Arg) -> Any:
    match arg:
        case Ref(name):
            return {"node": name}
        case Name(text):
            return {"constant": text}
        case Seq(items, is_tuple):
            return (tuple if is_tuple else list)(map(_argument, items))
        case Call(function, args, kwargs):
            return {"call": function, "args": list(map(_argument, args)), "kwargs": _keywords(kwargs)}
        case float() if not math.isfinite(arg):
            return {"constant": repr(arg)}
    return arg
