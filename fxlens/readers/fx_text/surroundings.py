"""What the file's name and the lines around a graph say about it."""

import re
from typing import Any

from fxlens.model import Graph
from fxlens.readers.fx_text.naming import describe
from fxlens.readers.fx_text.setup_code import apply_setup

_TITLES: dict[str, tuple[str, Any]] = {
    "== Forward graph": ("aot", None),
    "== Backward graph": ("aot", "backward"),
    "== Joint graph": ("aot_joint", "joint"),
    "== BEFORE PRE GRAD": ("pre_grad", None),
    "== AFTER PRE GRAD": ("pre_grad", None),
    "== BEFORE POST GRAD": ("before_post_grad", None),
    "== AFTER POST GRAD": ("post_grad", None),
    "== __compiled_fn": ("dynamo", None),
    "ExportedProgram:": ("export", None),
}
_FILE_NAMES: dict[str, tuple[str, Any]] = {
    "dynamo_output_graph": ("dynamo", None),
    "pre_grad_graph": ("pre_grad", None),
    "aot_joint_graph": ("aot_joint", "joint"),
    "aot_forward_graph": ("aot", "forward"),
    "aot_backward_graph": ("aot", "backward"),
    "aot_inference_graph": ("aot", "inference"),
    "fx_graph_readable": ("before_post_grad", None),
    "fx_graph_runnable": ("before_post_grad", None),
    "before_post_grad_graph": ("before_post_grad", None),
    "fx_graph_transformed": ("post_grad", None),
    "post_grad_graph": ("post_grad", None),
}
_DEBUG_FOLDER = re.compile(r"__\d+_(forward|backward|inference)_\d")
_INDUCTOR_STAGES = ("pre_grad", "before_post_grad", "post_grad")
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
    stage, phase = (
        _look_up(_TITLES, "\n".join(before[-2:])) or _look_up(_FILE_NAMES, file.rpartition("/")[2]) or (None, None)
    )
    folder: Any = _DEBUG_FOLDER.search(file)
    graph.stage = stage
    graph.phase = graph.phase or phase or (folder and folder[1])
    graph.from_inductor = stage in _INDUCTOR_STAGES
    apply_setup(graph, before, after)
    describe(graph, _export_signature(graph, after) if stage == "export" else None)


def _look_up(table: dict[str, tuple[str, Any]], text: str) -> tuple[str, Any] | None:
    return next((facts for mark, facts in table.items() if mark in text), None)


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
