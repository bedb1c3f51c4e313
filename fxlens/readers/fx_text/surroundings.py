"""What the file's name and the lines around a graph say about it."""

import re
from typing import Any

from fxlens.model import Graph
from fxlens.readers import labels
from fxlens.readers.fx_text.naming import describe
from fxlens.readers.fx_text.setup_code import apply_setup

_SIGNATURE_ENTRY = re.compile(
    r"\b(\w++): (PARAMETER|BUFFER|CONSTANT_TENSOR|USER_INPUT)\b(?: target='([^']*+)')?"
    r"|<InputKind\.(\w++): \d>, arg=\w++\(name='(\w++)'\), target=(?:'([^']*+)')?"
)
_ROLES: dict[str, Any] = {
    "PARAMETER": "parameter",
    "BUFFER": "buffer",
    "CONSTANT_TENSOR": "constant",
    "USER_INPUT": "argument",
}


def apply(graph: Graph, file: str, before: list[str], after: list[str]) -> None:
    stage, phase, _ = labels.printed_label("\n".join(before[-2:]), file)
    graph.stage = stage
    graph.phase = graph.phase or phase or labels.debug_folder_phase(file)
    graph.from_inductor = stage in labels.INDUCTOR_STAGES
    apply_setup(graph, before, after)
    describe(graph, _export_signature(graph, after) if stage == "export" else None)


def _export_signature(graph: Graph, lines: list[str]) -> dict[str, str]:
    """Sets the roles that `print(exported_program)` lists, and returns the paths of the parameters and buffers."""
    inputs = {node.name: node for node in graph.nodes if node.op == "placeholder"}
    paths = {}
    for line in lines:
        for entry in _SIGNATURE_ENTRY.finditer(line):
            name, kind, path = entry.group(1, 2, 3) if entry[1] else entry.group(5, 4, 6)
            if name in inputs:
                inputs[name].role = _ROLES.get(kind)
                paths[name] = path or ""
    return paths
